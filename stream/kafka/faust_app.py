"""Faust, for the group, the fetching and the agent. Every private call into Faust is here.

Four things differ from a stock app:

- An event is one partition's share of a fetch. Faust spends two tasks on each event, far more than a
  text post costs us.
- Faust's acks are off and its buffers are never cleared: both can commit past unfinished work. Each
  fetch carries its partition's ledger instead, by which we know that it is stale.
- A full buffer blocks the fetcher. Faust would pause the partition and sleep for a second.
- The consumer is ours, since Faust's reads aborted transactions and hides offsets that are out of range.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

import faust
from aiokafka import AIOKafkaConsumer, ConsumerRecord, OffsetAndMetadata, TopicPartition
from aiokafka.errors import (
    CommitFailedError,
    IllegalStateError,
    NoOffsetForPartitionError,
    OffsetOutOfRangeError,
)
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, Message
from mode.threads import WorkerThread

from veristream.errors import ServiceError
from veristream.settings.parts import TopicSettings
from veristream.stream.kafka.connections import kafka_errors
from veristream.stream.kafka.ledger import Ledger
from veristream.stream.kafka.reader import new_consumer

DAY_MS = 86_400_000
FAUST_LOG = logging.getLogger("faust")  # a subclass would log as one of our modules


class Fetch(NamedTuple):
    """The next messages of a partition."""

    ledger: Ledger
    messages: list[ConsumerRecord]
    start: int  # the last fetch's position
    position: int  # where the next fetch starts: past transaction markers and aborted posts
    out_of_range: bool = False


class Member(Protocol):
    """What the worker does on the main loop when Faust calls."""

    async def assigned(self, partitions: list[int]) -> None: ...
    async def revoked(self) -> None: ...
    async def feed(self, fetch: Fetch) -> None: ...


class _DaemonThread(WorkerThread):
    """A consumer that waits for a lost broker must not keep the process alive."""

    def start(self) -> None:
        self.daemon = True
        super().start()


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    """Heartbeats and fetches run here, so they go on while the main loop is busy."""

    Worker = _DaemonThread
    logger = FAUST_LOG
    app: PostsApp

    def __post_init__(self) -> None:
        super().__post_init__()
        self.followed: dict[TopicPartition, tuple[Ledger, int]] = {}  # with the position last reported

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        return new_consumer(
            self.app.settings,
            group_id=self.app.settings.group_id,
            auto_offset_reset="none",
            rebalance_timeout_ms=60_000,
            max_poll_interval_ms=DAY_MS,  # a slow model polls rarely; the worker watches progress itself
        )

    async def poll(self) -> list[Fetch]:
        consumer = self._ensure_consumer()
        try:
            fetched = await consumer.getmany(timeout_ms=500)
        except NoOffsetForPartitionError:
            return []  # `follow` is about to seek
        except OffsetOutOfRangeError as error:
            lost = {tp: offset for tp, offset in error.args[0].items() if tp in self.followed}
            consumer.pause(*lost.keys() & consumer.assignment())
            return [Fetch(self.followed.pop(tp)[0], [], offset, offset, True) for tp, offset in lost.items()]
        fetches = []
        for tp in self.followed.keys() & consumer.assignment():
            ledger, reported = self.followed[tp]
            messages = fetched.get(tp, [])
            position = messages[-1].offset + 1 if messages else reported
            state = consumer._subscription.subscription.assignment.state_value(tp)
            if state.has_valid_position and tp not in consumer._fetcher._records:  # no error is waiting
                position = state.position
            if ledger.revoked:
                consumer.pause(tp)
            elif position > reported:
                self.followed[tp] = ledger, position
                fetches.append(Fetch(ledger, messages, reported, position))
        return fetches


class _Consumer(driver.Consumer):
    logger = FAUST_LOG
    app: PostsApp
    _thread: _ConsumerThread

    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, Message]]:
        with kafka_errors(f"Cannot read topic {self.app.topic_name} in group {self.app.settings.group_id}"):
            fetches = await self.app.in_thread(self._thread.poll())
        for fetch in fetches:
            tp = TP(self.app.topic_name, fetch.ledger.partition)
            # One offset and one generation for all, or Faust would drop what it takes for stale.
            yield tp, Message(*tp, 0, 0.0, 0, None, None, fetch, None, 0, 0, tp, generation_id=0)  # type: ignore[arg-type]

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        await self.app.guard(self.app.member.revoked())

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        await self.app.topics.on_partitions_assigned(assigned)
        await self.app.guard(self.app.member.assigned(sorted(tp.partition for tp in assigned)))
        self.app.on_rebalance_end()

    def on_buffer_full(self, tp: TP) -> None:
        pass

    async def verify_all_partitions_active(self) -> None:
        """Faust's check follows acks, and crashes on a partition without a position."""


class _Transport(driver.Transport):
    Consumer = _Consumer


class _Boot(faust.App.BootStrategy):  # type: ignore[misc, valid-type]
    def server(self) -> Iterable[Any]:
        """No producer, web server, leader topic or tables."""
        return [self.app.consumer, self.app.agents, self.app.topics, self.app._fetcher]


class PostsApp(faust.App):
    """The input topic's one agent, and the group's offsets."""

    BootStrategy = _Boot
    logger = FAUST_LOG
    consumer: _Consumer

    def __init__(self, settings: TopicSettings, member: Member) -> None:
        self.settings, self.member, self.topic_name = settings, member, settings.topics.posts
        self._failure = asyncio.get_running_loop().create_future()
        super().__init__(
            "veristream",
            broker="kafka://unused",
            stream_buffer_maxsize=2,
            stream_wait_empty=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        posts = self.topic(self.topic_name, key_serializer="raw", value_serializer="raw", acks=False)

        @self.agent(posts, name="classify")
        async def classify(fetches: faust.StreamT[Fetch]) -> None:
            async for fetch in fetches:
                await self.guard(member.feed(fetch))

    async def run(self) -> None:
        """Join the group and feed the member, until something fails."""
        # The subscription waits for the tables, which we never start.
        self.tables._tables_registered.set()  # type: ignore[attr-defined]
        self.flow_control.resume()
        with kafka_errors(f"Cannot join group {self.settings.group_id}"):
            await self.start()
        while not (self._failure.done() or self.crash_reason):
            await asyncio.wait([self._failure], timeout=0.5)
        raise self._failure.result() if self._failure.done() else self.crash_reason or ServiceError()

    async def guard(self, work: Coroutine[Any, Any, None]) -> None:
        """Faust would restart an agent that raises and go on with the next event, skipping posts."""
        if self._failure.done():
            work.close()
            return
        try:
            await work
        except Exception as error:
            if not self._failure.done():
                self._failure.set_result(error)

    async def in_thread[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Faust's own queue to the consumer's thread has two places, and cannot cancel."""
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(work, self.consumer._thread.thread_loop)
        )

    async def follow(self, ledger: Ledger) -> None:
        """Fetch a partition from its ledger's position."""

        async def seek(position: int) -> None:
            tp = self._tp(ledger.partition)
            self._kafka.seek(tp, position)
            self._kafka.resume(tp)
            self.consumer._thread.followed[tp] = ledger, position

        await self.in_thread(seek(ledger.position))

    async def committed(self, partitions: Iterable[int]) -> dict[int, OffsetAndMetadata]:
        ask = self._kafka.commits([self._tp(number) for number in partitions])
        return {tp.partition: found for tp, found in (await self.in_thread(ask)).items()}

    async def commit_offsets(self, offsets: Mapping[int, OffsetAndMetadata]) -> bool:
        """Return False if the group has moved on. Faust's own commit would crash the app."""
        try:
            await self.in_thread(self._kafka.commit({self._tp(n): offset for n, offset in offsets.items()}))
        except CommitFailedError, IllegalStateError:
            return False
        return True

    async def beginning(self, partition: int) -> int:
        [offset] = (await self.in_thread(self._kafka.beginning_offsets([self._tp(partition)]))).values()
        return int(offset)

    async def ends(self, partitions: Iterable[int]) -> dict[int, int]:
        ends = await self.in_thread(self._kafka.end_offsets([self._tp(number) for number in partitions]))
        return {tp.partition: end for tp, end in ends.items()}

    @property
    def consumer_generation_id(self) -> int:
        return 0

    @consumer_generation_id.setter
    def consumer_generation_id(self, _: int) -> None:
        pass

    @property
    def _kafka(self) -> AIOKafkaConsumer:
        return self.consumer._thread._ensure_consumer()

    def _tp(self, partition: int) -> TopicPartition:
        return TopicPartition(self.topic_name, partition)

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """There are no tables to keep, and the working directory may be read-only."""

    async def on_started(self) -> None:
        """Faust would wait for tables to recover."""

    async def on_stop(self) -> None:
        """The member has drained and committed by now."""
