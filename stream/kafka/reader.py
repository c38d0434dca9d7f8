"""Reading a topic outside the workers' group: to follow it, or for a range of time."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal, Self

from aiokafka import AIOKafkaConsumer, ConsumerRecord, OffsetAndMetadata, TopicPartition
from aiokafka.errors import CommitFailedError, OffsetOutOfRangeError, for_code
from aiokafka.protocol.commit import OffsetFetchRequest

from veristream.errors import SettingsError
from veristream.events import Source
from veristream.settings.parts import KafkaSettings
from veristream.stream.kafka.connections import kafka_errors, kafka_options
from veristream.stream.kafka.topics import describe, require_topics

Start = Literal["earliest", "latest"] | datetime
Until = Literal["end"] | datetime | None
POLL_RECORDS = 500
POLL_MS = 200


class _Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    """aiokafka 0.15 ignores the error of a whole OffsetFetch response. While a coordinator moves, a group
    would seem to have no offsets, and would start again at the earliest or skip to the latest.
    """

    async def start(self) -> None:
        starting = asyncio.create_task(super().start())
        try:
            await asyncio.shield(starting)
        except asyncio.CancelledError:  # aiokafka leaks its first connection if it is cancelled halfway
            await _briefly(starting)
            raise
        if self._group_id is None:
            return
        coordinator, send = self._coordinator, self._coordinator._send_req

        async def checked(request: Any) -> Any:
            response = await send(request)
            if isinstance(request, OffsetFetchRequest) and getattr(response, "error_code", None):
                error = for_code(response.error_code)
                if error.retriable:
                    coordinator.coordinator_dead()  # so that the next try looks for it anew
                raise error()
            return response

        coordinator._send_req = checked

    async def commits(
        self, partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        """aiokafka's public call drops the metadata and takes one partition at a time."""
        return dict(await self._coordinator.fetch_committed_offsets(list(partitions)))


def new_consumer(settings: KafkaSettings, **options: Any) -> AIOKafkaConsumer:
    """Return a consumer that skips aborted transactions and commits only when told to."""
    defaults = {
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
        "isolation_level": "read_committed",
        "max_poll_records": POLL_RECORDS,
        "fetch_max_wait_ms": POLL_MS,
        "metadata_max_age_ms": 30_000,
        "session_timeout_ms": int(settings.session_timeout * 1000),
        "heartbeat_interval_ms": int(min(1, settings.session_timeout / 4) * 1000),
    }
    return _Consumer(**kafka_options(settings) | defaults | options)


async def close_consumer(consumer: AIOKafkaConsumer) -> None:
    """Leave the group, without waiting for brokers that are gone."""
    stopping = asyncio.create_task(consumer.stop())
    try:
        await _briefly(stopping)
    except asyncio.CancelledError:  # or the loop could end with its connections open
        await _briefly(stopping)
        raise


async def _briefly(task: asyncio.Task[None]) -> None:
    await asyncio.wait([task], timeout=3)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


async def offsets_at(
    consumer: AIOKafkaConsumer, partitions: Collection[TopicPartition], when: Start | Until
) -> dict[TopicPartition, int]:
    """Return each partition's first offset at or after `when`."""
    if when == "earliest":
        return dict(await consumer.beginning_offsets(partitions))
    offsets = dict(await consumer.end_offsets(partitions))
    if isinstance(when, datetime):
        moment = max(0, int(when.timestamp() * 1000))
        found = await consumer.offsets_for_times(dict.fromkeys(partitions, moment))
        offsets |= {partition: first.offset for partition, first in found.items() if first}
    return offsets


class TopicReader:
    """A topic's records, in lists. Entering fixes the range.

    async with TopicReader(settings, "verdicts", until="end") as reader:
        async for records in reader: ...

    It ends at `until`, or after `idle` seconds without a record. With a `group`, readers share the
    partitions and resume where they stopped: a list is committed when the next one is asked for.
    `last` starts about that many offsets before the end, shared between the partitions. `offsets` are where
    some partitions start instead. One that is out of range starts at its earliest.
    """

    def __init__(
        self,
        settings: KafkaSettings,
        topic: str,
        *,
        start: Start = "earliest",
        until: Until = None,
        idle: float | None = None,
        group: str | None = None,
        last: int | None = None,
        offsets: Mapping[int, int] | None = None,
    ) -> None:
        if group and (until or isinstance(start, datetime)):
            raise SettingsError("A group resumes where it stopped, so it takes no range of time")
        self._settings, self._topic = settings, topic
        self._start, self._until, self._idle, self._group = start, until, idle, group
        self._last, self._offsets = last, offsets or {}
        self.starts: dict[TopicPartition, int] = {}
        self.ends: dict[TopicPartition, int] = {}

    async def __aenter__(self) -> Self:
        count = (await require_topics(self._settings, self._topic))[self._topic]
        reset = self._start if self._group else "earliest"
        self._consumer = consumer = new_consumer(
            self._settings, group_id=self._group, auto_offset_reset=reset
        )
        try:
            with kafka_errors(f"Cannot read topic {self._topic}"):
                await consumer.start()
                if self._group:
                    consumer.subscribe([self._topic])
                    return self
                partitions = [TopicPartition(self._topic, number) for number in range(count)]
                consumer.assign(partitions)
                self.starts = await offsets_at(consumer, partitions, self._start)
                if self._until:
                    self.ends = await offsets_at(consumer, partitions, self._until)
                if self._last is not None:
                    ends, each = (
                        self.ends or await offsets_at(consumer, partitions, "end"),
                        self._last // count,
                    )
                    self.starts = {tp: max(self.starts[tp], end - max(2, each)) for tp, end in ends.items()}
                self.starts |= {
                    tp: self._offsets[tp.partition] for tp in partitions if tp.partition in self._offsets
                }
                for partition, offset in self.starts.items():
                    consumer.seek(partition, offset)
        except BaseException:
            await close_consumer(consumer)
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await close_consumer(self._consumer)

    async def __aiter__(self) -> AsyncIterator[list[ConsumerRecord]]:
        consumer = self._consumer
        quiet_since = time.monotonic()
        with kafka_errors(f"Cannot read topic {self._topic}"):
            while not self._until or await self._unfinished():
                if not (self._group or self._until):
                    await self._add_new_partitions()
                fetched = await consumer.getmany(timeout_ms=POLL_MS)
                for partition, records in fetched.items():
                    end = self.ends.get(partition, float("inf"))
                    if wanted := [record for record in records if record.offset < end]:
                        yield wanted
                if fetched and self._group:
                    with suppress(CommitFailedError):  # after a rebalance, the new owner reads them again
                        await consumer.commit()
                if fetched:
                    quiet_since = time.monotonic()
                elif self._idle is not None and time.monotonic() - quiet_since > self._idle:
                    return
                elif self._until and time.monotonic() - quiet_since > self._settings.stall_timeout:
                    raise TimeoutError

    async def beginnings(self) -> dict[int, int]:
        """Return the first offset that each partition still holds."""
        with kafka_errors(f"Cannot read topic {self._topic}"):
            offsets = await offsets_at(self._consumer, self.starts, "earliest")
        return {partition.partition: offset for partition, offset in offsets.items()}

    async def _unfinished(self) -> bool:
        consumer = self._consumer
        done = [tp for tp, end in self.ends.items() if await consumer.position(tp) >= end]
        consumer.pause(*done)
        return len(done) < len(self.ends)

    async def _add_new_partitions(self) -> None:
        consumer = self._consumer
        known = consumer.assignment()
        partitions = {
            TopicPartition(self._topic, n) for n in consumer.partitions_for_topic(self._topic) or ()
        }
        if partitions - known:
            positions = {partition: await consumer.position(partition) for partition in known}
            consumer.assign(partitions | known)
            for partition, offset in positions.items():
                consumer.seek(partition, offset)


async def read_at(settings: KafkaSettings, source: Source) -> ConsumerRecord | None:
    """Return the message at a position, or None if it is gone or never was."""
    if not 0 <= source.partition < (await describe(settings, [source.topic])).get(source.topic, 0):
        return None
    partition = TopicPartition(source.topic, source.partition)
    consumer = new_consumer(settings, auto_offset_reset="none", max_partition_fetch_bytes=2**16)
    try:
        with kafka_errors(f"Cannot read topic {source.topic}"), suppress(OffsetOutOfRangeError):
            async with asyncio.timeout(settings.stall_timeout):
                await consumer.start()
                consumer.assign([partition])
                consumer.seek(partition, max(0, source.offset))
                end = (await consumer.end_offsets([partition]))[partition]
                while await consumer.position(partition) == source.offset < end:
                    for records in (await consumer.getmany(timeout_ms=POLL_MS, max_records=1)).values():
                        return records[0] if records[0].offset == source.offset else None
        return None
    finally:
        await close_consumer(consumer)
