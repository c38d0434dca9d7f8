"""From a moderator's label to a judgement and a corrected verdict."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import NamedTuple

from aiokafka import ConsumerRecord
from aiokafka.errors import KafkaError

from veristream.codes import Degraded, Failure, Reason
from veristream.errors import PostError, ServiceError, StageError
from veristream.events import Decision, Feedback, Label, Post, Verdict
from veristream.models.images import Size
from veristream.models.policy import Finding
from veristream.moderation.finder import Found, find, scored_images
from veristream.pipeline.item import Access, Item
from veristream.pipeline.matching.judgement import KEPT_SIDE, Judgement, Queue, fully_read, mark
from veristream.pipeline.matching.known import KnownPost
from veristream.pipeline.stages import JUDGING, PREPARING
from veristream.pipeline.tasks import together
from veristream.settings.parts import TopicSettings
from veristream.sources.feedback import parse_feedback
from veristream.stream.kafka.producer import Producer
from veristream.stream.kafka.records import (
    dead_letter_record,
    flagged_record,
    source_of,
    value_of,
    verdict_record,
)
from veristream.stream.worker.parts import WorkerParts

log = logging.getLogger(__name__)

ScoringGuard = Callable[[], AbstractAsyncContextManager[bool]]

CLOCK_ERROR = timedelta(days=1)  # a label from further ahead could never be reversed
MOST_TIED = 100
KEPT_SIZE = Size(KEPT_SIDE)  # so that what is stored does not depend on today's model
FINDINGS: dict[Label | None, tuple[Reason, Decision | None]] = {
    "fake": (Reason.LABELLED_FAKE, "flag"),
    "real": (Reason.LABELLED_REAL, "allow"),
    None: (Reason.LABEL_WITHDRAWN, None),
}


class Request(NamedTuple):
    message: ConsumerRecord
    feedback: Feedback
    degraded: list[Degraded]  # of the post inside it


class Case(NamedTuple):
    message: ConsumerRecord
    judgement: Judgement
    item: Item  # prepared, but not yet judged
    shown: Post  # on the queues' topics
    others: list[Judgement]  # of other versions, which get no verdict


class FeedbackHandler:
    """Only one worker of a group has one at a time, so no two labels of a post race."""

    def __init__(self, settings: TopicSettings, parts: WorkerParts, producer: Producer) -> None:
        assert parts.judgements
        self._settings, self._parts, self._producer, self._log = settings, parts, producer, parts.judgements
        self._queues = parts.queues

    async def handle(self, messages: list[ConsumerRecord], guard: ScoringGuard) -> None:
        """Return once everything that the messages lead to is confirmed, so that they may be committed."""
        waiting: list[Request] = []
        for message in messages:
            async with self._refusing(message):
                if message.value is not None:
                    await self._parts.parser.registry.learn(message.value)
                    feedback, faults = parse_feedback(value_of(message), self._parts.parser)
                    waiting.append(Request(message, feedback, list(faults)))
        while waiting:  # posts are handled side by side, and the labels of one post in turn
            turn = {request.feedback.post_id: request for request in reversed(waiting)}
            waiting = [request for request in waiting if request is not turn[request.feedback.post_id]]
            await self._turn(list(turn.values()), guard)

    async def _turn(self, requests: list[Request], guard: ScoringGuard) -> None:
        """1. Learn all that was written. 2. Store the judgements. 3. Publish the verdicts.

        A crash between 2 and 3 redelivers labels that equal their judgements, and those are published again.
        """
        await together(
            [self._log.catch_up(), *(queue.follower.catch_up() for queue in self._queues.values())]
        )
        cases = [case for case in await together(map(self._case, requests)) if case]

        await self._producer.send(
            self._log.record(one) for case in cases for one in (*case.others, case.judgement)
        )
        await self._log.catch_up()

        for message, judgement, item, shown, _ in cases:
            async with self._refusing(message):
                verdict = await self._verdict(judgement, item, guard)
                queues = [
                    one for name, one in self._queues.items() if name in (*judgement.queues, verdict.decision)
                ]
                records = [
                    flagged_record(queue.topic, verdict, shown, item.picture_words) for queue in queues
                ]
                for queue in queues:
                    queue.note(verdict)
                await self._producer.send([verdict_record(self._settings.topics.verdicts, verdict), *records])
                self._parts.metrics.count([verdict])

    async def _case(self, request: Request) -> Case | None:
        message, feedback, degraded = request
        async with self._refusing(message):
            if feedback.at > datetime.now(UTC) + CLOCK_ERROR:
                raise PostError(Failure.INVALID_AT, "at is more than a day ahead", feedback.post_id)
            found = await find(self._settings, self._parts.parser, feedback, degraded, self._queues.values())
            earlier = await self._log.judgement(self._judged_version(feedback, found))
            if earlier and earlier.outranks(feedback):
                return None
            judgement, item = await self._judge(feedback, found, earlier)
            judgement.queues = self._where(feedback.post_id, found, earlier)
            if earlier and earlier.at == judgement.at:
                judgement.tied = (
                    earlier.tied if earlier.mark == judgement.mark else [*earlier.tied, earlier.mark]
                )
                judgement.tied = judgement.tied[-MOST_TIED:]
            others = await self._withdrawn_elsewhere(feedback, earlier)
            return Case(message, judgement, item, found.post if found else item.post, others)
        return None

    def _judged_version(self, feedback: Feedback, found: Found | None) -> KnownPost | None:
        """The entry that the label replaces. If the post is gone, its source or last label tells which."""
        known = self._log.known
        if found:
            return known.entries.get(known.key(found.post.id, found.post.content_hash))
        versions = known.versions(feedback.post_id)
        at_source = (one for one in versions if one.source and one.source == feedback.source)
        return next(chain(at_source, (one for one in versions if one.label), versions), None)

    async def _withdrawn_elsewhere(self, feedback: Feedback, earlier: Judgement | None) -> list[Judgement]:
        """A withdrawal on a version without a label is meant for the post's last label."""
        repeated = earlier and earlier.mark == mark(feedback.id, feedback.at, feedback.label)
        if feedback.label or repeated or (earlier and earlier.label):
            return []
        labelled = (one for one in self._log.known.versions(feedback.post_id) if one.label)
        other = await self._log.judgement(next(labelled, None))
        return [other.relabelled(feedback)] if other and not other.outranks(feedback) else []

    async def _judge(
        self, feedback: Feedback, found: Found | None, earlier: Judgement | None
    ) -> tuple[Judgement, Item]:
        """Prefer what an earlier judgement kept to a post that has expired, or whose pictures have."""
        kept, degraded = earlier and earlier.kept_post(), []
        if found:
            item = await self._prepared(found)
            _drop_swapped(item, await scored_images(self._settings, found, self._queues.values()))
            item.pictures, degraded = item.pictures_at(KEPT_SIZE), item.degraded
            if not kept or fully_read(item):
                return await asyncio.to_thread(Judgement.of, feedback, item), item
        if not (earlier and kept):
            detail = "no such post is at the feedback's source: send its verdict's source, or the post itself"
            raise PostError(Failure.POST_NOT_FOUND, detail, feedback.post_id)
        judgement = earlier.relabelled(feedback)
        if found and found.source and found.source != earlier.source:
            judgement.source, judgement.received_at = found.source, found.received_at
        return judgement, await self._prepared(Found(kept, degraded, judgement.source, judgement.received_at))

    async def _prepared(self, found: Found) -> Item:
        pipeline = self._parts.pipeline
        item = Item(
            found.post,
            degraded=list(found.degraded),
            at=found.post.created_at or found.received_at,
            source=found.source,
            received_at=found.received_at,
            access=Access.READ,
            sizes=tuple(dict.fromkeys((*pipeline.sizes, KEPT_SIZE))),
        )
        await pipeline.process(item, PREPARING)
        item.error = None  # a post with nothing left to score can still be labelled
        return item

    def _where(self, post_id: str, found: Found | None, earlier: Judgement | None) -> list[Queue]:
        """The queues that the post was on. If that is too long ago to tell, all that it may have been on."""
        arrived = found.received_at if found else None
        seen = {name for name, queue in self._queues.items() if post_id in queue.posts}
        seen.update(earlier.queues if earlier else ())
        return sorted(seen or (name for name, q in self._queues.items() if not q.reaches_back_to(arrived)))

    async def _verdict(self, judgement: Judgement, item: Item, guard: ScoringGuard) -> Verdict:
        """Only a withdrawn label needs the model. If that fails on the post, the verdict is a review."""
        pipeline = self._parts.pipeline
        item.findings.append(Finding(*FINDINGS[judgement.label], by="moderator", basis=(judgement.mark,)))
        async with nullcontext(True) if item.labelled else guard() as safe:
            if safe:
                with suppress(StageError):  # the next post meets it too, and that stops the worker
                    await pipeline.process(item, JUDGING)
        return pipeline.verdict(item)

    @asynccontextmanager
    async def _refusing(self, message: ConsumerRecord) -> AsyncIterator[None]:
        """Turn any failure but an outage into the message's dead letter."""
        try:
            yield
            return
        except PostError as refusal:
            error = refusal
        except ServiceError, KafkaError:
            raise
        except Exception as bug:
            log.exception("The label at %s:%s failed", message.partition, message.offset)
            error = PostError(Failure.INTERNAL_ERROR, repr(bug))
        topic = self._settings.topics.dead_letters
        await self._producer.send([dead_letter_record(topic, error, source_of(message), message.value)])
        self._parts.metrics.dead_letters.labels(error.code).inc()


def _drop_swapped(item: Item, scored: list[str | None] | None) -> None:
    """Leave out each picture that is not the one that was scored, which is what the moderator judged."""
    swapped = {
        now for then, now in zip(scored or (), item.image_hashes or (), strict=False) if then and now != then
    }
    if swapped := swapped - {None, *(scored or ())}:
        item.decoded = [pictures for pictures in item.decoded if pictures[KEPT_SIZE].key not in swapped]
        item.degraded.append(Degraded.IMAGE_CHANGED)
    item.image_hashes = scored or item.image_hashes
