"""The records on the topics. `veristream.sources` reads the looser spellings that producers send."""

import hashlib
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Literal

import orjson
from pydantic import BaseModel, ConfigDict, WithJsonSchema

Label = Literal["fake", "real"]
Decision = Literal["flag", "review", "allow"]
DecidedBy = Literal["model", "match", "moderator"]
Truth = Literal["false", "misleading", "true", "unrated"]
Stance = Literal["asserts", "denies", "unclear"]
Place = Literal["text", "body", "quoted", "picture"]
Signals = dict[str, float | str]
Id = Annotated[str, WithJsonSchema({"type": ["string", "integer"]}, mode="validation")]


def digest(*parts: object) -> str:
    """Hash JSON values to 32 hex digits."""
    return hashlib.sha256(orjson.dumps(parts)).hexdigest()[:32]


class Event(BaseModel):
    """Unknown fields are ignored, so that a newer release may add some."""

    model_config = ConfigDict(use_attribute_docstrings=True, coerce_numbers_to_str=True)


class Image(Event):
    """One picture: an address, inline bytes or, in files only, a path."""

    url: str | None = None
    """An http, https or `data:` URL."""
    base64: str | None = None
    """The image file's bytes."""
    path: str | None = None
    """Relative to the file that holds the post. Never read for a message from Kafka."""
    alt: str | None = None
    """The picture's description."""
    video: bool | None = None
    """True for a video or a sound. The picture is its preview, and may be missing."""


class Author(Event):
    """Who wrote a post. Profile fields update the cache; with only `id`, the profile is looked up."""

    id: Id | None = None
    """Required on `author-profiles`."""
    verified: bool | None = None
    created_at: datetime | None = None
    """When the account was opened."""
    followers: int | None = None
    friends: int | None = None
    """Accounts that the author follows."""
    posts: int | None = None
    reposts: int | None = None
    observed_at: datetime | None = None
    """When the profile was read. Without it, the post's time counts, else Kafka's."""

    @property
    def has_profile(self) -> bool:
        fields = (self.verified, self.created_at, self.followers, self.friends, self.posts, self.reposts)
        return any(field is not None for field in fields)


class Post(Event):
    """A post needs `id` and either text, an image or `deleted`."""

    model_config = ConfigDict(
        json_schema_extra={
            "anyOf": [{"required": [n]} for n in ("text", "body", "quoted", "images", "deleted")]
        }
    )

    id: Id
    """An edit keeps the id. It is never a model's input."""
    text: str = ""
    """The post, or an article's headline."""
    body: str = ""
    """The article, if any."""
    quoted: str = ""
    """Words shown with the post that its author did not write: a quoted post, a link's card."""
    images: list[Image] = []
    created_at: datetime | None = None
    author: Author | None = None
    lang: str | None = None
    """Its language. For moderators, and never a model's input."""
    url: str | None = None
    """Its permalink, which is never fetched."""
    reach: int | None = None
    """How many people have seen it or may. It changes no decision."""
    deleted: bool | None = None
    """True when the platform has removed it. Only `id` is then read."""

    @cached_property
    def content_hash(self) -> str:
        """Computed once, and `model_copy` carries it over: use `changed` to change the content."""
        images = [image.url or image.base64 or image.path for image in self.images]
        beside = [self.quoted, self.alt] if self.quoted or self.alt else []
        return digest(self.text, self.body, images, *beside)

    def changed(self, **changes: Any) -> Post:
        """A copy with a `content_hash` of its own."""
        return Post(**{name: getattr(self, name) for name in Post.model_fields} | changes)

    @property
    def shows_more(self) -> bool:
        """Whether it shows anything but its own words and still pictures."""
        return bool(self.quoted) or any(image.alt or image.video for image in self.images)

    @property
    def alt(self) -> str:
        """The pictures' descriptions, one on each line."""
        return "\n".join([image.alt for image in self.images if image.alt])


class Source(Event):
    """Where a post stands in Kafka."""

    topic: str
    partition: int
    offset: int


class ModelId(Event):
    """The bundle that scored a post."""

    name: str
    version: str


class FactCheck(Event):
    """A record on `fact-checks`, keyed by its id. It needs `claim` or `title`."""

    model_config = ConfigDict(json_schema_extra={"anyOf": [{"required": [n]} for n in ("claim", "title")]})

    id: Id = ""
    """Without one, the record's key counts. A correction keeps the id."""
    claim: str | None = None
    """What was claimed."""
    rating: str | None = None
    """The publisher's own word."""
    truth: Truth | None = None
    """What the rating means. Without it, the rating is read."""
    title: str | None = None
    """The article's title."""
    url: str | None = None
    publisher: str | None = None
    date: str | None = None
    """When it was published, as YYYY-MM-DD."""
    lang: str | None = None


class Citation(Event):
    """A fact-check that is about a claim in the post."""

    id: str
    claim: str
    """The title, if it has no claim."""
    rating: str | None
    truth: Truth
    url: str | None
    publisher: str | None
    closeness: float
    """How sure the match is: 0.5 where a fact-check is first cited, and at most 1."""
    stance: Stance
    """What the post makes of the claim."""
    found_in: Place
    """`picture` is the words in a picture, or its `alt`."""


class Verdict(Event):
    """What was decided about one version of a post."""

    schema_version: int = 1
    """Fields and codes may be added without changing it."""
    verdict_id: str
    """Hashes the post's id and content, the model, the policy and what decided. A redelivery repeats it."""
    post_id: str
    content_hash: str
    """Changes when the post is edited."""
    score: float | None
    """The probability that the post is fake, at the bundle's prevalence. Null if no model scored it."""
    decision: Decision
    decided_by: DecidedBy
    model: ModelId
    signals: Signals = {}
    """What went in, such as image-text agreement and the author's credibility."""
    reasons: list[str] = []
    """Short codes that a moderator can read."""
    explanation: str = ""
    """One sentence that a moderator could quote to the author. Empty in the records of release 0.1.0."""
    fact_checks: list[Citation] = []
    """Those that are about a claim in the post, best first."""
    degraded: list[str] = []
    """Codes for what failed or was cut. Empty if nothing was."""
    image_hashes: list[str | None] | None = None
    """If any image is a URL, a hash of each file that was scored, and null for one that was not read."""
    source: Source | None = None
    """Null when the post came from a file."""
    received_at: datetime | None = None
    """Kafka's timestamp of the post's message, which orders versions that are on different partitions."""
    scored_at: datetime


class FlaggedPost(Verdict):
    """A record on `flagged-posts` or `review-posts`: a verdict with its post, less inline image bytes."""

    post: Post
    post_cut: bool = False
    """Whether the post was shortened to fit the record."""
    picture_words: str = ""
    """What was read in its pictures, if they were read."""


class Feedback(Event):
    """A moderator's label for one post."""

    id: Id
    """Names this piece of feedback."""
    at: datetime
    """When the moderator decided. The latest label of a post stands."""
    post_id: Id
    label: Label | None
    """Null withdraws an earlier label."""
    source: Source | None = None
    """The verdict's `source`, where the post is read again."""
    post: Post | None = None
    """The post itself, in place of `source`."""
    moderator: str | None = None
    """Who decided."""
    note: str | None = None
    """Why, in their words."""


class DeadLetter(Event):
    """A message that could not be handled."""

    schema_version: int = 1
    reason: str
    """A short code, such as `invalid_json`."""
    detail: str
    """The cause in words."""
    post_id: str | None = None
    """Null when the message gave none."""
    source: Source
    excerpt: str
    """The start of the message."""
    failed_at: datetime
