"""Authors' profiles, cached in Redis from posts and from `author-profiles`."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple, Self

from pydantic import ValidationError
from redis.asyncio import Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.exceptions import (
    AuthenticationError,
    NoPermissionError,
    RedisClusterException,
    RedisError,
    ResponseError,
)

from veristream.codes import Degraded
from veristream.errors import ServiceError
from veristream.events import Author
from veristream.settings.parts import RedisSettings

log = logging.getLogger(__name__)

RedisClient = Redis | RedisCluster
REDIS_ERRORS = (RedisError, RedisClusterException, OSError)  # OSError covers TimeoutError
REDIS_TIMEOUT = 2.0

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


class DatedAuthor(NamedTuple):
    """An author with an id, as a message showed them."""

    author: Author
    at: float | None  # epoch seconds; None only looks the author up


class ProfileCache:
    """Without Redis it answers at once with what the message held, and tries again in the background."""

    def __init__(self, settings: RedisSettings) -> None:
        self._settings = settings
        self._redis = _connect(settings)
        self._reconnecting: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._reconnecting:
            self._reconnecting.cancel()
        if self._redis is not None:
            await self._redis.aclose()

    @staticmethod
    def dated(author: Author, posted: datetime | None, *, store: bool = True) -> DatedAuthor:
        """A time in the future would pin a profile for good, so it counts as now."""
        stated = author.observed_at or posted
        return DatedAuthor(author, min(stated.timestamp() if stated else 0, time.time()) if store else None)

    @property
    def up(self) -> bool:
        return self._redis is not None and self._reconnecting is None

    def key(self, author_id: str | None) -> str:
        return f"{self._settings.prefix}author:{author_id}"

    async def check(self) -> None:
        """Raise ServiceError unless Redis answers, takes writes and runs our script."""
        try:
            if self._redis is not None and not self._settings.shadow:
                # It changes nothing, as no author has this key, but a replica or a full Redis refuses it.
                await self._redis.set(self.key(""), b"", xx=True)
            await self._merge([DatedAuthor(Author(id=""), 0)])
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

    async def exchange(self, authors: Sequence[DatedAuthor]) -> list[tuple[Author, Degraded | None]]:
        """Store the profiles and look up the ids, in one round trip. Return each with any `degraded` code."""
        if self._redis is None or not authors:
            return [(author, None) for author, _ in authors]
        if self.up:
            try:
                answers = await self._merge(authors)
                return [_completed(s.author, answer) for s, answer in zip(authors, answers, strict=True)]
            except REDIS_ERRORS as error:
                self._went_down(self._failure(error))
        return [(author, Degraded.REDIS_UNAVAILABLE) for author, _ in authors]

    async def forget(self, *author_ids: str) -> None:
        """Delete the profiles, also from the append-only file if Redis has one and lets us rewrite it."""
        if self._redis is None:
            return
        try:
            for author_id in author_ids:
                await self._redis.delete(self.key(author_id))
            with suppress(ResponseError, RedisClusterException):
                if (await self._redis.info("persistence")).get("aof_enabled"):
                    await self._redis.execute_command("BGREWRITEAOF")
        except REDIS_ERRORS as error:
            raise self._failure(error) from error

    async def _merge(self, authors: Sequence[DatedAuthor]) -> list[bytes | None]:
        if self._redis is None:
            return []
        keys = [self.key(author.id) for author, _ in authors]
        slots: dict[int, list[int]] = defaultdict(list)  # in a cluster, a script's keys must share a slot
        for index, key in enumerate(keys):
            slots[key_slot(key.encode()) if self._settings.redis_cluster else 0].append(index)
        ttl = 0 if self._settings.shadow else self._settings.author_ttl
        pipeline = self._redis.pipeline(transaction=False)
        for indexes in slots.values():
            values = [_stored(authors[index]) for index in indexes]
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
                if isinstance(self._redis, Redis):  # after a failover, the same name leads to another node
                    with suppress(*REDIS_ERRORS):
                        await self._redis.connection_pool.disconnect()
                await self.check()
                break
            except ServiceError:
                await asyncio.sleep(1)
        log.info("Redis is back")
        self._reconnecting = None


def _connect(settings: RedisSettings) -> RedisClient | None:
    """Return a client that connects on first use, or None if Redis is off.

    It tries once more after a failure, which renews a stale connection, so writes must be idempotent.
    """
    if not settings.uses_redis:
        return None
    options: dict[str, Any] = {
        "socket_timeout": REDIS_TIMEOUT,
        "socket_connect_timeout": REDIS_TIMEOUT,
        "retry": Retry(NoBackoff(), 1),
        "protocol": 2,  # older servers and proxies lack RESP3
    }
    if settings.redis_password:
        options["password"] = settings.redis_password.get_secret_value()
    if settings.redis_ca:
        options["ssl_ca_certs"] = str(settings.redis_ca)
    kind = RedisCluster if settings.redis_cluster else Redis
    client: RedisClient = kind.from_url(settings.redis.get_secret_value(), **options)
    return client


def _stored(dated: DatedAuthor) -> bytes:
    if dated.at is None or not dated.author.has_profile:
        return b""
    fields = dated.author.__pydantic_serializer__.to_json(dated.author, exclude_none=True)
    return b'{"v":1,"at":%d,' % (dated.at * 1000) + fields[1:]


def _completed(author: Author, answer: bytes | None) -> tuple[Author, Degraded | None]:
    """A post is scored with its own fields. The cache gives those that it lacks."""
    if answer is None:
        return author, None
    try:
        cached = Author.model_validate_json(answer)
    except ValidationError:
        return author, Degraded.AUTHOR_CACHE_CORRUPT
    cached.__dict__.update({name: value for name, value in author.__dict__.items() if value is not None})
    return cached, None
