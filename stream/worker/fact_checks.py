"""A worker's copy of `fact-checks`. It runs without the topic, and takes it up once it can be read."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import ConsumerRecord

from veristream.errors import AccessError, UnreachableError
from veristream.pipeline.claims.index import Claim, ClaimIndex
from veristream.pipeline.tasks import in_background
from veristream.settings.parts import KafkaSettings
from veristream.sources.ratings import Ratings
from veristream.stream.fact_checks import id_of, read_record
from veristream.stream.kafka.follower import TopicFollower
from veristream.stream.kafka.topics import describe, topic_config

log = logging.getLogger(__name__)

MISSING_SECONDS, DENIED_SECONDS = 2, 60  # until the next try


class FactCheckLog:
    def __init__(self, settings: KafkaSettings, topic: str, index: ClaimIndex) -> None:
        self._settings, self._topic, self._index = settings, topic, index
        self._ratings = Ratings()
        self._tried = asyncio.Event()
        self._told = False

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Entering reads the topic to its end, if it can be read."""
        async with in_background(self._keep_following()):
            await self._tried.wait()
            yield

    async def _keep_following(self) -> None:
        while True:
            try:
                while not await self._exists():
                    await asyncio.sleep(MISSING_SECONDS)
                await self._follow()
            except AccessError:
                self._off("Kafka's ACLs do not let this user read it: grant Read on it")
                await asyncio.sleep(DENIED_SECONDS)

    async def _exists(self) -> bool:
        try:
            if await describe(self._settings, [self._topic]):
                return True
            self._off("it does not exist: `veristream topics` creates it")
        except UnreachableError:
            if not self._tried.is_set():  # later, an outage is noticed elsewhere
                raise
        return False

    async def _follow(self) -> None:
        if await topic_config(self._settings, self._topic, "cleanup.policy") not in ("compact", None):
            log.warning("Fact-checks on topic %s will expire: set its cleanup.policy to compact", self._topic)
        follower = TopicFollower(self._settings, self._topic, lambda new: asyncio.to_thread(self._learn, new))
        async with follower.following():
            await follower.catch_up()
            self._tried.set()
            await asyncio.Future()

    def _off(self, cause: str) -> None:
        if not self._told:
            log.warning("Fact-checks are off. They are on topic %s, and %s", self._topic, cause)
        self._told = True
        self._tried.set()

    def _learn(self, records: list[ConsumerRecord]) -> None:
        for record in records:
            if record.value is None:
                self._index.remove(id_of(record))
                continue
            try:
                check = read_record(record, self._ratings)
            except ValueError as error:
                log.warning("Skipped the fact-check at %s:%s: %s", record.partition, record.offset, error)
            else:
                self._index.put(check.id, Claim.of(check))
