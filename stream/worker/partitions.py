"""A worker's partitions: where they start, what is committed, and how they are handed over.

The order that loses nothing:

1. A message enters its partition's ledger before anything is done with it.
2. Its verdict and flagged record, or its dead letter, are sent.
3. When the brokers have confirmed them all, it leaves the ledger.
4. Twice a second, each partition's first unfinished offset is committed.
5. At a rebalance or a stop, the posts up to the last answer are finished and committed first.
"""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import suppress

from aiokafka import ConsumerRecord, OffsetAndMetadata, TopicPartition
from aiokafka.errors import KafkaError

from veristream.codes import Failure
from veristream.errors import PostError, ServiceError, UnreachableError
from veristream.events import Source
from veristream.settings.parts import TopicSettings
from veristream.stream.kafka.connections import kafka_errors
from veristream.stream.kafka.faust_app import Fetch, PostsApp
from veristream.stream.kafka.ledger import CommitMetadata, Ledger
from veristream.stream.kafka.reader import close_consumer, new_consumer, offsets_at
from veristream.stream.kafka.records import dead_letter_record
from veristream.stream.kafka.topics import require_topics
from veristream.stream.worker.delivery import Delivery

log = logging.getLogger(__name__)

COMMIT_INTERVAL = 0.5
COMMIT_TIMEOUT = 4
LAG_INTERVAL = 2
DRAIN_TIMEOUT = 15  # leaves time to commit and leave the group within 30 seconds
PROBATION = 30  # seconds of work after which a death is forgotten
DEATHS = 2  # in a row, before posts go one at a time; and again, before one is given up


async def first_offsets(settings: TopicSettings, count: int) -> dict[int, int]:
    """Return where a new group starts, or nothing if the group has offsets. Also proves the group's ACL."""
    partitions = [TopicPartition(settings.topics.posts, number) for number in range(count)]
    consumer = new_consumer(settings, group_id=settings.group_id)
    try:
        with kafka_errors(f"Cannot read the offsets of group {settings.group_id}"):
            async with asyncio.timeout(20):
                await consumer.start()
                for partition in partitions:
                    if await consumer.committed(partition) is not None:
                        return {}
                offsets = await offsets_at(consumer, partitions, settings.first)
                return {partition.partition: offset for partition, offset in offsets.items()}
    finally:
        await close_consumer(consumer)


class Partitions:
    """Stands between Faust and the pipeline."""

    def __init__(self, settings: TopicSettings, delivery: Delivery, first: dict[int, int]) -> None:
        self.app = PostsApp(settings, self)
        self.joined = False
        self._settings, self._delivery, self._first = settings, delivery, first
        self._metrics = delivery.metrics
        self._ledgers: dict[int, Ledger] = {}
        self._committed: dict[int, OffsetAndMetadata] = {}  # by us, at any time
        self._probation: dict[int, float] = {}
        self._lock = asyncio.Lock()
        self._stopping = False
        self._heard = self._unblocked = time.monotonic()

    @property
    def silence(self) -> float:
        """Seconds since the group's coordinator last answered."""
        return time.monotonic() - self._heard

    @property
    def stalled(self) -> float:
        """Seconds for which work has waited with nothing finished, or Kafka has not answered."""
        return max(self.silence, time.monotonic() - max(self._unblocked, self._delivery.progressed))

    async def assigned(self, partitions: list[int]) -> None:
        if self._stopping:
            return
        if not partitions:  # there are more workers than partitions, or the topic is gone
            await self._require_input()
        async with self._lock:
            with kafka_errors(f"Cannot take over partitions in group {self._settings.group_id}"):
                committed = await self.app.committed(partitions)
                for partition in partitions:
                    await self._take(partition, committed.get(partition))
                await self._write(self._ledgers.values())  # a death from here on is noticed
        if new := {n: self._first.get(n, "earliest") for n in partitions if n not in committed}:
            log.warning("The group or the topic is new, as there are no offsets. Partitions start at %s", new)
        self._first = {}
        self.joined = not self._stopping
        self._heard = self._unblocked = time.monotonic()
        log.info("Reading partitions %s of %s", partitions, self._settings.topics.posts)

    async def revoked(self) -> None:
        self.joined = False
        await self._release(DRAIN_TIMEOUT)

    async def stop(self, *, drain: bool) -> None:
        self._stopping, self.joined = True, False
        await self._release(DRAIN_TIMEOUT if drain else 0)

    async def feed(self, fetch: Fetch) -> None:
        """Hand messages to the pipeline: freely, unless the partition's last holders died.

        After one death, the range in progress is committed first. After a second, that range goes one
        post at a time, each named in a commit. A post that two more workers die of is a dead letter.
        """
        ledger, messages, metadata = fetch.ledger, fetch.messages, fetch.ledger.metadata
        if self._stopping or ledger.revoked:
            return
        if fetch.out_of_range:
            async with self._lock:
                return await self._restart(ledger, fetch.position)
        if fetch.start != ledger.position:  # going on would commit past posts that we never saw
            raise ServiceError(f"A fetch at {ledger.partition}:{ledger.position} went missing inside Faust")
        if metadata.deaths >= DEATHS:
            suspects = [message for message in messages if message.offset <= metadata.through]
            for message in suspects:
                await self._feed_alone(ledger, message)
            messages = messages[len(suspects) :]
        if messages and not ledger.revoked:
            until = self._probation.setdefault(ledger.partition, time.monotonic() + PROBATION)
            metadata.deaths = min(metadata.deaths, 1) if time.monotonic() < until else 0
            metadata.through = max(metadata.through, messages[-1].offset)
            if metadata.deaths:
                await self.commit()
            await self._delivery.submit(messages, ledger)
        if not ledger.revoked:
            ledger.position = max(ledger.position, fetch.position)

    async def keep_committing(self) -> None:
        answered = True
        while True:
            await asyncio.sleep(COMMIT_INTERVAL)
            if self._ledgers:
                was, answered = answered, await self.commit()
                if answered != was:
                    log.warning("Kafka answers again" if answered else "Kafka does not answer; still trying")
            elif self.joined:
                self._heard = time.monotonic()
            for ledger in self._ledgers.values():
                self._metrics.lag.labels(ledger.partition).set(ledger.lag)
            if not any(ledger.lag for ledger in self._ledgers.values()):
                self._unblocked = time.monotonic()

    async def keep_measuring_lag(self) -> None:
        """A slow model fetches rarely, so fetches do not tell how far the partitions have grown."""
        while True:
            await asyncio.sleep(LAG_INTERVAL)
            if ledgers := dict(self._ledgers):
                with suppress(TimeoutError, KafkaError):
                    async with asyncio.timeout(COMMIT_TIMEOUT):
                        for partition, end in (await self.app.ends(ledgers)).items():
                            ledgers[partition].end = end

    async def commit(self) -> bool:
        """Commit what is finished, and return whether Kafka answered."""
        async with self._lock:
            ledgers = list(self._ledgers.values())
            with kafka_errors(f"Cannot commit in group {self._settings.group_id}"):
                try:
                    async with asyncio.timeout(COMMIT_TIMEOUT):
                        vanished = await self._write_unless_vanished(ledgers)
                except TimeoutError:
                    return False
            self._heard = time.monotonic()
            for ledger in vanished:
                await self._restart(ledger, None)
        return True

    async def _require_input(self) -> None:
        """Raise if the topic is gone. An outage is waited out, for as long as the stall check allows."""
        while True:
            with suppress(UnreachableError):
                await require_topics(self._settings, self._settings.topics.posts)
                return
            await asyncio.sleep(1)

    async def _take(self, partition: int, committed: OffsetAndMetadata | None) -> None:
        if committed is not None:
            metadata = CommitMetadata.inherit(committed.metadata, committed.offset)
            ledger = Ledger(partition, committed.offset, metadata)
            if metadata.deaths >= DEATHS and metadata.through >= committed.offset:
                log.warning("Workers keep dying on partition %s: its posts go one at a time", partition)
        else:
            first = self._first.get(partition)
            ledger = Ledger(partition, await self.app.beginning(partition) if first is None else first)
            ledger.metadata.held = True
            if partition in self._committed:
                await self._report_gap(partition, None, ledger.position)
        self._committed.pop(partition, None)
        self._probation.pop(partition, None)
        self._ledgers[partition] = ledger
        await self.app.follow(ledger)

    async def _release(self, timeout: float) -> None:
        ledgers = list(self._ledgers.values())
        if not ledgers:
            return
        if not await self._delivery.drain(ledgers, timeout) and timeout:
            log.warning("Some posts did not finish in time, and are left to the next worker")
        self._ledgers.clear()
        self._metrics.lag.clear()
        for ledger in ledgers:
            ledger.metadata.held = self._delivery.post_may_be_at_fault  # which counts as a death
        with kafka_errors(f"Cannot commit in group {self._settings.group_id}"), suppress(TimeoutError):
            async with asyncio.timeout(COMMIT_TIMEOUT), self._lock:
                await self._write_unless_vanished(ledgers)

    async def _write_unless_vanished(self, ledgers: list[Ledger]) -> list[Ledger]:
        """Kafka drops a deleted topic's offsets. That is the one sure sign, as a new topic may be longer."""
        present = await self.app.committed(ledger.partition for ledger in ledgers)
        gone = self._committed.keys() - present.keys()
        await self._write(ledger for ledger in ledgers if ledger.partition not in gone)
        return [ledger for ledger in ledgers if ledger.partition in gone]

    async def _write(self, ledgers: Iterable[Ledger]) -> None:
        offsets = {
            each.partition: OffsetAndMetadata(each.committable, each.metadata.model_dump_json())
            for each in ledgers
        }
        changed = dict(offsets.items() - self._committed.items())
        if changed and await self.app.commit_offsets(changed):
            self._committed |= changed

    async def _feed_alone(self, ledger: Ledger, message: ConsumerRecord) -> None:
        metadata = ledger.metadata
        await self._delivery.idle()
        if ledger.revoked:
            return
        if metadata.alone != message.offset:
            metadata.alone, metadata.deaths_alone = message.offset, 0
        if metadata.deaths_alone >= DEATHS:
            log.error("Giving up the post at %s:%s, which kills workers", message.partition, message.offset)
            error = PostError(
                Failure.KILLS_WORKER, f"{metadata.deaths_alone} workers died with only this in progress"
            )
            await self._delivery.submit([message], ledger, error)
        else:
            ledger.position = message.offset
            await self.commit()
            await self._delivery.submit([message], ledger)
        await self._delivery.idle()

    async def _restart(self, ledger: Ledger, missing: int | None) -> None:
        """Go on from the partition's beginning, since offset `missing` or the whole topic is gone."""
        partition = ledger.partition
        if ledger.revoked or self._ledgers.get(partition) is not ledger:
            return
        await self._require_input()
        with kafka_errors(f"Cannot find the beginning of partition {partition}"):
            beginning = await self.app.beginning(partition)
        await self._report_gap(partition, missing, beginning)
        if not ledger.revoked:
            self._committed.pop(partition, None)
            self._ledgers[partition] = Ledger(partition, beginning, CommitMetadata(held=True))
            await self.app.follow(self._ledgers[partition])

    async def _report_gap(self, partition: int, missing: int | None, beginning: int) -> None:
        topics = self._settings.topics
        if missing is not None and missing < beginning:
            cause, what = "expired", f"offsets {missing} to {beginning - 1} were deleted unread"
        else:
            cause, what = "recreated", "it was recreated or truncated, and is read again from its beginning"
        detail = f"Partition {partition} of {topics.posts}: {what}"
        log.error(detail)
        self._metrics.input_gaps.labels(cause).inc()
        source = Source(topic=topics.posts, partition=partition, offset=missing or 0)
        letter = dead_letter_record(topics.dead_letters, PostError(Failure(f"input_{cause}"), detail), source)
        await self._delivery.producer.send([letter])
