"""A worker's copy of `judgements`. Kafka holds the original, so losing Redis or a worker loses nothing."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

from aiokafka import ConsumerRecord
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from veristream.events import Verdict
from veristream.models.samples import Sample
from veristream.settings import Settings
from veristream.stream.connections import kafka_errors
from veristream.stream.moderation.judgement import Judgement
from veristream.stream.moderation.known import Known
from veristream.stream.moderation.tail import Tail
from veristream.stream.reader import read_at
from veristream.stream.records import source_of
from veristream.stream.topics import admin

log = logging.getLogger(__name__)

T = TypeVar("T")


class Memory:
    """Entering reads the topic to its end. From then on it is followed."""

    def __init__(self, settings: Settings, topic: str) -> None:
        self._settings, self._topic = settings, topic
        self._known = Known()
        self._thread = ThreadPoolExecutor(1, "known")  # one, so that no search meets half an update
        self.tail = Tail(settings, topic, lambda records: self._in_thread(self._learn, records))

    async def __aenter__(self) -> Self:
        await self._warn_if_expiring()
        await self.tail.__aenter__()
        try:
            await self.tail.catch_up()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.tail.__aexit__()
        self._thread.shutdown(wait=False)

    async def apply(self, samples: Sequence[Sample], verdicts: Sequence[Verdict]) -> list[Verdict]:
        if not self._known.entries:
            return list(verdicts)
        return await self._in_thread(list, map(self._known.apply, samples, verdicts))

    async def track_record(self, sample: Sample) -> dict[str, float | str]:
        return await self._in_thread(self._known.track_record, sample)

    async def judgement(self, post_id: str) -> Judgement | None:
        entry = await self._in_thread(self._known.entries.get, post_id)
        record = await read_at(self._settings, entry.stored_at) if entry and entry.stored_at else None
        stored = Judgement.read(record.value) if record and record.value else None
        return stored if stored and stored.post_id == post_id else None

    async def _warn_if_expiring(self) -> None:
        """A topic made by hand has Kafka's default of a week. A user who may not ask gets no entries."""
        resource = ConfigResource(ConfigResourceType.TOPIC, self._topic, {"cleanup.policy": None})
        with kafka_errors(f"Cannot read the settings of topic {self._topic}"):
            async with admin(self._settings) as client:
                [response] = await client.describe_configs([resource])
        for entry in response.to_object()["resources"][0]["config_entries"]:
            if entry["config_value"] != "compact":
                log.warning("Labels on topic %s will expire: set its cleanup.policy to compact", self._topic)

    async def _in_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    def _learn(self, records: list[ConsumerRecord]) -> None:
        for record in records:
            if record.value is None:
                self._known.remove((record.key or b"").decode(errors="replace"))
            elif judgement := Judgement.read(record.value):
                self._known.add(judgement, source_of(record))
