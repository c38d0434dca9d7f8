"""What the page shows, kept up to date from the topics."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Self

from aiokafka import ConsumerRecord
from pydantic import ValidationError

from veristream.events import DeadLetter, FlaggedPost, Verdict
from veristream.pipeline.tasks import in_background
from veristream.stream.client import AsyncClient, Feed
from veristream.stream.kafka.follower import TopicFollower
from veristream.versions import Rank

SHOWN_POSTS = 100
SHOWN_CHARS = 2000


class PageState:
    """The counters start at zero. The feed starts with the latest posts already on its topics."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self.counts = Counter[str]()
        self.posts: dict[str, FlaggedPost] = {}
        self.revision = 0
        self.waiting: dict[str, asyncio.Future[Verdict | DeadLetter]] = {}
        self._first_seen: dict[str, float] = {}  # so that a post keeps its place when it is labelled

    @asynccontextmanager
    async def following(self) -> AsyncIterator[Self]:
        """Keep up to date for the length of the block, which is interrupted if that fails."""
        client, settings = self._client, self._client.settings
        async with AsyncExitStack() as exits:
            enter = exits.enter_async_context
            for topic in filter(None, (settings.topics.flagged, settings.topics.review)):
                await enter(TopicFollower(settings, topic, self._queued, last=2 * SHOWN_POSTS).following())
            feeds: list[Feed[Any]] = [client.verdicts(start="latest"), client.dead_letters(start="latest")]
            for feed in feeds:
                await enter(in_background(self._count(await enter(feed))))
            yield self

    async def _count(self, answers: Feed[Verdict | DeadLetter]) -> None:
        async for answer in answers:
            if isinstance(answer, DeadLetter):
                self.counts["dead_letters"] += 1
            elif answer.decided_by == "moderator":
                self.counts["labelled"] += 1
            else:
                self.counts.update(["scored", answer.decision, *(["degraded"] if answer.degraded else [])])
            if (waiter := self.waiting.get(answer.post_id or "")) and not waiter.done():
                waiter.set_result(answer)

    async def _queued(self, records: list[ConsumerRecord]) -> None:
        for record in records:
            with suppress(ValidationError):
                self._show(FlaggedPost.model_validate_json(record.value or b""))
        for post_id in self._newest_first()[SHOWN_POSTS:]:
            del self.posts[post_id], self._first_seen[post_id]
        self.revision += 1

    def _show(self, new: FlaggedPost) -> None:
        if Rank.of(new).replaces(Rank.of(self.posts.setdefault(new.post_id, new))):
            post = new.post
            post.text, post.body, post.quoted = _cut(post.text), _cut(post.body), _cut(post.quoted)
            self.posts[new.post_id] = new
        at = new.scored_at.timestamp()
        self._first_seen[new.post_id] = min(at, self._first_seen.get(new.post_id, at))

    def _newest_first(self) -> list[str]:
        return sorted(self.posts, key=self._first_seen.__getitem__, reverse=True)

    def find(self, verdict_id: str) -> FlaggedPost | None:
        return next((post for post in self.posts.values() if post.verdict_id == verdict_id), None)

    def feed(self) -> list[dict[str, Any]]:
        shown = (self.posts[post_id] for post_id in self._newest_first())
        return [one.model_dump(mode="json") for one in shown if not one.post.deleted]


def _cut(text: str) -> str:
    return text if len(text) <= SHOWN_CHARS else f"{text[:SHOWN_CHARS]}…"
