"""The records on the topics."""

import hashlib
from datetime import datetime
from functools import cached_property
from typing import Literal

import orjson
from pydantic import BaseModel

Label = Literal["fake", "real"]
Decision = Literal["flag", "review", "allow"]
DecidedBy = Literal["model", "match", "moderator"]
Signals = dict[str, float | str]


def digest(*parts: object) -> str:
    """Hash JSON values to 32 hex digits."""
    return hashlib.sha256(orjson.dumps(parts)).hexdigest()[:32]


class Image(BaseModel):
    """One picture: an address, inline bytes or, in files only, a path."""

    url: str | None = None
    base64: str | None = None
    path: str | None = None


class Author(BaseModel):
    """Who wrote a post. With only `id`, the profile is looked up."""

    id: str | None = None
    verified: bool | None = None
    created_at: datetime | None = None
    followers: int | None = None
    friends: int | None = None
    posts: int | None = None
    reposts: int | None = None
    observed_at: datetime | None = None

    @property
    def has_profile(self) -> bool:
        fields = (self.verified, self.created_at, self.followers, self.friends, self.posts, self.reposts)
        return any(field is not None for field in fields)


class Post(BaseModel):
    """A post needs `id` and either text or an image."""

    id: str
    text: str = ""
    body: str = ""
    images: list[Image] = []
    created_at: datetime | None = None
    author: Author | None = None

    @cached_property
    def content_hash(self) -> str:
        return digest(self.text, self.body, [image.url or image.base64 or image.path for image in self.images])


class Source(BaseModel):
    """Where a post stands in Kafka."""

    topic: str
    partition: int
    offset: int


class ModelId(BaseModel):
    name: str
    version: str


class Verdict(BaseModel):
    """What was decided about one version of a post."""

    schema_version: int = 1
    verdict_id: str
    post_id: str
    content_hash: str
    score: float | None
    decision: Decision
    decided_by: DecidedBy
    model: ModelId
    signals: Signals = {}
    reasons: list[str] = []
    degraded: list[str] = []
    source: Source | None = None
    scored_at: datetime


class FlaggedPost(Verdict):
    """A record on `flagged-posts` or `review-posts`: a verdict with its post, less inline image bytes."""

    post: Post


class DeadLetter(BaseModel):
    """A message that could not be handled."""

    schema_version: int = 1
    reason: str
    detail: str
    post_id: str | None = None
    source: Source
    excerpt: str
    failed_at: datetime
