"""The record on `judgements`, from which track records, known content and exports are all built."""

import logging
from base64 import b64encode
from datetime import datetime
from itertools import zip_longest
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, ConfigDict, Field, ValidationError

from veristream.codes import CONTENT_MISSING
from veristream.events import Event, Feedback, Image, Label, Post, Source, digest
from veristream.models.images import decode, from_base64, jpeg_within
from veristream.models.samples import Sample
from veristream.pipeline.matching.index import CODE_BYTES
from veristream.pipeline.matching.sketch import Sketches
from veristream.pipeline.matching.wording import KEPT_ALT_CHARS, KEPT_CHARS, KEPT_QUOTED_CHARS, Wording

log = logging.getLogger(__name__)

Queue = Literal["flag", "review"]
Packed = Annotated[bytes, Field(min_length=CODE_BYTES)]

# With KEPT_CHARS, these keep a record under Kafka's default limit of 1 MB.
KEPT_SIDE = 224
KEPT_PICTURE_BYTES = 300_000  # for all of a post's pictures


def fully_read(sample: Sample) -> bool:
    """Whether we have seen all that a reader of the post sees."""
    return CONTENT_MISSING.isdisjoint(sample.degraded) and len(sample.pictures) == len(sample.post.images)


def mark(feedback_id: str, at: datetime, label: Label | None) -> str:
    """What every redelivery of one piece of feedback has in common."""
    return digest(feedback_id, at.timestamp(), label)


class Fingerprint(Event):
    """What a post is recognised by. No model goes into it, so it outlives every model."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    wording: str | None
    """A hash of the normalised text. Null if part of the post went unread, so that nothing is its copy."""
    claims: list[Packed] = Field(default_factory=list)
    """Unused. Release 0.1.0 kept word stems here."""
    pictures: list[Packed]
    trimmed: list[Packed | None] | None = None
    """Each picture without its bars or frame, if it has any. Null in the records of release 0.1.0."""
    files: list[str] | None = None
    """A hash of each picture's file. Likewise null there."""

    @classmethod
    def of(cls, sample: Sample) -> Self:
        wording, sketches = Wording(sample.post), [Sketches(one.pixels) for one in sample.pictures]
        return cls(
            wording=wording.key if fully_read(sample) else None,
            pictures=[one.each[0].pack() for one in sketches],
            files=[picture.key for picture in sample.pictures],
            trimmed=[_trimmed(one) for one in sketches],
        )


class Judgement(Event):
    """The label that stands for one version of a post.

    Keyed by the post's id. For each further labelled version, byte 0xFF and its `content_hash` follow.
    """

    schema_version: Literal[1] = 1
    post_id: str
    label: Label | None
    """Null once withdrawn. The record stays, so that a late copy of the old label cannot bring it back."""
    feedback_id: str
    moderator: str | None = None
    note: str | None = None
    at: AwareDatetime
    tied: list[str] = Field(default_factory=list)
    """The marks of earlier labels with the same `at`, which a clock in whole seconds cannot order."""
    content_hash: str
    source: Source | None = None
    received_at: AwareDatetime | None = None
    queues: list[Queue] = Field(default_factory=list)
    """Where the post has been, and so where a correction must follow."""
    post: Post | None = None
    """With small copies of its pictures, since a removed post's links go dead."""
    fingerprint: Fingerprint | None = None

    @property
    def rank(self) -> tuple[datetime, int]:
        """Of two judgements of a version the higher stands."""
        return self.at, len(self.tied)

    @property
    def mark(self) -> str:
        return mark(self.feedback_id, self.at, self.label)

    @property
    def feedback(self) -> Feedback:
        """The label that it came from."""
        shared = {
            name: getattr(self, name) for name in ("at", "post_id", "label", "source", "moderator", "note")
        }
        return Feedback(id=self.feedback_id, **shared)

    def outranks(self, feedback: Feedback) -> bool:
        return feedback.at < self.at or mark(feedback.id, feedback.at, feedback.label) in self.tied

    def relabelled(self, feedback: Feedback) -> Self:
        changes = {"label": feedback.label, "feedback_id": feedback.id, "moderator": feedback.moderator}
        return self.model_copy(update={**changes, "note": feedback.note, "at": feedback.at, "tied": []})

    def stored(self) -> Self:
        """A withdrawn label keeps nothing of its post."""
        return self if self.label else self.model_copy(update={"post": None, "fingerprint": None})

    def sketches(self) -> list[list[bytes]]:
        """For each picture, its packed sketch and any trimmed one."""
        if not (self.fingerprint and self.post):
            return []
        trimmed = self.fingerprint.trimmed
        if trimmed is None:
            kept = (decode(from_base64(image.base64 or ""), KEPT_SIDE) for image in self.post.images)
            trimmed = [_trimmed(Sketches(pixels)) for pixels in kept]
        return [[one for one in pair if one] for pair in zip_longest(self.fingerprint.pictures, trimmed)]

    def kept_post(self) -> Post | None:
        """The stored copy, under the content hash of the post that it stands for."""
        if self.post is None:
            return None
        post = self.post.model_copy()
        vars(post)["content_hash"] = self.content_hash
        return post

    @property
    def author_id(self) -> str | None:
        return self.post.author.id if self.post and self.post.author else None

    @classmethod
    def of(cls, feedback: Feedback, sample: Sample) -> Self:
        return cls(
            post_id=feedback.post_id,
            label=feedback.label,
            feedback_id=feedback.id,
            moderator=feedback.moderator,
            note=feedback.note,
            at=feedback.at,
            content_hash=sample.post.content_hash,
            source=sample.source,
            received_at=sample.received_at,
            post=_kept(sample),
            fingerprint=Fingerprint.of(sample),
        )

    @classmethod
    def read(cls, value: bytes) -> Self | None:
        """Return None for a damaged record or one of a newer format, which must not stop the workers."""
        try:
            return cls.model_validate_json(value)
        except ValidationError as error:
            first = error.errors()[0]
            log.warning(
                "Skipped a judgement that this release cannot read: %s %s", first["loc"], first["msg"]
            )
            return None


def _trimmed(sketches: Sketches) -> bytes | None:
    return sketches.each[1].pack() if sketches.each[1:] else None


def _kept(sample: Sample) -> Post:
    post, pictures = sample.post, sample.pictures
    copies = (jpeg_within(one.pixels, KEPT_PICTURE_BYTES // len(pictures)) for one in pictures)
    alts = (image.alt[:KEPT_ALT_CHARS] if image.alt and fully_read(sample) else None for image in post.images)
    return Post(
        id=post.id,
        text=post.text[:KEPT_CHARS],
        body=post.body[:KEPT_CHARS],
        quoted=post.quoted[:KEPT_QUOTED_CHARS],
        images=[Image(base64=b64encode(jpeg).decode(), alt=next(alts, None)) for jpeg in copies],
        created_at=post.created_at or sample.at,
        author=sample.authors[0] if sample.authors else post.author,  # the profile that the model saw
        lang=post.lang,
    )
