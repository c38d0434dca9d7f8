"""From a live stream to the input topic, at least once.

1. Each event about a post is queued as it came, keyed by the post's id.
2. The queue is written, and the brokers confirm it.
3. Only then is the stream's cursor saved.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing, suppress
from datetime import UTC, datetime
from typing import NamedTuple

import aiohttp
import xxhash
from aiohttp.http_exceptions import HttpProcessingError
from cachetools import LRUCache
from yarl import URL

from veristream import limits
from veristream.errors import PostError, ServiceError
from veristream.pipeline.tasks import in_background
from veristream.settings import Settings
from veristream.sources.parser import Parser
from veristream.sources.platforms.parts import string
from veristream.stream.ingest import streams
from veristream.stream.ingest.offsets import GroupOffsets
from veristream.stream.kafka.producer import Producer
from veristream.stream.kafka.records import Record
from veristream.stream.kafka.topics import message_limit

log = logging.getLogger(__name__)

QUEUED = 500
REWIND_MICROSECONDS = 5_000_000  # Jetstream's servers stamp one event with slightly different times
REPEATS = 20_000  # events remembered, to drop those that a rewind gives again
FIRST_PAUSE, LAST_PAUSE = 0.5, 60  # seconds before reconnecting
SAVE_SECONDS, REPORT_SECONDS = 1, 60


class _Event(NamedTuple):
    record: Record | None  # None if it only moves the cursor
    cursor: int | None


class Copier:
    """`settings.platform` names the stream. `sample` is the share of posts to keep, with their deletions."""

    def __init__(
        self, settings: Settings, url: str | None, *, sample: float = 1, max_lag: int | None = None
    ) -> None:
        self._url: URL = streams.address(settings.platform or "", url)
        self._settings, self._sample, self._max_lag = settings, sample, max_lag
        self._parser = Parser(None, settings)
        self._queue = asyncio.Queue[_Event](QUEUED)
        self._repeats = LRUCache[int, None](REPEATS)
        self._cursor: int | None = None
        self._most_bytes = limits.MESSAGE_BYTES
        self.counts = Counter[str](copied=0)

    def summary(self) -> str:
        return "Events: " + ", ".join(f"{count:,} {what}" for what, count in self.counts.items())

    async def run(self, *, resume: bool = True) -> None:
        """Copy until cancelled. Raises ServiceError if Kafka fails, or the stream refuses us."""
        settings = self._settings
        # Streams with different filters are at different places.
        filters = xxhash.xxh32_hexdigest(self._url.without_query_params("cursor").query_string.encode())
        async with AsyncExitStack() as exits:
            enter = exits.enter_async_context
            own = await enter(GroupOffsets(settings, f"{settings.group_id}-ingest-{filters}"))
            workers = await enter(GroupOffsets(settings, settings.group_id)) if self._max_lag else None
            self._most_bytes = await message_limit(settings, settings.topics.posts)
            if settings.platform == "bluesky" and resume and (cursor := await own.cursor()):
                self._cursor, at = cursor, datetime.fromtimestamp(cursor // 10**6, UTC)
                log.info("Resuming from %s. With --no-resume, the stream begins now", at)
            producer = await enter(Producer(settings))
            await enter(in_background(self._write(producer, own, workers)))
            await self._read(await enter(aiohttp.ClientSession(timeout=streams.TIMEOUT, trust_env=True)))

    async def _read(self, session: aiohttp.ClientSession) -> None:
        pause, host = FIRST_PAUSE, self._url.host
        while True:
            cause = "it closed the connection"
            try:
                async with aclosing(self._connect(session)) as events:
                    async for raw in events:
                        if (event := self._event(raw)).record:
                            pause = FIRST_PAUSE
                        await self._queue.put(event)
            except aiohttp.ClientResponseError as error:  # whose text has the URL, and so perhaps a token
                cause = f"status {error.status}"
                if error.status in (401, 403) or (error.status < 429 and not self.counts["copied"]):
                    needs_token = self._settings.platform == "mastodon" and error.status in (401, 403)
                    hint = "set VERISTREAM_MASTODON_TOKEN" if needs_token else "check the URL"
                    raise ServiceError(f"{host} gives no stream ({cause}): {hint}") from None
            except (aiohttp.ClientError, OSError, ValueError, HttpProcessingError) as error:
                cause = (
                    str(error) if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
                )
            log.warning("No stream from %s: %s. Trying again in %.1f s", host, cause, pause)
            await asyncio.sleep(pause)
            pause = min(2 * pause, LAST_PAUSE)

    def _connect(self, session: aiohttp.ClientSession) -> AsyncGenerator[bytes]:
        if self._settings.platform == "mastodon":
            return streams.mastodon(session, self._url, self._settings.mastodon_token)
        return streams.bluesky(
            session, self._url, self._cursor and max(1, self._cursor - REWIND_MICROSECONDS)
        )

    def _event(self, raw: bytes) -> _Event:
        """What cannot be read is copied too, so that a worker gives it a dead letter."""
        key, cursor, fate = None, None, "copied"
        with suppress(PostError):
            event = self._parser.decode(raw)
            if type(event.get("time_us")) is int:
                cursor = self._cursor = event["time_us"]
                if (mark := xxhash.xxh3_64_intdigest(raw)) in self._repeats:
                    return _Event(None, None)
                self._repeats[mark] = None
            if posts := self._parser.split(event):
                key = string(posts[0].get("id"))[: limits.ID_CHARS].encode(errors="replace") or None
            else:
                fate = "without a post"
        if key and xxhash.xxh32_intdigest(key) >= self._sample * 2**32:
            fate = "outside the sample"
        elif len(raw) > self._most_bytes:
            fate = "too large"
            log.warning(
                "Left out %r: it has %s bytes, and the topic takes %s", key, len(raw), self._most_bytes
            )
        self.counts[fate] += 1
        return _Event(Record(self._settings.topics.posts, key, raw) if fate == "copied" else None, cursor)

    async def _write(self, producer: Producer, own: GroupOffsets, workers: GroupOffsets | None) -> None:
        saved = reported = time.monotonic()
        unsaved = None
        while True:
            events = []
            with suppress(TimeoutError):
                async with asyncio.timeout(SAVE_SECONDS):
                    events.append(await self._queue.get())
            events += [self._queue.get_nowait() for _ in range(self._queue.qsize())]
            await producer.send(event.record for event in events if event.record)
            unsaved = next((event.cursor for event in reversed(events) if event.cursor), unsaved)
            if time.monotonic() > saved + SAVE_SECONDS:
                if unsaved:
                    await own.save(unsaved)
                if workers:
                    await self._wait_for(workers)
                saved, unsaved = time.monotonic(), None
            if saved > reported + REPORT_SECONDS:
                reported = saved
                log.info("%s", self.summary())

    async def _wait_for(self, workers: GroupOffsets) -> None:
        """Meanwhile the queue fills, and the stream is no longer read."""
        assert self._max_lag
        if (lag := await workers.lag()) > self._max_lag:
            log.warning("The workers are %s posts behind, so the stream waits. --sample takes fewer", lag)
            while await workers.lag() > self._max_lag / 2:
                await asyncio.sleep(1)
