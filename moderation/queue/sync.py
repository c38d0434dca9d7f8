"""Keeping the store up to date with the topics. Each batch is filed together with its offset."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime, timedelta
from functools import partial

from aiokafka import ConsumerRecord
from pydantic import BaseModel, ValidationError

from veristream.errors import PostError, ServiceError
from veristream.events import DeadLetter, FlaggedPost, Verdict
from veristream.moderation.archive import forgotten_in
from veristream.moderation.finder import post_at
from veristream.moderation.queue import filing, spot_checks
from veristream.moderation.queue.store import DAY, Db, Store
from veristream.pipeline.matching.judgement import Judgement
from veristream.pipeline.matching.known import KEY_MARK
from veristream.settings import Settings
from veristream.sources.feedback import parse_feedback
from veristream.sources.parser import Parser
from veristream.stream.kafka.follower import TopicFollower
from veristream.stream.kafka.records import flagged_record, source_of

log = logging.getLogger(__name__)

Filing = Callable[[Db], None]

SWEEP_SECONDS = 3600
FIRST_VERDICTS = timedelta(days=1)  # how far back a new store reads that topic, which is by far the largest


class QueueSync:
    """`answered` hears of every verdict and dead letter."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        answered: Callable[[Verdict | DeadLetter], None] = lambda _: None,
    ) -> None:
        self._settings, self._store, self._answered = settings, store, answered
        self._parser = Parser.of(settings)
        self._sweep_now = asyncio.Event()
        self.caught_up = asyncio.Event()

    async def run(self) -> None:
        """Labels and erasures are read first, so that no decided or forgotten post is shown as open."""
        topics = self._settings.topics
        readers = {
            topics.feedback: self._feedback,
            topics.judgements: self._judgements,
            topics.flagged: self._held,
            topics.review: self._held,
            topics.dead_letters: self._dead_letters,
            topics.verdicts: self._verdicts,
        }
        async with AsyncExitStack() as exits:
            for topic, read in readers.items():
                if topic:
                    recent = topic in (topics.verdicts, topics.dead_letters)
                    follower = TopicFollower(
                        self._settings,
                        topic,
                        partial(self._take, read),
                        start=datetime.now(UTC) - FIRST_VERDICTS if recent else "earliest",
                        offsets=await self._store.run(_offsets, topic),
                    )
                    await exits.enter_async_context(follower.following())
                    await follower.catch_up()
            self.caught_up.set()
            await self._keep_sweeping()

    @property
    def _oldest(self) -> float:
        return time.time() - self._settings.page_days * DAY

    async def _keep_sweeping(self) -> None:
        while True:
            self._sweep_now.clear()
            if lost := await self._store.run(filing.expire, self._oldest):
                log.warning("%s open posts left the queue after %s days", lost, self._settings.page_days)
            await self._store.run(filing.scrub)
            with suppress(TimeoutError):
                async with asyncio.timeout(SWEEP_SECONDS):
                    await self._sweep_now.wait()

    async def _take(
        self, read: Callable[[list[ConsumerRecord]], Awaitable[Filing]], records: list[ConsumerRecord]
    ) -> None:
        file, last = await read(records), records[-1]

        def with_offset(db: Db) -> None:
            file(db)
            db.execute("REPLACE INTO offsets VALUES (?, ?, ?)", [last.topic, last.partition, last.offset + 1])

        await self._store.run(with_offset)
        if last.topic == self._settings.topics.feedback and any(map(forgotten_in, records)):
            self._sweep_now.set()

    async def _held(self, records: list[ConsumerRecord]) -> Filing:
        def file(db: Db) -> None:
            for record in _events(FlaggedPost, records):
                if record.scored_at.timestamp() > self._oldest:
                    filing.file_verdict(db, record)

        return file

    async def _verdicts(self, records: list[ConsumerRecord]) -> Filing:
        verdicts, samples = list(_events(Verdict, records)), []
        for verdict, weight in await self._store.run(spot_checks.draw, verdicts, self._settings.page_checks):
            with suppress(ServiceError):  # a sample is no reason to stop
                source = verdict.source
                if source and (found := await post_at(self._settings, self._parser, source, verdict.post_id)):
                    shown = flagged_record("", verdict, found.post).value or b""
                    samples.append((FlaggedPost.model_validate_json(shown), weight))
        for verdict in verdicts:
            self._answered(verdict)

        def file(db: Db) -> None:
            spot_checks.count_allowed(db, verdicts)
            for sample in samples:
                filing.file_verdict(db, *sample)
            for verdict in verdicts:
                filing.file_verdict(db, verdict)

        return file

    async def _feedback(self, records: list[ConsumerRecord]) -> Filing:
        labels = []
        for record in (record for record in records if record.value):
            with suppress(PostError, ServiceError):  # if a worker can read it, its judgement follows
                await self._parser.registry.learn(record.value)
                labels.append(
                    (parse_feedback(record.value, self._parser)[0], filing.place(source_of(record)))
                )

        def file(db: Db) -> None:
            for feedback, position in labels:
                filing.file_label(db, feedback, position=position)
            for record in records:
                if forgotten := forgotten_in(record):
                    filing.forget(db, *forgotten, record.timestamp / 1000)

        return file

    async def _judgements(self, records: list[ConsumerRecord]) -> Filing:
        def file(db: Db) -> None:
            for record in records:
                if record.value is None:
                    if post_id := (record.key or b"").partition(KEY_MARK)[0].decode(errors="replace"):
                        db.execute("DELETE FROM originals WHERE post_id = ?", [post_id])
                        filing.forget(db, "post", post_id, record.timestamp / 1000)
                elif judgement := Judgement.read(record.value):
                    filing.file_label(db, judgement.feedback, judgement.content_hash)
                    if judgement.post:
                        where = judgement.post_id, record.partition, record.offset
                        db.execute("REPLACE INTO originals VALUES (?, ?, ?)", where)

        return file

    async def _dead_letters(self, records: list[ConsumerRecord]) -> Filing:
        letters = list(_events(DeadLetter, records))
        for letter in letters:
            self._answered(letter)

        def file(db: Db) -> None:
            for letter in letters:
                if letter.source.topic == self._settings.topics.feedback:
                    filing.file_refusal(db, filing.place(letter.source) or "", letter.failed_at.timestamp())

        return file


def _offsets(db: Db, topic: str) -> dict[int, int]:
    return dict(map(tuple, db.execute("SELECT partition, next FROM offsets WHERE topic = ?", [topic])))


def _events[E: BaseModel](kind: type[E], records: list[ConsumerRecord]) -> Iterator[E]:
    for record in records:
        with suppress(ValidationError):
            yield kind.model_validate_json(record.value or b"")
