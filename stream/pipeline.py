"""Messages in, confirmed answers out. The stages overlap, and a text post needs no task of its own.

submit: parse ─► authors ─┬────────────────────► model's thread ─► publish: known content ─► Kafka
                          └─► fetch, decode ───┘
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime

from aiokafka import ConsumerRecord

from veristream.errors import PostError, VeristreamError
from veristream.models.classifier import Classifier
from veristream.models.samples import Sample
from veristream.parsing import parse_post
from veristream.settings import Settings
from veristream.stream.authors import AuthorCache, Sighting
from veristream.stream.batcher import Batcher, Job, ModelThread
from veristream.stream.connections import connect_redis
from veristream.stream.fetch import FetchRules, Pictures
from veristream.stream.ledger import Ledger
from veristream.stream.metrics import Metrics
from veristream.stream.moderation import Moderation
from veristream.stream.outbox import Outbox
from veristream.stream.records import (
    RUN,
    Record,
    dead_letter_record,
    flagged_record,
    run_of,
    source_of,
    verdict_record,
)

log = logging.getLogger(__name__)

KILLS_WORKER = "kills_worker"
BACKLOG = 512  # posts in the pipeline, not counting those that wait for an image's host
BUDGET_BYTES = 128 * 2**20  # for all posts in the pipeline, with their pixels
JOB_BYTES = 4096


class Pipeline:
    """One task calls `submit` and another runs `publish`."""

    def __init__(
        self,
        settings: Settings,
        classifier: Classifier,
        thread: ModelThread,
        outbox: Outbox,
        authors: AuthorCache,
        metrics: Metrics,
    ) -> None:
        self.outbox, self.authors, self.metrics = outbox, authors, metrics
        self.progressed = time.monotonic()
        self._settings, self._topics = settings, settings.topics
        self._batcher = Batcher(classifier, thread, metrics)
        self.fetcher = Pictures(classifier.picture, FetchRules(hosts=settings.image_hosts))
        self.moderation = (
            None
            if settings.shadow
            else Moderation(settings, classifier, self.fetcher, outbox, self._batcher.score, metrics)
        )
        self._backlog = max(BACKLOG, 4 * classifier.batch_size)
        self._picture_bytes = 3 * classifier.scorer.image_size**2
        self._jobs: dict[Job, None] = {}  # oldest first
        self._weight = 0
        self._loading: dict[Job, asyncio.Task[None]] = {}
        self._remote = 0
        self._publishing = self._ended = self._crashed = False
        self._changed = asyncio.Event()
        metrics.in_flight.set_function(lambda: len(self._jobs))
        metrics.oldest.set_function(self._oldest_age)
        metrics.redis_up.set_function(lambda: authors.up or not settings.uses_redis)

    @property
    def suspect(self) -> bool:
        """Whether a post may be why we stop: the pipeline crashed, or is stuck and not on Kafka."""
        idle = min(self._oldest_age(), time.monotonic() - self.progressed)
        return self._crashed or (idle > self._settings.stall_timeout / 2 and not self._publishing)

    async def submit(
        self, messages: Sequence[ConsumerRecord], ledger: Ledger, error: PostError | None = None
    ) -> None:
        """Admit messages as there is room. With `error`, they become dead letters unread."""
        waiting = deque(messages)
        while waiting:
            await self._until(lambda: self._has_room() or ledger.revoked)
            if ledger.revoked:
                return
            jobs = []
            with self.metrics.stages["parse"].time():
                while waiting and self._has_room():
                    jobs.append(self._admit(waiting.popleft(), ledger, error))
            await self._add_authors(jobs)
            for job in jobs:
                if job.sample and job.sample.post.images and not ledger.leaves(job.message.offset):
                    self._load_pictures(job, job.sample)
            self._batcher.put(job for job in jobs if job not in self._loading)

    async def publish(self) -> None:
        """Send what is scored, and finish each message only when all its records are confirmed."""
        try:
            while True:
                await self._publish(await self._batcher.take())
        except Exception as error:
            self._crashed = not isinstance(error, VeristreamError)
            raise
        finally:
            self._ended = True
            self._changed.set()

    async def idle(self) -> None:
        await self._until(lambda: not self._jobs)

    async def drain(self, ledgers: Iterable[Ledger], timeout: float) -> bool:
        """Finish the posts up to the last that was started, leave the rest, and say if time sufficed."""
        self._batcher.revoke(ledgers)
        for job, task in self._loading.items():
            if job.ledger.leaves(job.message.offset):
                task.cancel()
        self._changed.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._until(lambda: not self._jobs or self._ended), timeout)
        return not self._jobs

    def cancel(self) -> None:
        for job, task in self._loading.items():
            job.left = True
            task.cancel()

    def _has_room(self) -> bool:
        return len(self._jobs) - self._remote < self._backlog and self._weight < BUDGET_BYTES

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    def _oldest_age(self) -> float:
        return next((time.monotonic() - job.admitted for job in self._jobs), 0)

    def _admit(self, message: ConsumerRecord, ledger: Ledger, error: PostError | None) -> Job:
        ledger.admit(message.offset)
        size = len(message.value or b"")
        job = Job(message, ledger, run_of(message), time.monotonic(), JOB_BYTES + 2 * size, error=error)
        if job.run is not None and self._topics.replay is None:
            job.error = PostError("replay_off", "it has a run header, and the replay topic is switched off")
        elif message.value is not None and error is None:
            try:
                post, degraded = parse_post(message.value, self._settings.fields)
                at = post.created_at or (_kafka_time(message) if job.run is None else None)
                job.sample = Sample(post, degraded=degraded, at=at, source=source_of(message))
                job.weight += len(post.images) * self._picture_bytes
            except Exception as failure:
                job.error = _post_error(failure)
        self._jobs[job] = None
        self._weight += job.weight
        return job

    async def _add_authors(self, jobs: list[Job]) -> None:
        samples, sightings = [], []
        for job in jobs:
            if (sample := job.sample) and (author := sample.post.author):
                if job.run is None and author.id is not None:
                    samples.append(sample)
                    sightings.append(Sighting.of(author, sample.post.created_at, job.message))
                elif author.has_profile:
                    sample.authors = [author]
        if not samples:
            return
        with self.metrics.stages["authors"].time():
            profiles = await self.authors.exchange(sightings)
        for sample, (author, trouble) in zip(samples, profiles, strict=True):
            sample.authors = [author] if author.has_profile else []
            if trouble:
                sample.degraded.append(trouble)

    def _load_pictures(self, job: Job, sample: Sample) -> None:
        post = sample.post
        remote = any(image.url for image in post.images)

        async def load() -> None:
            with self.metrics.stages["images"].time():
                sample.pictures, degraded = await self.fetcher.of(post)
            sample.degraded += degraded
            if not (sample.pictures or post.text or post.body):
                raise PostError("nothing_to_score", f"no text and no usable image: {', '.join(degraded)}")

        def hand_on(task: asyncio.Task[None]) -> None:
            del self._loading[job]
            self._remote -= remote
            if task.cancelled():
                job.left = True
            elif failure := task.exception():
                job.error = _post_error(failure, post.id)
            self._batcher.put([job])

        self._remote += remote
        self._loading[job] = asyncio.create_task(load())
        self._loading[job].add_done_callback(hand_on)

    async def _publish(self, taken: list[Job]) -> None:
        jobs = [job for job in taken if not job.left]
        self._publishing = True
        await self._apply_judgements(jobs)
        with self.metrics.stages["publish"].time():
            await self.outbox.send([record for job in jobs for record in self._records(job)])
        self._publishing = False
        for job in jobs:
            job.ledger.finish(job.message.offset)
        self._count(jobs)
        for job in taken:
            del self._jobs[job]
            self._weight -= job.weight
        self.progressed = time.monotonic()
        self._changed.set()

    async def _apply_judgements(self, jobs: list[Job]) -> None:
        live = [
            (job, job.sample, job.verdict) for job in jobs if job.sample and job.verdict and job.run is None
        ]
        if self.moderation is None or not live:
            return
        with self.metrics.stages["moderation"].time():
            verdicts = await self.moderation.apply([each[1] for each in live], [each[2] for each in live])
        for (job, _, _), verdict in zip(live, verdicts, strict=True):
            job.verdict = verdict

    def _records(self, job: Job) -> list[Record]:
        topics, verdict, error = self._topics, job.verdict, job.error
        if error:
            record = dead_letter_record(
                topics.dead_letters, job.message, error.code, str(error), error.post_id
            )
        elif verdict:
            record = verdict_record(topics.verdicts, verdict)
        else:
            return []
        if job.run is not None and topics.replay:
            return [record._replace(topic=topics.replay, headers=[(RUN, job.run)])]
        if job.run is not None and self._settings.shadow:
            return []  # the live workers answer it
        if verdict and job.sample and verdict.decision != "allow":
            side = topics.flagged if verdict.decision == "flag" else topics.review
            if side:
                return [record, flagged_record(side, verdict, job.sample.post)]
        return [record]

    def _count(self, jobs: list[Job]) -> None:
        metrics = self.metrics
        metrics.count([job.verdict for job in jobs if job.verdict and job.run is None])
        for job in jobs:
            if job.run is not None:
                metrics.replayed.inc()
            elif job.error:
                metrics.dead_letters.labels(job.error.code).inc()
            elif job.verdict is None:
                metrics.tombstones.inc()
        if jobs:
            metrics.stages["total"].observe(time.monotonic() - jobs[0].admitted)


@asynccontextmanager
async def open_pipeline(
    settings: Settings, model: asyncio.Future[Classifier], thread: ModelThread, metrics: Metrics
) -> AsyncIterator[Pipeline]:
    """Connect to Kafka and Redis while the model loads."""
    async with AsyncExitStack() as exits:
        outbox = await exits.enter_async_context(Outbox(settings))
        authors = AuthorCache(settings, connect_redis(settings))
        exits.push_async_callback(authors.close)
        await authors.start()
        pipeline = Pipeline(settings, await model, thread, outbox, authors, metrics)
        await exits.enter_async_context(pipeline.fetcher)
        exits.callback(pipeline.cancel)
        if pipeline.moderation:
            await exits.enter_async_context(pipeline.moderation)
        yield pipeline


def _kafka_time(message: ConsumerRecord) -> datetime | None:
    """A producer may set any timestamp, or none."""
    seconds = message.timestamp / 1000
    return datetime.fromtimestamp(min(seconds, time.time()), UTC) if seconds > 0 else None


def _post_error(failure: BaseException, post_id: str | None = None) -> PostError:
    """Our own bug on one post must not block its partition either."""
    if not isinstance(failure, PostError):
        log.error("A post failed unexpectedly", exc_info=failure)
        return PostError("internal_error", repr(failure), post_id)
    return PostError(failure.code, str(failure), failure.post_id or post_id)
