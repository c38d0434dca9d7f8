"""Finding the post that a piece of feedback is about, and what it looked like when it was scored."""

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from pydantic import ValidationError

from veristream.codes import Degraded
from veristream.errors import AccessError, PostError
from veristream.events import Feedback, FlaggedPost, Post, Source, Verdict
from veristream.settings.parts import TopicSettings
from veristream.sources.parser import Parser
from veristream.stream.kafka.reader import TopicReader, read_at
from veristream.stream.kafka.records import run_of, time_of
from veristream.stream.worker.queues import HeldPosts
from veristream.versions import standing

VERDICTS_SEARCHED = 1_000_000  # from the post's time on, for its own


class Found(NamedTuple):
    post: Post
    degraded: list[Degraded]
    source: Source | None = None
    received_at: datetime | None = None


async def post_at(settings: TopicSettings, parser: Parser, source: Source, post_id: str) -> Found | None:
    """Read a live post again, if it is still at `source`. No other topic is read on a stranger's word."""
    record = await read_at(settings, source) if source.topic == settings.topics.posts else None
    if record is None or record.value is None or run_of(record) is not None:
        return None
    await parser.registry.learn(record.value)
    with suppress(PostError):
        for post, faults in (one for one in parser.posts(record.value) if not isinstance(one, PostError)):
            if post.id == post_id and not post.deleted:
                return Found(post, list(faults), source, time_of(record))
    return None


async def find(
    settings: TopicSettings,
    parser: Parser,
    feedback: Feedback,
    degraded: list[Degraded],
    queues: Collection[HeldPosts],
) -> Found | None:
    """Try the feedback's source, then the source of the post's record in a queue, then its own copy.

    `degraded` are the codes of that copy.
    """
    source = feedback.source
    if source is None:
        shown = [
            record for record in await _queued(feedback.post_id, queues) if _shows(record, feedback.post)
        ]
        source = standing(shown).source if shown else None
    if source and (found := await post_at(settings, parser, source, feedback.post_id)):
        return found
    return Found(feedback.post, degraded, source) if feedback.post else None


async def scored_images(
    settings: TopicSettings, found: Found, queues: Collection[HeldPosts]
) -> list[str | None] | None:
    """Return the `image_hashes` of the post's verdict, if it has URLs and the verdict can be found."""
    if found.source is None or not any(image.url for image in found.post.images):
        return None
    for record in await _queued(found.post.id, queues):
        if record.source == found.source and record.decided_by != "moderator":
            return record.image_hashes
    if found.received_at is None:
        return None
    key, searched = found.post.id.encode(), 0
    with suppress(AccessError):
        async with TopicReader(
            settings, settings.topics.verdicts, start=found.received_at, until="end"
        ) as reader:
            async for records in reader:
                for value in (record.value for record in records if record.key == key and record.value):
                    with suppress(ValidationError):
                        if (verdict := Verdict.model_validate_json(value)).source == found.source:
                            return verdict.image_hashes
                if (searched := searched + len(records)) > VERDICTS_SEARCHED:
                    break
    return None


async def _queued(post_id: str, queues: Collection[HeldPosts]) -> list[FlaggedPost]:
    return [record for queue in queues if (record := await queue.latest(post_id))]


def _shows(record: FlaggedPost, given: Post | None) -> bool:
    """Whether a queue's record is about the given version of a post, which may be copied from the record."""
    if given is None or given.content_hash == record.content_hash:
        return True
    linked = [image for image in record.post.images if image.url or image.video]
    return (given.text, given.body, given.images) == (record.post.text, record.post.body, linked)
