"""Send posts and read verdicts from Python.

with Client(kafka="127.0.0.1:9092") as client:
    client.send([{"id": "p1", "text": "Sharks swim on the motorway"}])
    for flagged in client.flagged():
        print(flagged.score, flagged.post.text)
"""

import asyncio
import json
import logging
import uuid
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from typing import Any, Self, TypedDict, Unpack

from aiokafka import ConsumerRecord
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from veristream.errors import InputError, ServiceError, SettingsError
from veristream.events import Author, DeadLetter, Feedback, FlaggedPost, Label, Post, Verdict
from veristream.pipeline.tasks import BackgroundLoop
from veristream.settings import Settings
from veristream.sources.parser import Parser
from veristream.stream.kafka.producer import Producer, SendQueue
from veristream.stream.kafka.reader import Start, TopicReader, Until
from veristream.stream.kafka.records import RUN, RUN_BYTES, Record, encode, run_of
from veristream.stream.kafka.topics import message_limit, require_topics

Event = BaseModel | Mapping[str, Any]
PostLike = Post | Mapping[str, Any]
OnError = Callable[[InputError], None] | None
UNCONFIRMED_BYTES = 2**21  # a sender waits for the brokers after this much

log = logging.getLogger(__name__)


class Range(TypedDict, total=False):
    """Which records a feed gives. By default: from the earliest, and for ever."""

    start: Start
    until: Until
    idle: float | None
    group: str | None


class Feed[T]:
    """Events for `async for`. Enter it with `async with` to fix its start before you send."""

    def __init__(
        self, reader: TopicReader, kind: Any, opened: set[Feed[Any]], run: bytes | None = None
    ) -> None:
        self._reader, self._kind, self._opened, self._run = reader, TypeAdapter[T](kind), opened, run

    async def __aenter__(self) -> Self:
        if self not in self._opened:
            await self._reader.__aenter__()
            self._opened.add(self)
        return self

    async def __aexit__(self, *_: object) -> None:
        if self in self._opened:
            self._opened.remove(self)
            await self._reader.__aexit__()

    async def __aiter__(self) -> AsyncGenerator[T]:
        async for events in self.batches():
            for event in events:
                yield event

    async def batches(self) -> AsyncGenerator[list[T]]:
        async with self:
            async for records in self._reader:
                yield [event for record in records if (event := self._event(record)) is not None]

    def _event(self, record: ConsumerRecord) -> T | None:
        if record.value is None or (self._run is not None and run_of(record) != self._run):
            return None
        try:
            return self._kind.validate_json(record.value)
        except ValidationError:
            log.warning("Skipped a foreign record at %s:%s:%s", record.topic, record.partition, record.offset)
            return None


class _Sending:
    """One call that sends: turns events into records, and says when to wait for the brokers."""

    def __init__(self, producer: Producer, record: Callable[[Any], Record], on_error: OnError) -> None:
        self.queue = SendQueue(producer)
        self.count = 0
        self._record, self._on_error, self._unconfirmed = record, on_error, 0

    def put(self, event: Event, add: Callable[[Record], object]) -> bool:
        try:
            record = self._record(event)
        except InputError as error:
            if self._on_error is None:
                raise
            self._on_error(error)
            return False
        add(record)
        self.count += 1
        full, self._unconfirmed = divmod(self._unconfirmed + len(record.value or b""), UNCONFIRMED_BYTES)
        return full > 0


class AsyncClient:
    """Takes Settings, or their keyword arguments. Each `send` returns a count, once all are confirmed."""

    def __init__(self, settings: Settings | None = None, **overrides: Any) -> None:
        self.settings = settings.replace(**overrides) if settings else Settings(**overrides)
        self._producer: Producer | None = None
        self._limits: dict[str, int] = {}
        self._feeds: set[Feed[Any]] = set()
        self._opening = asyncio.Lock()
        self._exits = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.gather(*[feed.__aexit__() for feed in self._feeds])
        self._producer = None
        await self._exits.aclose()

    async def send(
        self,
        posts: Iterable[PostLike] | AsyncIterable[PostLike],
        *,
        run: str | None = None,
        on_error: OnError = None,
    ) -> int:
        """Send posts. `run` marks a replay, which is answered on `answers(run)` alone.

        A post over `message_limit()` raises InputError, or is handed to `on_error` and skipped.
        """
        return await self._send(await self._begin("posts", "id", run, on_error), posts)

    async def message_limit(self) -> int:
        """Return the most bytes that a post may have, as JSON."""
        topic = self._topic("posts")
        await self._open(topic)
        return self._limits[topic]

    async def send_profiles(self, authors: Iterable[Author | Mapping[str, Any]]) -> int:
        return await self._send(await self._begin("authors", "id"), authors)

    async def send_feedback(self, feedback: Iterable[Feedback | Mapping[str, Any]]) -> int:
        return await self._send(await self._begin("feedback", "post_id"), feedback)

    async def feedback(self, verdict: Verdict, label: Label | None) -> Feedback:
        """Label the post that a verdict is about. None withdraws an earlier label."""
        now, source = datetime.now(UTC), verdict.source
        feedback = Feedback(id=uuid.uuid4().hex, at=now, post_id=verdict.post_id, label=label, source=source)
        await self.send_feedback([feedback])
        return feedback

    def verdicts(self, **where: Unpack[Range]) -> Feed[Verdict]:
        return Feed(self._reader("verdicts", where), Verdict, self._feeds)

    def flagged(self, **where: Unpack[Range]) -> Feed[FlaggedPost]:
        return Feed(self._reader("flagged", where), FlaggedPost, self._feeds)

    def review(self, **where: Unpack[Range]) -> Feed[FlaggedPost]:
        return Feed(self._reader("review", where), FlaggedPost, self._feeds)

    def dead_letters(self, **where: Unpack[Range]) -> Feed[DeadLetter]:
        return Feed(self._reader("dead_letters", where), DeadLetter, self._feeds)

    def answers(self, run: str, **where: Unpack[Range]) -> Feed[Verdict | DeadLetter]:
        """The answers to the posts sent with `run`. Unlike the other feeds, it starts at `latest`."""
        reader = self._reader("replay", {"start": "latest", **where})
        return Feed(reader, Verdict | DeadLetter, self._feeds, run.encode()[:RUN_BYTES])

    def _topic(self, role: str) -> str:
        topic: str | None = getattr(self.settings.topics, role)
        if topic is None:
            raise SettingsError(f"The {role} topic is switched off")
        return topic

    def _reader(self, role: str, where: Range) -> TopicReader:
        return TopicReader(self.settings, self._topic(role), **where)

    async def _open(self, topic: str) -> Producer:
        async with self._opening:
            if topic not in self._limits:
                await require_topics(self.settings, topic)
                self._limits[topic] = await message_limit(self.settings, topic)
            if self._producer is None:
                self._producer = await self._exits.enter_async_context(Producer(self.settings))
            return self._producer

    async def _begin(self, role: str, key: str, run: str | None = None, on_error: OnError = None) -> _Sending:
        topic = self._topic(role)
        headers = [] if run is None else [(RUN, run.encode()[:RUN_BYTES])]

        parser = Parser.of(self.settings)

        def as_ours(event: Event) -> Event:
            """A platform's event is keyed by its post, so that a deletion comes after it."""
            if role == "posts" and parser.platform and isinstance(event, Mapping):
                with suppress(InputError):
                    return next(iter(parser.split(dict(event))), event)
            return event

        def record(event: Event) -> Record:
            name, value, limit = _key(as_ours(event), key), _to_json(event), self._limits[topic]
            if len(value) > limit:
                shown = (name or b"").decode(errors="replace")[:80]
                raise InputError(f"{key} {shown} has {len(value)} bytes, and topic {topic} takes {limit}")
            return Record(topic, name, value, headers)

        return _Sending(await self._open(topic), record, on_error)

    async def _send(self, sending: _Sending, events: Iterable[Event] | AsyncIterable[Event]) -> int:
        async def put(event: Event) -> None:
            await (self._confirm(sending) if sending.put(event, sending.queue.add) else asyncio.sleep(0))

        try:
            if isinstance(events, AsyncIterable):
                async for event in events:
                    await put(event)
            else:
                for event in _each(events):
                    await put(event)
        finally:
            await self._confirm(sending)
        return sending.count

    async def _confirm(self, sending: _Sending) -> None:
        try:
            await sending.queue.confirm()
        except ServiceError:
            self._producer = None  # the next call gets a fresh producer
            await self._exits.aclose()
            raise


class Client:
    """AsyncClient for code without an event loop. A feed is an iterator, whose start is fixed at the call."""

    def __init__(self, settings: Settings | None = None, **overrides: Any) -> None:
        self._client = AsyncClient(settings, **overrides)
        self.settings = self._client.settings
        self._background = BackgroundLoop()
        self._wait = self._background.wait

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._background.close(self._client.close())

    def send(
        self,
        posts: Iterable[PostLike],
        *,
        run: str | None = None,
        on_error: OnError = None,
    ) -> int:
        return self._send(self._wait(self._client._begin("posts", "id", run, on_error)), posts)

    def message_limit(self) -> int:
        return self._wait(self._client.message_limit())

    def send_profiles(self, authors: Iterable[Author | Mapping[str, Any]]) -> int:
        return self._send(self._wait(self._client._begin("authors", "id")), authors)

    def send_feedback(self, feedback: Iterable[Feedback | Mapping[str, Any]]) -> int:
        return self._send(self._wait(self._client._begin("feedback", "post_id")), feedback)

    def feedback(self, verdict: Verdict, label: Label | None) -> Feedback:
        return self._wait(self._client.feedback(verdict, label))

    def verdicts(self, **where: Unpack[Range]) -> Iterator[Verdict]:
        return self._iterate(self._client.verdicts(**where))

    def flagged(self, **where: Unpack[Range]) -> Iterator[FlaggedPost]:
        return self._iterate(self._client.flagged(**where))

    def review(self, **where: Unpack[Range]) -> Iterator[FlaggedPost]:
        return self._iterate(self._client.review(**where))

    def dead_letters(self, **where: Unpack[Range]) -> Iterator[DeadLetter]:
        return self._iterate(self._client.dead_letters(**where))

    def answers(self, run: str, **where: Unpack[Range]) -> Iterator[Verdict | DeadLetter]:
        return self._iterate(self._client.answers(run, **where))

    def _send(self, sending: _Sending, events: Iterable[Event]) -> int:
        """Iterate on the caller's thread, where a slow source does not hold up what it already gave."""
        try:
            for event in _each(events):
                if sending.put(
                    event, lambda r: self._background.loop.call_soon_threadsafe(sending.queue.add, r)
                ):
                    self._wait(self._client._confirm(sending))
        finally:
            self._wait(self._client._confirm(sending))
        return sending.count

    def _iterate[T](self, feed: Feed[T]) -> Iterator[T]:
        self._wait(feed.__aenter__())
        batches = feed.batches()

        async def step() -> list[T] | None:
            return await anext(batches, None)

        def events() -> Iterator[T]:
            while (batch := self._wait(step())) is not None:
                yield from batch

        return events()


def _each(events: Iterable[Event]) -> Iterable[Event]:
    """One event in place of a list is an easy slip, and iterating it would send its field names."""
    return [events] if isinstance(events, Mapping | BaseModel) else events


def _to_json(event: Event) -> bytes:
    """A mapping goes as it is, however wrong: the worker answers it with a dead letter."""
    if isinstance(event, BaseModel):
        return encode(event, exclude_none=isinstance(event, Post | Author))  # a null label means something
    text = json.dumps(dict(event), ensure_ascii=False, default=to_jsonable_python)
    return text.encode(errors="backslashreplace")  # a lone surrogate becomes its JSON escape


def _key(event: Event, name: str) -> bytes | None:
    key = event.get(name) if isinstance(event, Mapping) else getattr(event, name)
    return None if key is None else str(key).encode(errors="replace")[:4096]
