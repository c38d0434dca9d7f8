"""The records that we write. Each has a size cap, so that no input can make an output undeliverable."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from aiokafka import ConsumerRecord
from pydantic import BaseModel

from veristream.events import DeadLetter, FlaggedPost, Image, Post, Source, Verdict

RECORD_BYTES = 900_000  # under Kafka's default of 1 MiB, with room for a key and a header
EXCERPT_BYTES = 1000
CUT_CHARS = 50_000  # two such texts and all image URLs fit, even at six bytes a character
CUT_URL_CHARS = 2000
RUN = "run"
RUN_BYTES = 256

Headers = Sequence[tuple[str, bytes]]


class Record(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


def encode(event: BaseModel, *, exclude_none: bool = False) -> bytes:
    return event.__pydantic_serializer__.to_json(event, exclude_none=exclude_none)


def source_of(message: ConsumerRecord) -> Source:
    return Source(topic=message.topic, partition=message.partition, offset=message.offset)


def run_of(message: ConsumerRecord) -> bytes | None:
    """Return the `run` header of a replayed post, or None for live traffic."""
    for name, value in message.headers:
        if name == RUN:
            return bytes(value or b"")[:RUN_BYTES]
    return None


def verdict_record(topic: str, verdict: Verdict, headers: Headers = ()) -> Record:
    """A verdict holds nothing of its post but the id, whose length the parser limits."""
    return Record(topic, verdict.post_id.encode(), encode(verdict), headers)


def flagged_record(topic: str, verdict: Verdict, post: Post) -> Record:
    """A verdict with its post, less inline images. A post that would not fit is cut, and marked so."""

    def value(chars: int | None, url_chars: int | None) -> bytes:
        shown = Post(
            id=post.id,
            text=post.text[:chars],
            body=post.body[:chars],
            images=[Image(url=image.url and image.url[:url_chars]) for image in post.images],
            created_at=post.created_at,
            author=post.author,
        )
        return encode(FlaggedPost(**verdict.__dict__ | {"post": shown, "post_cut": chars is not None}))

    whole = value(None, None)
    fitting = whole if len(whole) <= RECORD_BYTES else value(CUT_CHARS, CUT_URL_CHARS)
    return Record(topic, verdict.post_id.encode(), fitting)


def dead_letter_record(
    topic: str, message: ConsumerRecord | Source, reason: str, detail: str, post_id: str | None = None
) -> Record:
    """Say why a message, or the position of one that is gone, got no answer."""
    value = b"" if isinstance(message, Source) else message.value or b""
    letter = DeadLetter(
        reason=reason,
        detail=detail.encode(errors="replace")[:EXCERPT_BYTES].decode(errors="ignore"),
        post_id=post_id,
        source=message if isinstance(message, Source) else source_of(message),
        excerpt=value[:EXCERPT_BYTES].decode(errors="replace"),
        failed_at=datetime.now(UTC),
    )
    return Record(topic, None if post_id is None else post_id.encode(), encode(letter))
