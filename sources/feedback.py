"""Bytes to a moderator's label. No field of a correction is guessed."""

from contextlib import suppress

from pydantic import ValidationError

from veristream import limits
from veristream.codes import Failure
from veristream.errors import PostError
from veristream.events import Feedback, Source
from veristream.sources import values
from veristream.sources.parser import Parser
from veristream.sources.posts import Faults, required


def parse_feedback(raw: bytes, parser: Parser) -> tuple[Feedback, Faults]:
    """Return a message of `feedback` and the faults of the post in it, or raise PostError."""
    record = parser.decode(raw)
    post_id = required(record, "post_id", values.identifier)
    if "label" not in record:
        raise PostError(Failure.MISSING_LABEL, "label is missing: give fake, real, or null to withdraw")
    label = record["label"].strip().lower() if isinstance(record["label"], str) else record["label"]
    if label not in ("fake", "real", None):
        raise PostError(Failure.INVALID_LABEL, "label is not fake, real or null")
    given = record.get("post")
    if given is not None and not isinstance(given, dict):
        raise PostError(Failure.INVALID_POST, "post is not an object")
    feedback = Feedback(
        source=_source(record.get("source")),
        id=required(record, "id", values.identifier),
        at=required(record, "at", values.time),
        post_id=post_id,
        label=label,
    )
    if not values.absent(moderator := record.get("moderator")):
        with suppress(ValueError):
            feedback.moderator = values.identifier(moderator)
    if isinstance(note := record.get("note"), str):
        feedback.note = values.text(note[: limits.NOTE_CHARS]) or None
    faults: Faults = {}
    if given is not None:
        posts = parser.split(given)
        own = next((one for one in posts if len(posts) == 1 or str(one.get("id")) == post_id), None)
        if own is None:
            raise PostError(Failure.INVALID_POST, "post is an event that does not hold this post")
        feedback.post, faults = parser.read(own | {"id": post_id, "deleted": None})
    return feedback, faults


def _source(value: object) -> Source | None:
    """It is copied into the judgement and the verdict, so it must be a position that Kafka could have."""
    if value is None:
        return None
    with suppress(ValidationError):
        source = Source.model_validate(value)
        if len(source.topic) <= limits.TOPIC_CHARS and max(abs(source.partition), abs(source.offset)) < 2**63:
            return source
    raise PostError(Failure.INVALID_SOURCE, "source needs a topic's name, a partition and an offset")
