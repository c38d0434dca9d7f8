"""Mends aiokafka 0.15 in place, since it builds these classes itself. Importing this module applies them."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import aiokafka.client
import aiokafka.conn
import aiokafka.consumer.fetcher
from aiokafka import ConsumerRecord
from aiokafka.protocol.metadata import MetadataRequest

from veristream.codes import Failure
from veristream.errors import PostError


class UnreadableBatch(ConsumerRecord):  # type: ignore[misc]
    """Stands at the first offset that could not be read. Its value is empty, which is no event."""

    error: PostError


class _Batches:
    """Remembers the batch that is being read."""

    def __init__(self, batches: Any) -> None:
        self._batches = batches
        self.has_next = batches.has_next
        self.current: Any = None

    def next_batch(self) -> Any:
        self.current = None
        self.current = self._batches.next_batch()
        return self.current


class _PartitionRecords(aiokafka.consumer.fetcher.PartitionRecords):  # type: ignore[misc]
    """aiokafka raises on a batch that it cannot read, and would fetch the same batch again for ever."""

    _records: Any
    next_fetch_offset: int

    def _unpack_records(self) -> Iterator[ConsumerRecord]:
        self._records = batches = _Batches(self._records)
        while True:
            try:
                yield from super()._unpack_records()
                return
            except Exception as error:
                if batches.current is None:  # not even its offsets are known
                    raise
                cause = f"{type(error).__name__}: {error}"
            first, end = max(self.next_fetch_offset, batches.current.base_offset), batches.current.next_offset
            self.next_fetch_offset = max(first, end)
            if first < end:
                record = UnreadableBatch(*self._tp, first, -1, 0, None, b"", None, -1, 0, ())
                where = f"Offsets {first} to {end - 1} of partition {self._tp.partition} of {self._tp.topic}"
                record.error = PostError(Failure.UNREADABLE_BATCH, f"{where} cannot be read: {cause}")
                yield record

    def _contains_abort_marker(self, batch: Any) -> bool:
        """Compaction leaves an empty control batch once its transaction's records are gone (KAFKA-7467)."""
        marker = next(iter(batch), None)
        return marker is not None and bool(super()._contains_abort_marker(iter([marker])))


class _Connection(aiokafka.conn.AIOKafkaConnection):  # type: ignore[misc]
    """Writing just after a reset raises RuntimeError under uvloop, which ends aiokafka's task for good."""

    def send(self, *arguments: Any, **options: Any) -> Any:
        self._close_if_reset()
        return super().send(*arguments, **options)

    def _send_sasl_token(self, *arguments: Any, **options: Any) -> Any:
        self._close_if_reset()
        return super()._send_sasl_token(*arguments, **options)

    def close(self, *arguments: Any, **options: Any) -> Any:
        """TLS would wait for the broker's farewell, and its socket would leak if the loop ended first."""
        writer = self._writer
        open_tls = writer is not None and self._ssl_context is not None and not writer.is_closing()
        closed = super().close(*arguments, **options)
        if open_tls:
            writer.transport.abort()
        return closed

    def _close_if_reset(self) -> None:
        """aiokafka then raises its own error, and connects again."""
        if self._writer is not None and self._writer.is_closing():
            self.close(reason=aiokafka.conn.CloseReason.CONNECTION_BROKEN)


aiokafka.conn.AIOKafkaConnection = _Connection
aiokafka.consumer.fetcher.PartitionRecords = _PartitionRecords
# Otherwise a broker that creates topics on demand brings a deleted one back, with one partition.
aiokafka.client.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)
