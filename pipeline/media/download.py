"""Downloading from addresses that strangers chose.

Connections and memory are shared fairly between authors. Time spent waiting for either is our own doing,
and never counts against a URL.
"""

import asyncio
import string
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self
from urllib.parse import quote, urljoin, urlsplit

import aiohttp
from aiohttp.abc import AbstractResolver
from yarl import URL

from veristream.codes import Degraded
from veristream.errors import ImageError
from veristream.models.images import check_size
from veristream.pipeline.media.addresses import AllowedHosts, Refused
from veristream.pipeline.media.fair_share import FairShare, Lease
from veristream.pipeline.media.hosts import Host
from veristream.sources import values

MEMORY_BYTES = 128 * 2**20  # for files, from their first byte until they are decoded
PHOTO_BYTES = 6 * 2**20  # which any author may hold. More only while eight times as much stays free
OVERDRAFTS = 2  # files that may be held beyond that
CONNECTIONS = 512  # to the operator's hosts, and as many to strangers'
HEADER_BYTES = 2**16  # of one line
_REDIRECTS = frozenset({301, 302, 303, 307, 308})
_PASSING = frozenset({408, 425, 429, 500, 502, 503, 504})
_HEADERS = {"User-Agent": "veristream", "Accept": "image/*", "Accept-Encoding": "identity"}
_UNESCAPED = "".join(set(string.punctuation) - set('"<>'))


@dataclass(frozen=True, kw_only=True)
class FetchRules:
    """What may be fetched, and how much patience it gets."""

    hosts: Sequence[str] = ()  # the operator's own
    seconds: float = 10.0  # for one URL, with its redirects and retries
    redirects: int = 5
    per_host: int = 32  # connections to a stranger's host
    pauses: Sequence[float] = (0.2, 1.0)  # seconds before each retry
    retry_after_seconds: float = 30.0  # that a host may ask one URL to wait, in all


class _Retry(ImageError):
    """A failure that is worth another try."""


class _Fetch:
    """One URL's time."""

    def __init__(self, author: str, rules: FetchRules) -> None:
        self.author = author
        self.seconds = rules.seconds
        self.retry_after_seconds = rules.retry_after_seconds
        self.arriving = False  # whether any of the file has come
        self._deadline: asyncio.Timeout | None = None

    @asynccontextmanager
    async def timed(self) -> AsyncIterator[None]:
        now = asyncio.get_running_loop().time
        async with asyncio.timeout(self.seconds) as self._deadline:
            try:
                yield
            finally:
                self.seconds = (self._deadline.when() or 0) - now()

    @contextmanager
    def paused(self) -> Iterator[None]:
        assert self._deadline
        now = asyncio.get_running_loop().time
        left = (self._deadline.when() or 0) - now()
        self._deadline.reschedule(None)
        try:
            yield
        finally:
            self._deadline.reschedule(now() + left)


class Downloader:
    """Fetches http and https from public addresses and the operator's hosts. Errors never quote the URL.

    async with Downloader(FetchRules()) as downloader, downloader.get(url, author) as data:
        ...
    """

    def __init__(self, rules: FetchRules, resolver: AbstractResolver | None = None) -> None:
        self.memory = FairShare(MEMORY_BYTES, margin=8, floor=PHOTO_BYTES, exemptions=OVERDRAFTS)
        self._rules = rules
        self._allowed = AllowedHosts(rules.hosts)
        self._hosts: dict[tuple[str, int | None], Host] = {}
        self._connections = {own: FairShare(CONNECTIONS) for own in (True, False)}
        # Two pools, so that a stranger's URL can never reuse a connection that skipped the check.
        self._sessions = {
            True: _session(rules, resolver, None),
            False: _session(rules, resolver, self._allowed.checked_socket),
        }

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for session in self._sessions.values():
            await session.close()

    @asynccontextmanager
    async def get(self, url: str, author: str) -> AsyncIterator[bytes]:
        """Yield the bytes, which count against the memory until the block ends, or raise ImageError."""
        fetch, pauses = _Fetch(author, self._rules), list(self._rules.pauses)
        while True:
            with self.memory.lease(author) as lease:
                try:
                    data = await self._follow(url, fetch, lease)
                except _Retry as error:
                    if not pauses or fetch.seconds <= pauses[0]:
                        # A file that drips reaches readers in the end, so it must not pass as missing.
                        slow = fetch.arriving and error.code is Degraded.IMAGE_TIMEOUT
                        raise ImageError(
                            Degraded.IMAGE_TIME_OVER_LIMIT if slow else error.code, str(error)
                        ) from None
                else:
                    yield data
                    return
            fetch.seconds -= pauses[0]
            await asyncio.sleep(pauses.pop(0))

    async def _follow(self, url: str, fetch: _Fetch, lease: Lease) -> bytes:
        """Follow redirects ourselves, so that every hop meets the rules."""
        try:
            for _ in range(self._rules.redirects + 1):
                if isinstance(answer := await self._request(_as_written(url), fetch, lease), bytes):
                    return answer
                url = urljoin(url, answer)
        except aiohttp.ClientSSLError:  # before ValueError, which a bad certificate also is
            raise ImageError(Degraded.IMAGE_FETCH_FAILED, "the host's TLS or certificate is bad") from None
        except ValueError:
            raise ImageError(Degraded.IMAGE_URL_REFUSED, "not a valid URL") from None
        except TimeoutError:
            raise _Retry(Degraded.IMAGE_TIMEOUT, "not fetched in time") from None
        except ImageError:
            raise
        except Exception as error:  # whatever a stranger's server provokes, the post must still be scored
            if isinstance(getattr(error, "os_error", None), Refused):
                raise ImageError(
                    Degraded.IMAGE_URL_REFUSED, "not a public address or an allowed host"
                ) from None
            detail = f"the host gave no whole answer ({type(error).__name__})"
            raise _Retry(Degraded.IMAGE_FETCH_FAILED, detail) from None
        raise ImageError(Degraded.IMAGE_FETCH_FAILED, f"more than {self._rules.redirects} redirects")

    async def _request(self, url: URL, fetch: _Fetch, lease: Lease) -> bytes | str:
        """Return the file, or where the host redirects to."""
        async with self._connection(url, fetch.author) as session:
            while True:
                async with fetch.timed(), session.get(url, allow_redirects=False) as response:
                    if response.status in _REDIRECTS and "Location" in response.headers:
                        return response.headers["Location"]
                    if not 0 < (wait := _retry_after(response)) <= fetch.retry_after_seconds:
                        return await self._body(response, fetch, lease)
                fetch.retry_after_seconds -= wait
                await asyncio.sleep(wait)  # with the connection's place kept, so that the host gets its rest

    @asynccontextmanager
    async def _connection(self, url: URL, author: str) -> AsyncIterator[aiohttp.ClientSession]:
        name = (url.raw_host or "").rstrip("."), url.port
        own = self._allowed.is_own(*name)
        if (host := self._hosts.get(name)) is None:
            host = self._hosts[name] = Host(CONNECTIONS if own else self._rules.per_host)
        host.users += 1
        try:
            async with AsyncExitStack() as held:
                await held.enter_async_context(host.connection(author))
                await self._connections[own].grow(held.enter_context(self._connections[own].lease(author)), 1)
                try:
                    yield self._sessions[own]
                except TimeoutError:
                    host.timed_out(author)
                    raise
                except ImageError:  # a 404 is an answer too
                    host.answered(author)
                    raise
                host.answered(author)
        finally:
            host.users -= 1
            if not host.users:
                del self._hosts[name]

    async def _body(self, response: aiohttp.ClientResponse, fetch: _Fetch, lease: Lease) -> bytes:
        if (status := response.status) != 200:
            code = Degraded.IMAGE_NOT_FOUND if status in (404, 410) else Degraded.IMAGE_FETCH_FAILED
            raise (_Retry if status in _PASSING else ImageError)(code, f"HTTP {status}")

        async def make_room(size: int) -> None:
            check_size(size)
            if size > lease.amount and not self.memory.try_grow(lease, size - lease.amount):
                with fetch.paused():
                    await self.memory.grow(lease, size - lease.amount)

        await make_room(response.content_length or 0)
        chunks, size = [], 0
        async for chunk in response.content.iter_any():
            fetch.arriving = True
            await make_room(size := size + len(chunk))
            chunks.append(chunk)
        return b"".join(chunks)


def _as_written(url: str) -> URL:
    """Keep the path and the query as they are, as a browser does: a signature may cover their escapes."""
    parsed, parts = URL(url), urlsplit(url)
    if parsed.scheme not in ("http", "https") or not parsed.raw_host:
        raise ImageError(Degraded.IMAGE_URL_REFUSED, "not an http or https URL")
    path, query = (quote(part, _UNESCAPED, errors="surrogateescape") for part in (parts.path, parts.query))
    if "/." in path:
        path = urljoin("/", f".{path}")
    return URL.build(
        scheme=parsed.scheme, authority=parsed.raw_authority, path=path, query_string=query, encoded=True
    )


def _retry_after(response: aiohttp.ClientResponse) -> float:
    """The seconds that a busy host asks us to wait, at least one, or 0 if it names none."""
    asked = response.headers.get("Retry-After", "").strip()
    if response.status not in (429, 503) or not asked:
        return 0
    try:
        return max(
            1, float(asked) if asked.isdecimal() else (values.time(asked) - datetime.now(UTC)).total_seconds()
        )
    except ValueError:
        return 0


def _session(
    rules: FetchRules, resolver: AbstractResolver | None, sockets: aiohttp.SocketFactoryType | None
) -> aiohttp.ClientSession:
    half = rules.seconds / 2  # leaves time for a second try
    return aiohttp.ClientSession(
        # With aiodns installed, a slow name server ties up no thread.
        connector=aiohttp.TCPConnector(limit=0, resolver=resolver, socket_factory=sockets),
        headers=_HEADERS,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=half, sock_read=half),
        max_field_size=HEADER_BYTES,
        read_bufsize=2**16,  # what each connection buffers is outside the memory's count
    )
