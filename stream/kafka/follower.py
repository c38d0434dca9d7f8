"""Following a topic in the background, for state that is built from it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import ConsumerRecord

from veristream.pipeline.tasks import in_background
from veristream.settings.parts import KafkaSettings
from veristream.stream.kafka.connections import kafka_errors
from veristream.stream.kafka.reader import TopicReader, offsets_at

Take = Callable[[list[ConsumerRecord]], Awaitable[None]]


class TopicFollower(TopicReader):
    """Hands a topic's records to `take`, from where TopicReader's arguments say."""

    def __init__(self, settings: KafkaSettings, topic: str, take: Take, **where: Any) -> None:
        super().__init__(settings, topic, **where)
        self._take, self._taking = take, False

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Follow for the length of the block, which is interrupted if that fails."""
        async with self, in_background(self._follow()):
            yield

    async def _follow(self) -> None:
        async for records in self:
            self._taking = True
            await self._take(records)
            self._taking = False

    async def catch_up(self) -> None:
        """Return once `take` has had everything that was written before this call."""
        consumer, loop, patience = self._consumer, asyncio.get_running_loop(), self._settings.stall_timeout
        with kafka_errors(f"Cannot read topic {self._topic}"):
            async with asyncio.timeout(patience) as deadline:
                ends = await offsets_at(consumer, list(consumer.assignment()), "end")
                was = None
                while True:
                    left = sum([max(0, end - await consumer.position(tp)) for tp, end in ends.items()])
                    if not left and not self._taking:
                        return
                    if left != was:
                        deadline.reschedule(loop.time() + patience)
                    was = left
                    await asyncio.sleep(0.01)
