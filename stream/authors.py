"""Authors' profiles, cached in Redis from posts and from `author-profiles`."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from aiokafka import ConsumerRecord
from pydantic import ValidationError
from redis.crc import key_slot
from redis.exceptions import AuthenticationError, NoPermissionError

from veristream.errors import PostError, ServiceError
from veristream.events import Author
from veristream.parsing import parse_author
from veristream.settings import Settings
from veristream.stream.connections import REDIS_ERRORS, REDIS_TIMEOUT, RedisClient
from veristream.stream.outbox import Outbox
from veristream.stream.reader import Reader
from veristream.stream.records import dead_letter_record, encode

log = logging.getLogger(__name__)

UNAVAILABLE = "redis_unavailable"
CORRUPT = "author_cache_corrupt"

# A value is {"v": 1, "at": milliseconds, ...fields}. ARGV holds the TTL (0 to write nothing), then a new
# value or "" for each key. Of two profiles the newer wins, and the older only fills its gaps.
_MERGE = """
local ttl, answers = tonumber(ARGV[1]), {}
for i, key in ipairs(KEYS) do
  local stored, given = redis.pcall('GET', key), ARGV[i + 1]
  if type(stored) == 'table' then stored = 'not a string' end
  answers[i] = stored
  if given ~= '' then
    local parsed, older = pcall(cjson.decode, stored or '')
    local renewed = true
    if parsed and type(older) == 'table' and older.v == 1 and type(older.at) == 'number' then
      local newer = cjson.decode(given)
      renewed = newer.at >= older.at
      if not renewed then older, newer = newer, older end
      for name, value in pairs(newer) do older[name] = value end
      given = cjson.encode(older)
    end
    if ttl > 0 and renewed then redis.call('SET', key, given, 'EX', ttl)
    elseif ttl > 0 then redis.call('SET', key, given, 'KEEPTTL') end
    answers[i] = given
  end
end
return answers
"""


class Sighting(NamedTuple):
    """An author with an id, as a message showed them."""

    author: Author
    at: float  # epoch seconds

    @classmethod
    def of(cls, author: Author, posted: datetime | None, message: ConsumerRecord) -> "Sighting":
        """A time in the future would pin a profile for good, so it counts as now."""
        stated = author.observed_at or posted
        return cls(author, min(stated.timestamp() if stated else message.timestamp / 1000, time.time()))


class AuthorCache:
    """Without Redis it answers at once with what the message held, and tries again in the background."""

    def __init__(self, settings: Settings, redis: RedisClient | None) -> None:
        self._settings = settings
        self._redis = redis
        self._reconnecting: asyncio.Task[None] | None = None

    @property
    def up(self) -> bool:
        return self._redis is not None and self._reconnecting is None

    def key(self, author_id: str | None) -> str:
        return f"{self._settings.prefix}author:{author_id}"

    async def check(self) -> None:
        """Raise ServiceError unless Redis answers and runs our script."""
        try:
            await self._merge([Sighting(Author(id=""), 0)])
        except REDIS_ERRORS as error:
            raise self._failure(error) from error

    async def start(self) -> None:
        """A refused password is a mistake to mend now. An outage is not: the worker runs degraded."""
        try:
            await self.check()
        except ServiceError as error:
            if isinstance(error.__cause__, AuthenticationError | NoPermissionError):
                raise
            self._went_down(error)

    async def close(self) -> None:
        if self._reconnecting:
            self._reconnecting.cancel()
        if self._redis is not None:
            await self._redis.aclose()

    async def exchange(self, sightings: Sequence[Sighting]) -> list[tuple[Author, str | None]]:
        """Store the profiles and look up the ids, in one round trip. Return each with any `degraded` code."""
        if self._redis is None or not sightings:
            return [(author, None) for author, _ in sightings]
        if self.up:
            try:
                answers = await self._merge(sightings)
                return [_completed(s.author, answer) for s, answer in zip(sightings, answers, strict=True)]
            except REDIS_ERRORS as error:
                self._went_down(self._failure(error))
        return [(author, UNAVAILABLE) for author, _ in sightings]

    async def forget(self, author_id: str) -> None:
        try:
            if self._redis is not None:
                await self._redis.delete(self.key(author_id))
        except REDIS_ERRORS as error:
            raise self._failure(error) from error

    async def follow(self, outbox: Outbox) -> None:
        """Store what comes on `author-profiles`. While Redis is down, it waits there."""
        settings, topics = self._settings, self._settings.topics
        if self._redis is None or topics.authors is None:
            return
        async with Reader(settings, topics.authors, group=f"{settings.group_id}-authors") as reader:
            async for messages in reader:
                sightings, letters = [], []
                for message in messages:
                    if message.value is None:
                        continue
                    try:
                        sightings.append(Sighting.of(parse_author(message.value)[0], None, message))
                    except PostError as error:
                        letters.append(
                            dead_letter_record(topics.dead_letters, message, error.code, str(error))
                        )
                while any(code == UNAVAILABLE for _, code in await self.exchange(sightings)):
                    await asyncio.sleep(0.5)
                await outbox.send(letters)

    async def _merge(self, sightings: Sequence[Sighting]) -> list[bytes | None]:
        if self._redis is None:
            return []
        keys = [self.key(author.id) for author, _ in sightings]
        slots: dict[int, list[int]] = defaultdict(list)  # in a cluster, a script's keys must share a slot
        for index, key in enumerate(keys):
            slots[key_slot(key.encode()) if self._settings.redis_cluster else 0].append(index)
        ttl = 0 if self._settings.shadow else self._settings.author_ttl
        pipeline = self._redis.pipeline(transaction=False)
        for indexes in slots.values():
            values = [_stored(sightings[index]) for index in indexes]
            pipeline.execute_command("EVAL", _MERGE, len(indexes), *[keys[i] for i in indexes], ttl, *values)
        async with asyncio.timeout(2 * REDIS_TIMEOUT):
            replies = await pipeline.execute()
        answers: list[bytes | None] = [None] * len(keys)
        for indexes, reply in zip(slots.values(), replies, strict=True):
            for index, answer in zip(indexes, reply, strict=True):
                answers[index] = answer
        return answers

    def _failure(self, error: Exception) -> ServiceError:
        # A pipeline's error quotes its command, profiles and all, before the server's words.
        cause = str(error).rpartition("caused error: ")[2][:300].rstrip(".") or "no answer in time"
        return ServiceError(f"Cannot use Redis at {self._settings.redis_address}: {cause}")

    def _went_down(self, error: ServiceError) -> None:
        if self._reconnecting is None:
            self._reconnecting = asyncio.create_task(self._reconnect(error))

    async def _reconnect(self, error: ServiceError) -> None:
        await asyncio.sleep(1)  # so that a worker that fails to start says only why
        log.warning("%s. Verdicts on posts with an author are degraded until it is back", error)
        while True:
            try:
                await self.check()
                break
            except ServiceError:
                await asyncio.sleep(1)
        log.info("Redis is back")
        self._reconnecting = None


def _stored(sighting: Sighting) -> bytes:
    if not sighting.author.has_profile:
        return b""
    return b'{"v":1,"at":%d,' % (sighting.at * 1000) + encode(sighting.author, exclude_none=True)[1:]


def _completed(author: Author, answer: bytes | None) -> tuple[Author, str | None]:
    """A post is scored with its own fields. The cache gives those that it lacks."""
    if answer is None:
        return author, None
    try:
        cached = Author.model_validate_json(answer)
    except ValidationError:
        return author, CORRUPT
    cached.__dict__.update({name: value for name, value in author.__dict__.items() if value is not None})
    return cached, None
