"""Messages into the pipeline, and its answers out to Kafka."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from aiokafka import ConsumerRecord

from veristream.codes import Failure
from veristream.errors import PostError, ServiceError, VeristreamError
from veristream.events import Post, Source
from veristream.pipeline.core import Pipeline
from veristream.pipeline.item import Access, Item
from veristream.settings.parts import TopicSettings
from veristream.sources.parser import Parsed, Parser
from veristream.stream.kafka.ledger import Ledger
from veristream.stream.kafka.producer import Producer
from veristream.stream.kafka.records import (
    EXCERPT_BYTES,
    RUN,
    Record,
    dead_letter_record,
    run_of,
    source_of,
    time_of,
    value_of,
    verdict_record,
)
from veristream.stream.worker.metrics import Metrics
from veristream.stream.worker.queues import HeldPosts
from veristream.stream.worker.routing import VerdictRouter

log = logging.getLogger(__name__)

UNREAD = Post(id="")  # in a job whose message gave no post
REGISTRY_PAUSE = 1  # seconds


@dataclass(slots=True, eq=False, kw_only=True)
class Job(Item):
    """A post with its place in Kafka."""

    source: Source
    ledger: Ledger
    run: bytes | None  # the header of a replay
    excerpt: bytes
    admitted: float
    tombstone: bool


class Delivery:
    """One task calls `submit`, and another runs `publish`."""

    def __init__(
        self,
        settings: TopicSettings,
        pipeline: Pipeline[Job],
        parser: Parser,
        producer: Producer,
        queues: list[HeldPosts],
        metrics: Metrics,
    ) -> None:
        self.producer, self.metrics = producer, metrics
        self.progressed = time.monotonic()
        self._settings, self._topics = settings, settings.topics
        self._pipeline, self._backlog, self._parser = pipeline, pipeline.backlog, parser
        self._router = VerdictRouter(self._topics.verdicts, queues)
        self._publishing = self._ended = self._crashed = False
        self._changed = asyncio.Event()
        metrics.in_flight.set_function(lambda: len(self._backlog.items))
        metrics.oldest.set_function(self._oldest_age)

    @property
    def post_may_be_at_fault(self) -> bool:
        """True if our own code crashed, or if posts are stuck and not because they wait for Kafka."""
        idle = min(self._oldest_age(), time.monotonic() - self.progressed)
        return self._crashed or (idle > self._settings.stall_timeout / 2 and not self._publishing)

    async def submit(
        self, messages: Sequence[ConsumerRecord], ledger: Ledger, error: PostError | None = None
    ) -> None:
        """Admit messages as there is room. With `error`, they become dead letters unread."""
        waiting, backlog, lacks = deque(messages), self._backlog, self._parser.registry.lacks
        while waiting:
            await self._until(lambda: backlog.has_room or ledger.revoked)
            await self._learn_schema(waiting[0], ledger)
            if ledger.revoked:
                return
            jobs = []
            with self.metrics.stages["parse"].time():
                while waiting and backlog.has_room and not lacks(waiting[0].value or waiting[0].key):
                    own = self._jobs(message := waiting.popleft(), ledger, error)
                    ledger.admit(message.offset, len(own))
                    for job in own:
                        jobs.append(job)
                        backlog.add(job)
                    if not own:
                        self.progressed = time.monotonic()
            self._router.begin([job.post.id for job in jobs])
            self._pipeline.submit(jobs)

    async def publish(self, published: Callable[[list[Job]], None] = lambda _: None) -> None:
        """Send what is decided, and finish each message only when all its records are confirmed."""
        try:
            while True:
                taken = await self._pipeline.take()
                if jobs := [job for job in taken if not job.cancelled]:
                    await self._send(jobs)
                    self._count(jobs)
                    published(jobs)
                self._backlog.remove(taken)
                self._router.end([job.post.id for job in taken])
                self.progressed = time.monotonic()
                self._changed.set()
        except Exception as error:
            self._crashed = not isinstance(error, VeristreamError)
            raise
        finally:
            self._ended = True
            self._changed.set()

    async def idle(self) -> None:
        await self._until(lambda: not self._backlog.items)

    async def drain(self, ledgers: Iterable[Ledger], timeout: float) -> bool:
        """Finish the posts up to each partition's last answer, leave the rest, and say if time sufficed."""
        for ledger in ledgers:
            ledger.revoked = True
        jobs = self._backlog.items
        self._pipeline.cancel(job for job in jobs if job.ledger.leaves(job.source.offset))
        self._changed.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._until(lambda: not jobs or self._ended), timeout)
        return not jobs

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    def _oldest_age(self) -> float:
        return next((time.monotonic() - job.admitted for job in self._backlog.items), 0)

    async def _learn_schema(self, message: ConsumerRecord, ledger: Ledger) -> None:
        """Wait for as long as the registry is down. That is no stall, since a restart would not help."""
        failed = False
        while not ledger.revoked:
            try:
                await self._parser.registry.learn(message.value or message.key)
                break
            except ServiceError as error:
                if not failed:
                    log.warning("%s. Posts wait", error)
                failed, self.progressed = True, time.monotonic()
                self.metrics.awaiting_schema.set(1)
                await asyncio.sleep(REGISTRY_PAUSE)
        if failed:
            self.metrics.awaiting_schema.set(0)

    def _jobs(self, message: ConsumerRecord, ledger: Ledger, error: PostError | None) -> list[Job]:
        run, received_at, jobs = run_of(message), time_of(message), []
        if run is not None and self._topics.replay is None:
            error = PostError(Failure.REPLAY_OFF, "it has a run header, and the replay topic is switched off")
        for parsed in self._parsed(message, error):
            error = parsed if isinstance(parsed, PostError) else None
            post, faults = (UNREAD, {}) if isinstance(parsed, PostError) else parsed
            job = Job(
                post,
                degraded=list(faults),
                at=post.created_at or (received_at if run is None else None),
                received_at=received_at,
                access=Access.WRITE if run is None else Access.NONE,
                error=error,
                source=source_of(message),
                ledger=ledger,
                run=run,
                excerpt=(message.value or b"")[:EXCERPT_BYTES],
                admitted=time.monotonic(),
                tombstone=message.value is None,
            )
            jobs.append(job)
        return jobs

    def _parsed(self, message: ConsumerRecord, error: PostError | None) -> list[Parsed]:
        if message.value is None:
            self.metrics.tombstones.inc()
            post_id = None if error or run_of(message) is not None else self._parser.deleted_id(message.key)
            return [(Post(id=post_id, deleted=True), {})] if post_id else []
        try:
            parsed: list[Parsed] = [error] if error else self._parser.posts(value_of(message))
        except PostError as refusal:  # copied without its frames, which hold the whole message
            return [PostError(refusal.code, str(refusal), refusal.post_id)]
        except Exception as bug:  # which must not block the partition either
            log.exception("Reading the post at %s:%s failed", message.partition, message.offset)
            return [PostError(Failure.INTERNAL_ERROR, repr(bug))]
        if not parsed:
            self.metrics.skipped.inc()
        return parsed

    async def _send(self, jobs: list[Job]) -> None:
        for job in jobs:
            if job.source.offset > job.ledger.answered:
                job.ledger.answered = job.source.offset
        self._publishing = True
        with self.metrics.stages["publish"].time():
            await self.producer.send([record for job in jobs for record in self._records(job)])
        self._publishing = False
        for job in jobs:
            job.ledger.finish(job.source.offset)

    def _records(self, job: Job) -> list[Record]:
        topics, verdict = self._topics, job.verdict
        if verdict and job.run is None:
            records = self._router.records(
                verdict, job.post, job.picture_words, only_to_release=job.tombstone
            )
            job.verdict = verdict if records else None  # or it would be counted
            return records
        if verdict:
            record = verdict_record(topics.verdicts, verdict)
        else:
            assert job.error
            record = dead_letter_record(topics.dead_letters, job.error, job.source, job.excerpt)
        if job.run is not None and topics.replay:
            return [record._replace(topic=topics.replay, headers=[(RUN, job.run)])]
        if job.run is not None and self._settings.shadow:
            return []  # the live workers answer it
        return [record]

    def _count(self, jobs: list[Job]) -> None:
        metrics = self.metrics
        metrics.count([job.verdict for job in jobs if job.verdict and job.run is None])
        for job in jobs:
            if job.run is not None:
                metrics.replayed.inc()
            elif job.error:
                metrics.dead_letters.labels(job.error.code).inc()
        metrics.stages["total"].observe(time.monotonic() - jobs[0].admitted)
