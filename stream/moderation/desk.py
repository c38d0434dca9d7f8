"""From a moderator's label to a judgement and a corrected verdict."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

from aiokafka import ConsumerRecord

from veristream.errors import PostError
from veristream.events import Feedback, ModelId, Verdict, digest
from veristream.models.images import decode
from veristream.models.samples import Picture, Sample
from veristream.parsing import parse_feedback
from veristream.settings import Settings
from veristream.stream.fetch import FetchRules, Pictures
from veristream.stream.metrics import Metrics
from veristream.stream.moderation.finder import Found, find
from veristream.stream.moderation.judgement import KEPT_SIDE, Judgement, Queue, fully_read
from veristream.stream.moderation.memory import Memory
from veristream.stream.moderation.queues import RecentPosts
from veristream.stream.outbox import Outbox
from veristream.stream.records import Record, dead_letter_record, encode, flagged_record, verdict_record

log = logging.getLogger(__name__)

Score = Callable[[Sample], Awaitable[Verdict]]

CLOCK_ERROR = timedelta(days=1)  # a label from further ahead could never be reversed
MOST_TIED = 100


class Worker(NamedTuple):
    """What the desk borrows from the worker that it runs in."""

    model: ModelId
    fetcher: Pictures
    score: Score
    outbox: Outbox
    metrics: Metrics


class Case(NamedTuple):
    judgement: Judgement
    sample: Sample


class Desk:
    """Handles feedback. Only one worker of a group has one at a time, so no two labels of a post race."""

    def __init__(self, settings: Settings, worker: Worker, memory: Memory) -> None:
        self._settings, self._worker, self._outbox, self._memory = settings, worker, worker.outbox, memory
        topics: dict[Queue, str | None] = {"flag": settings.topics.flagged, "review": settings.topics.review}
        self._topics = {queue: topic for queue, topic in topics.items() if topic}
        self._queues = {queue: RecentPosts(settings, topic) for queue, topic in self._topics.items()}
        # At a size of its own, so that what is stored does not depend on today's model.
        self._pictures = Pictures(
            lambda data: Picture("", decode(data, KEPT_SIDE)),
            FetchRules(hosts=settings.image_hosts),
            threads=1,
        )

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as exits:
            await exits.enter_async_context(self._pictures)
            for queue in self._queues.values():
                await exits.enter_async_context(queue.tail)
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exits.aclose()

    async def handle(self, messages: list[ConsumerRecord]) -> None:
        """Return once everything that the messages lead to is confirmed, so that they may be committed."""
        waiting: list[tuple[ConsumerRecord, Feedback]] = []
        for message in messages:
            try:
                if message.value is not None:
                    waiting.append((message, parse_feedback(message.value)))
            except PostError as error:
                await self._refuse(message, error)
        while waiting:  # posts are handled side by side, and the labels of one post in turn
            turn = {feedback.post_id: (message, feedback) for message, feedback in reversed(waiting)}
            waiting = [item for item in waiting if item[0] is not turn[item[1].post_id][0]]
            await self._turn(list(turn.values()))

    async def _turn(self, labels: list[tuple[ConsumerRecord, Feedback]]) -> None:
        """1. Learn all that was written. 2. Store the judgements. 3. Publish the verdicts.

        A crash between 2 and 3 redelivers labels that equal their judgements, and those are published again.
        """
        topics = self._settings.topics
        assert topics.judgements
        await asyncio.gather(
            self._memory.tail.catch_up(), *(q.tail.catch_up() for q in self._queues.values())
        )
        cases = [case for case in await asyncio.gather(*(self._case(*label) for label in labels)) if case]

        await self._outbox.send(
            Record(topics.judgements, case.judgement.post_id.encode(), encode(case.judgement.stored()))
            for case in cases
        )
        await self._memory.tail.catch_up()

        for judgement, sample in cases:
            verdict = await self._verdict(judgement, sample)
            follow = [
                t for queue, t in self._topics.items() if queue in (*judgement.queues, verdict.decision)
            ]
            records = [flagged_record(topic, verdict, sample.post) for topic in follow]
            await self._outbox.send([verdict_record(topics.verdicts, verdict), *records])
            self._worker.metrics.count([verdict])

    async def _case(self, message: ConsumerRecord, feedback: Feedback) -> Case | None:
        try:
            if feedback.at > datetime.now(UTC) + CLOCK_ERROR:
                raise PostError("invalid_at", "at is more than a day ahead", feedback.post_id)
            earlier = await self._memory.judgement(feedback.post_id)
            if earlier and earlier.outranks(feedback):
                return None
            found = await find(self._settings, feedback, self._queues.values())
            judgement, sample = await self._judge(feedback, found, earlier)
        except PostError as error:
            await self._refuse(message, error)
            return None
        judgement.queues = self._where(feedback.post_id, found, earlier)
        if earlier and earlier.at == judgement.at:
            judgement.tied = earlier.tied if earlier.mark == judgement.mark else [*earlier.tied, earlier.mark]
            judgement.tied = judgement.tied[-MOST_TIED:]
        return Case(judgement, sample)

    async def _judge(self, feedback: Feedback, found: Found | None, earlier: Judgement | None) -> Case:
        """Prefer what an earlier judgement kept to a post that has expired, or whose pictures have."""
        sample = None
        if found:
            pictures, failed = await self._pictures.of(found.post)
            sample = Sample(found.post, pictures, [], found.degraded + failed, found.arrived, found.source)
        if earlier and earlier.post:
            same = sample is not None and sample.post.content_hash == earlier.content_hash
            if sample is None or (same and not fully_read(sample)):
                source = (sample.source if sample else None) or earlier.source
                label = {"label": feedback.label, "feedback_id": feedback.id, "at": feedback.at}
                return Case(
                    earlier.model_copy(
                        update=label | {"moderator": feedback.moderator, "source": source, "tied": []}
                    ),
                    sample or Sample(earlier.post),
                )
        if sample is None:
            detail = "no such post is at the feedback's source: send its verdict's source, or the post itself"
            raise PostError("post_not_found", detail, feedback.post_id)
        return Case(await asyncio.to_thread(Judgement.of, feedback, sample), sample)

    def _where(self, post_id: str, found: Found | None, earlier: Judgement | None) -> list[Queue]:
        """The queues that the post was on. If that is too long ago to tell, all that it may have been on."""
        arrived = found.arrived if found else None
        seen = {name for name, queue in self._queues.items() if queue.holds(post_id)}
        seen.update(earlier.queues if earlier else ())
        return sorted(seen or (name for name, q in self._queues.items() if not q.reaches_back_to(arrived)))

    async def _verdict(self, judgement: Judgement, sample: Sample) -> Verdict:
        verdict = Verdict(
            verdict_id=digest(judgement.post_id, judgement.content_hash, "moderator", judgement.mark),
            post_id=judgement.post_id,
            content_hash=judgement.content_hash,
            score=None,
            decision="flag" if judgement.label == "fake" else "allow",
            decided_by="moderator",
            model=self._worker.model,
            signals=await self._memory.track_record(sample),
            reasons=[f"labelled_{judgement.label}" if judgement.label else "label_withdrawn"],
            degraded=sample.degraded,
            source=judgement.source,
            scored_at=datetime.now(UTC),
        )
        if judgement.label is None:
            # The model decides again. The verdict stays a moderator's, or the withdrawn one would outrank it.
            verdict.decision = "review"
            if own := await self._unlabelled(judgement, sample):
                verdict.score, verdict.decision, verdict.signals = own.score, own.decision, own.signals
                verdict.reasons += own.reasons
        return verdict

    async def _unlabelled(self, judgement: Judgement, sample: Sample) -> Verdict | None:
        post = sample.post
        pictures, _ = await self._worker.fetcher.of(judgement.post or post)
        if not (post.text or post.body or pictures):
            return None
        authors = [post.author] if post.author and post.author.has_profile else []
        again = Sample(post, pictures, authors, sample.degraded, post.created_at or sample.at, sample.source)
        try:
            scored = await self._worker.score(again)
        except Exception:  # a post that the model fails on must not block the labels behind it
            log.exception("The model failed on a post whose label was withdrawn")
            return None
        [verdict] = await self._memory.apply([again], [scored])
        return verdict

    async def _refuse(self, message: ConsumerRecord, error: PostError) -> None:
        topic = self._settings.topics.dead_letters
        await self._outbox.send([dead_letter_record(topic, message, error.code, str(error), error.post_id)])
        self._worker.metrics.dead_letters.labels(error.code).inc()
