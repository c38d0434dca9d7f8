"""A worker's copy of `judgements`. Kafka holds the original, so losing Redis or a worker loses nothing."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Self

from aiokafka import ConsumerRecord

from veristream.errors import ImageError, ServiceError
from veristream.pipeline.claims.index import ClaimIndex
from veristream.pipeline.matching.judgement import Judgement
from veristream.pipeline.matching.known import KEY_MARK, KnownPost, KnownPosts
from veristream.settings.parts import KafkaSettings
from veristream.stream.kafka.follower import TopicFollower
from veristream.stream.kafka.producer import Producer
from veristream.stream.kafka.reader import read_at
from veristream.stream.kafka.records import Record, encode, source_of
from veristream.stream.kafka.topics import topic_config

log = logging.getLogger(__name__)

SEGMENT_LIMITS = ("segment.ms", "max.compaction.lag.ms")  # the lower one closes a segment
DAY_MS = 86_400_000
ERASE_CHECK_SECONDS = 1.0
RETRY_SECONDS = 60.0


class JudgementLog:
    """Keeps `known` up to date with the topic."""

    def __init__(self, settings: KafkaSettings, topic: str, claims: ClaimIndex) -> None:
        self.topic = topic
        self.known = KnownPosts(claims)
        self._settings = settings
        self._unerased: dict[int, float] = {}  # the time of each partition's last deletion
        self._follower = TopicFollower(
            settings, topic, lambda records: asyncio.to_thread(self._learn, records)
        )

    @asynccontextmanager
    async def following(self) -> AsyncIterator[Self]:
        """Entering reads the topic to its end, so that a worker's first verdict knows every label."""
        # A topic made by hand has Kafka's default, which deletes after a week.
        if await topic_config(self._settings, self.topic, "cleanup.policy") not in ("compact", None):
            log.warning("Labels on topic %s will expire: set its cleanup.policy to compact", self.topic)
        async with self._follower.following():
            await self.catch_up()
            yield self

    async def catch_up(self) -> None:
        await self._follower.catch_up()

    async def judgement(self, entry: KnownPost | None) -> Judgement | None:
        """Read a judgement whole. Only its fingerprint is held in memory."""
        record = await read_at(self._settings, entry.stored_at) if entry and entry.stored_at else None
        return (
            Judgement.read(record.value)
            if entry and record and record.key == entry.key and record.value
            else None
        )

    def record(self, judgement: Judgement) -> Record:
        """It goes where the key's earlier record is, since Kafka compacts each partition by itself."""
        key = self.known.key(judgement.post_id, judgement.content_hash)
        return Record(self.topic, key, encode(judgement.stored()), partition=self._partition(key))

    async def keep_erasing(self) -> None:
        """Have Kafka erase what was deleted or withdrawn, also on a quiet topic.

        Kafka never compacts the segment that it is writing, and closes that segment only when a late enough
        record arrives. So one is sent: a deletion of a key that no post has.
        """
        while True:
            wait = ERASE_CHECK_SECONDS
            if self._unerased:
                wait = RETRY_SECONDS
                with suppress(ServiceError):  # an outage is noticed elsewhere
                    wait = await self._close_segments()
            await asyncio.sleep(wait)

    async def _close_segments(self) -> float:
        """Return the seconds until it should be called again."""
        limits = [await topic_config(self._settings, self.topic, name) for name in SEGMENT_LIMITS]
        age = min(int(limit or DAY_MS) for limit in limits) / 1000 + 1
        due = {partition: at + age - time.time() for partition, at in dict(self._unerased).items()}
        for partition in (partition for partition, seconds in due.items() if seconds <= 0):
            async with Producer(self._settings) as producer:  # not that of the verdicts, in case it fails
                await producer.send([Record(self.topic, KEY_MARK, None, partition=partition)])
            if self._unerased[partition] + age <= time.time():  # no deletion came meanwhile
                del self._unerased[partition]
        return max(ERASE_CHECK_SECONDS, min([age / 10, *due.values()]))

    def _partition(self, key: bytes) -> int | None:
        entry = self.known.entries.get(key)
        return entry.stored_at.partition if entry and entry.stored_at else None

    def _learn(self, records: list[ConsumerRecord]) -> None:
        for record in records:
            judgement = None if record.value is None else Judgement.read(record.value)
            if judgement:
                try:
                    self.known.add(judgement, source_of(record), record.key)
                except ImageError:
                    log.warning(
                        "Skipped the judgement at %s:%s, whose picture is damaged",
                        record.partition,
                        record.offset,
                    )
            elif record.value is None and self._partition(record.key) == record.partition:
                self.known.remove(record.key)  # one on another partition deletes an older record
            if record.key != KEY_MARK and (record.value is None or (judgement and judgement.label is None)):
                self._unerased[record.partition] = record.timestamp / 1000
