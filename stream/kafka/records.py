"""The records that we write. Each has a size cap, so that no input can make an output undeliverable."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from aiokafka import ConsumerRecord
from pydantic import BaseModel

from veristream.errors import PostError
from veristream.events import DeadLetter, FlaggedPost, Image, Post, Source, Verdict
from veristream.stream.kafka.aiokafka_fixes import UnreadableBatch

RECORD_BYTES = 900_000  # under Kafka's default of 1 MiB, with room for a key and a header
EXCERPT_BYTES = 1000
# At these lengths a post and its citations fit, even at six bytes a character.
CUT_CHARS = 25_000  # of the text, the body and `quoted`
CUT_IMAGE_CHARS = 1000  # of an image's URL and its description
PICTURE_CHARS = 4000  # of the words in the pictures, always
RUN = "run"
RUN_BYTES = 256

Headers = Sequence[tuple[str, bytes]]


class Record(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes | None
    headers: Headers = ()
    partition: int | None = None  # by default, the hash of the key


def encode(event: BaseModel, *, exclude_none: bool = False) -> bytes:
    return event.__pydantic_serializer__.to_json(event, exclude_none=exclude_none)


def source_of(message: ConsumerRecord) -> Source:
    return Source(topic=message.topic, partition=message.partition, offset=message.offset)


def value_of(message: ConsumerRecord) -> bytes:
    """Return the value of a message that is no tombstone, or raise PostError for an unreadable batch."""
    if isinstance(message, UnreadableBatch):
        raise message.error
    value: bytes = message.value
    return value


def time_of(message: ConsumerRecord) -> datetime | None:
    """Return Kafka's timestamp, but never a future one: a producer may set any, or none."""
    seconds = message.timestamp / 1000
    return datetime.fromtimestamp(min(seconds, time.time()), UTC) if seconds > 0 else None


def run_of(message: ConsumerRecord) -> bytes | None:
    """Return the `run` header of a replayed post, or None for live traffic."""
    for name, value in message.headers:
        if name == RUN:
            return bytes(value or b"")[:RUN_BYTES]
    return None


def verdict_record(topic: str, verdict: Verdict, headers: Headers = ()) -> Record:
    """A verdict holds nothing of its post but the id, and the parsers limit that and its citations."""
    return Record(topic, verdict.post_id.encode(), encode(verdict), headers)


def flagged_record(topic: str, verdict: Verdict, post: Post, picture_words: str = "") -> Record:
    """A verdict with its post, less inline images. A post that would not fit is cut, and marked so."""

    def value(chars: int | None, image_chars: int | None) -> bytes:
        images = [
            Image(
                url=one.url and one.url[:image_chars], alt=one.alt and one.alt[:image_chars], video=one.video
            )
            for one in post.images
        ]
        shown = post.changed(
            text=post.text[:chars], body=post.body[:chars], quoted=post.quoted[:chars], images=images
        )
        beside = {
            "post": shown,
            "post_cut": chars is not None,
            "picture_words": picture_words[:PICTURE_CHARS],
        }
        return encode(FlaggedPost(**verdict.__dict__ | beside))

    whole = value(None, None)
    fitting = whole if len(whole) <= RECORD_BYTES else value(CUT_CHARS, CUT_IMAGE_CHARS)
    return Record(topic, verdict.post_id.encode(), fitting)


def dead_letter_record(topic: str, error: PostError, source: Source, message: bytes | None = None) -> Record:
    """Say why a message, or the position of one that is gone, got no answer."""
    letter = DeadLetter(
        reason=error.code,
        detail=str(error).encode(errors="replace")[:EXCERPT_BYTES].decode(errors="ignore"),
        post_id=error.post_id,
        source=source,
        excerpt=(message or b"")[:EXCERPT_BYTES].decode(errors="replace"),
        failed_at=datetime.now(UTC),
    )
    return Record(topic, None if error.post_id is None else error.post_id.encode(), encode(letter))
