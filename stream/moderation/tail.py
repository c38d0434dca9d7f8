"""Following a topic in the background, for state that is built from it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Self

from aiokafka import ConsumerRecord

from veristream.settings import Settings
from veristream.stream.connections import kafka_errors
from veristream.stream.reader import Reader, offsets_at


class Tail(Reader):
    """Hands a topic's records to `take`, from its start or from its `last` records, until it is left."""

    def __init__(
        self,
        settings: Settings,
        topic: str,
        take: Callable[[list[ConsumerRecord]], Awaitable[None]],
        *,
        last: int | None = None,
    ) -> None:
        super().__init__(settings, topic)
        self._take, self._last, self._taking = take, last, False

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        self.task = asyncio.create_task(self._follow())
        self._placed = asyncio.Event()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.task.cancel()
        await asyncio.gather(self.task, return_exceptions=True)
        await super().__aexit__()

    async def _follow(self) -> None:
        if self._last:
            with kafka_errors(f"Cannot read topic {self._topic}"):
                ends = await offsets_at(self._consumer, list(self.starts), "end")
            for partition, end in ends.items():
                self.starts[partition] = max(self.starts[partition], end - self._last // len(ends))
                self._consumer.seek(partition, self.starts[partition])
        self._placed.set()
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
                    if self.task.done():
                        self.task.result()
                    left = sum([max(0, end - await consumer.position(tp)) for tp, end in ends.items()])
                    if not left and self._placed.is_set() and not self._taking:
                        return
                    if left != was:
                        deadline.reschedule(loop.time() + patience)
                    was = left
                    await asyncio.sleep(0.01)
