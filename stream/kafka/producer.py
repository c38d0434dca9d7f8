"""Writing to Kafka. Sending returns only when the brokers have confirmed every record."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError
from aiokafka.partitioner import DefaultPartitioner

from veristream.settings.parts import KafkaSettings
from veristream.stream.kafka.connections import kafka_errors, kafka_options
from veristream.stream.kafka.records import Record

BATCH_BYTES = 256 * 1024  # a larger record travels alone
_partition = DefaultPartitioner()  # the Java client's hash of the key


class Producer:
    """An idempotent producer. After a ServiceError, open a new one: its sequence numbers may be spent.

    async with Producer(settings) as producer:
        await producer.send([Record("verdicts", b"p1", b"{}")])
    """

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings

    async def __aenter__(self) -> Self:
        self._kafka = AIOKafkaProducer(
            **kafka_options(self._settings),
            enable_idempotence=True,
            max_batch_size=BATCH_BYTES,
            request_timeout_ms=30_000,
        )
        try:
            with kafka_errors(f"Cannot write to Kafka at {self._settings.kafka}"):
                async with asyncio.timeout(20):
                    await self._kafka.start()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        # Whatever is still queued was never reported as sent, so it is not worth a wait.
        with suppress(TimeoutError, KafkaError):
            async with asyncio.timeout(1):
                await self._kafka.stop()
        await self._kafka.client.close()

    async def send(self, records: Iterable[Record]) -> None:
        """Write the records, those of one key in order, with one future for each batch of them."""
        by_topic: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            by_topic[record.topic].append(record)
        with kafka_errors(f"Cannot write to topic {', '.join(by_topic)}"):
            async with asyncio.timeout(self._settings.stall_timeout):  # aiokafka would retry for ever
                deliveries = []
                for topic, group in by_topic.items():
                    deliveries += await self._queue(topic, group)
                await asyncio.gather(*deliveries)

    async def _queue(self, topic: str, records: list[Record]) -> list[asyncio.Future[Any]]:
        producer = self._kafka
        partitions = sorted(await producer.partitions_for(topic))
        batches: dict[int, Any] = defaultdict(producer.create_batch)
        deliveries = []
        for _, key, value, headers, partition in records:
            if partition is None:
                partition = _partition(key, partitions, partitions) if len(partitions) > 1 else partitions[0]
            while batches[partition].append(timestamp=None, key=key, value=value, headers=[*headers]) is None:
                deliveries.append(
                    await producer.send_batch(batches.pop(partition), topic, partition=partition)
                )
        for partition, batch in batches.items():
            deliveries.append(await producer.send_batch(batch, topic, partition=partition))
        return deliveries


class SendQueue:
    """Records that come one at a time: each leaves at once, or with those that came during the last send."""

    def __init__(self, producer: Producer) -> None:
        self._producer = producer
        self._waiting: list[Record] = []
        self._sending: asyncio.Task[None] | None = None

    def add(self, record: Record) -> None:
        self._waiting.append(record)
        if self._sending is None:
            self._sending = asyncio.create_task(self._send())

    async def confirm(self) -> None:
        """Wait for all that was added, or raise ServiceError."""
        if self._sending is not None:
            await self._sending

    async def _send(self) -> None:
        while self._waiting:
            records, self._waiting = self._waiting, []
            await self._producer.send(records)
        self._sending = None  # a failed task stays, for `confirm` to raise
