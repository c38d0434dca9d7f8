"""A worker's copy of `judgements`. Kafka holds the original, so losing Redis or a worker loses nothing."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

from aiokafka import ConsumerRecord

from veristream.pipeline.matching.judgement import Judgement
from veristream.pipeline.matching.known import KnownPosts
from veristream.settings.parts import KafkaSettings
from veristream.stream.kafka.follower import TopicFollower
from veristream.stream.kafka.reader import read_at
from veristream.stream.kafka.records import source_of
from veristream.stream.kafka.topics import topic_config

log = logging.getLogger(__name__)


class JudgementLog:
    """Keeps `known` up to date with the topic."""

    def __init__(self, settings: KafkaSettings, topic: str) -> None:
        self.topic = topic
        self.known = KnownPosts()
        self._settings = settings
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

    async def judgement(self, post_id: str) -> Judgement | None:
        """Read a post's judgement whole. Only its fingerprint is held in memory."""
        entry = self.known.entries.get(post_id)
        record = await read_at(self._settings, entry.stored_at) if entry and entry.stored_at else None
        stored = Judgement.read(record.value) if record and record.value else None
        return stored if stored and stored.post_id == post_id else None

    def _learn(self, records: list[ConsumerRecord]) -> None:
        for record in records:
            if record.value is None:
                self.known.remove((record.key or b"").decode(errors="replace"))
            elif judgement := Judgement.read(record.value):
                self.known.add(judgement, source_of(record))
