"""Finding the post that a piece of feedback is about."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from veristream.codes import Degraded
from veristream.errors import PostError
from veristream.events import Feedback, FlaggedPost, Post, Source
from veristream.moderation.queues import RecentPosts
from veristream.settings.parts import TopicSettings
from veristream.sources.parser import Parser
from veristream.stream.kafka.reader import read_at
from veristream.stream.kafka.records import run_of, time_of


class Found(NamedTuple):
    post: Post
    degraded: list[Degraded]
    source: Source | None = None
    arrived: datetime | None = None


async def post_at(settings: TopicSettings, parser: Parser, source: Source, post_id: str) -> Found | None:
    """Read a live post again, if it is still at `source`. No other topic is read on a stranger's word."""
    record = await read_at(settings, source) if source.topic == settings.topics.posts else None
    if record is None or record.value is None or run_of(record) is not None:
        return None
    try:
        post, faults = parser.post(record.value)
    except PostError:
        return None
    return Found(post, list(faults), source, time_of(record)) if post.id == post_id else None


async def find(
    settings: TopicSettings,
    parser: Parser,
    feedback: Feedback,
    degraded: list[Degraded],
    queues: Collection[RecentPosts],
) -> Found | None:
    """Try the feedback's source, then the source of the post's record in a queue, then its own copy.

    `degraded` are the codes of that copy.
    """
    source = feedback.source
    if source is None:
        queued = [record for queue in queues if (record := await queue.latest(feedback.post_id))]
        sources = [record.source for record in queued if record.source and _shows(record, feedback.post)]
        source = max(sources, key=lambda source: source.offset, default=None)
    if source and (found := await post_at(settings, parser, source, feedback.post_id)):
        return found
    return Found(feedback.post, degraded, source) if feedback.post else None


def _shows(record: FlaggedPost, given: Post | None) -> bool:
    """Whether a queue's record is about the given version of a post, which may be copied from the record."""
    if given is None or given.content_hash == record.content_hash:
        return True
    linked = [image for image in record.post.images if image.url]
    return (given.text, given.body, given.images) == (record.post.text, record.post.body, linked)
