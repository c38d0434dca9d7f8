"""Where a stream has got to, and how far behind the workers are. Both are kept in Kafka."""

from contextlib import AbstractContextManager
from typing import Self

from aiokafka import OffsetAndMetadata, TopicPartition

from veristream.settings.parts import TopicSettings
from veristream.stream.kafka.connections import kafka_errors
from veristream.stream.kafka.reader import close_consumer, new_consumer, offsets_at
from veristream.stream.kafka.topics import require_topics


class GroupOffsets:
    """One group's offsets on the input topic, from outside the group."""

    def __init__(self, settings: TopicSettings, group: str) -> None:
        self._settings, self._group = settings, group

    async def __aenter__(self) -> Self:
        topic = self._settings.topics.posts
        count = (await require_topics(self._settings, topic))[topic]
        self._partitions = [TopicPartition(topic, number) for number in range(count)]
        self._consumer = new_consumer(self._settings, group_id=self._group)
        try:
            with self._errors():
                await self._consumer.start()
                self._consumer.assign(self._partitions[:1])
                self._consumer.pause(*self._partitions[:1])
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await close_consumer(self._consumer)

    async def lag(self) -> int:
        with self._errors():
            done = await self._consumer.commits(self._partitions)
            firsts = await offsets_at(self._consumer, self._partitions, "earliest")
            ends = await offsets_at(self._consumer, self._partitions, "end")
        return sum(end - max(firsts[tp], done[tp].offset if tp in done else 0) for tp, end in ends.items())

    async def cursor(self) -> int | None:
        with self._errors():
            saved = (await self._consumer.commits(self._partitions[:1])).values()
        return next((int(one.metadata) for one in saved if one.metadata.isdecimal()), None)

    async def save(self, cursor: int) -> None:
        """The cursor is the metadata. The offset is the partition's end, so that no monitor sees a lag."""
        with self._errors():
            ends = await offsets_at(self._consumer, self._partitions[:1], "end")
            await self._consumer.commit({tp: OffsetAndMetadata(end, str(cursor)) for tp, end in ends.items()})

    def _errors(self) -> AbstractContextManager[None]:
        return kafka_errors(f"Cannot use the offsets of group {self._group}")
