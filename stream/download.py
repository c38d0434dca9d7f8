"""Downloading from addresses that strangers chose."""

import asyncio
import ipaddress
import socket
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

import aiohttp
from aiohttp.abc import AbstractResolver
from yarl import URL

from veristream.errors import ImageError
from veristream.models.images import check_size

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

LARGE_BYTES = 2**20
LARGE_AT_ONCE = 24  # bounds the memory of a burst of photos, and is more than one host can take
_REDIRECTS = frozenset({301, 302, 303, 307, 308})
_PASSING = frozenset({408, 425, 429, 500, 502, 503, 504})
_HEADERS = {"User-Agent": "veristream", "Accept": "image/*", "Accept-Encoding": "identity"}
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_UNICAST_V6 = ipaddress.ip_network("2000::/3")
# Older Pythons call parts of these public.
_SPECIAL = [ipaddress.ip_network(block) for block in ("192.0.0.0/24", "192.88.99.0/24", "2002::/16")]


@dataclass(frozen=True, kw_only=True)
class FetchRules:
    """What may be fetched, and how much patience it gets."""

    hosts: Sequence[str] = ()  # the operator's own: names, `*.suffix`, addresses or CIDR blocks
    seconds: float = 10.0  # for one URL, with its redirects and retries
    total_seconds: float = 60.0  # and with the time in our own queues
    stall_seconds: float = 3.0  # a host that answers nothing for this long gets no queue
    redirects: int = 5
    per_host: int = 8  # connections; the operator's hosts have no cap
    pauses: Sequence[float] = (0.2, 1.0)  # seconds before each retry


def is_public(address: Address) -> bool:
    """Whether this is an ordinary address of the internet, also when wrapped in IPv6."""
    if isinstance(address, ipaddress.IPv6Address):
        if address.ipv4_mapped or address in _NAT64:
            return is_public(ipaddress.IPv4Address(address.packed[-4:]))
        if address not in _UNICAST_V6:
            return False
    return address.is_global and not address.is_multicast and not any(address in block for block in _SPECIAL)


class _Refused(OSError):
    """An OSError, so that the connector goes on to a name's other addresses."""


class _Passing(ImageError):
    """A failure that is worth another try."""


class _Fetch:
    """One URL's deadline, which stands still in our own queues: a backlog is not the host's fault."""

    def __init__(self, deadline: asyncio.Timeout, large: asyncio.Semaphore, held: AsyncExitStack) -> None:
        self._deadline, self._large, self._held = deadline, large, held
        self._admitted = False
        self._now = asyncio.get_running_loop().time

    @property
    def seconds_left(self) -> float:
        return (self._deadline.when() or 0) - self._now()

    @contextmanager
    def queueing(self) -> Iterator[None]:
        left = self.seconds_left
        self._deadline.reschedule(None)
        try:
            yield
        finally:
            self._deadline.reschedule(self._now() + left)

    async def admit_large(self) -> None:
        if not self._admitted:
            with self.queueing():
                await self._held.enter_async_context(self._large)
            self._admitted = True


class _Host:
    """A stranger's connections. Its queue is only as long as it can serve, so it cannot fill a worker."""

    def __init__(self, rules: FetchRules) -> None:
        self.users = 0
        self._rules = rules
        self._slots = asyncio.Semaphore(rules.per_host)
        self._answered_at = time.monotonic()
        self._pace = 0.0  # the recent seconds for an answer

    @asynccontextmanager
    async def turn(self, fetch: _Fetch) -> AsyncIterator[None]:
        with fetch.queueing():
            await self._wait()
        left = fetch.seconds_left
        try:
            yield
        except ImageError:  # a 404 is an answer too
            self._answered(left - fetch.seconds_left)
            raise
        else:
            self._answered(left - fetch.seconds_left)
        finally:
            self._slots.release()

    def _answered(self, seconds: float) -> None:
        self._answered_at = time.monotonic()
        self._pace += (seconds - self._pace) / self._rules.per_host

    async def _wait(self) -> None:
        rules = self._rules
        while self._slots.locked():
            patience = self._answered_at + rules.stall_seconds - time.monotonic()
            if patience <= 0 or self.users * self._pace / rules.per_host > rules.total_seconds / 2:
                raise ImageError("image_timeout", "the host is too slow for so many images")
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await self._slots.acquire()
                return
        await self._slots.acquire()


class Downloader:
    """Fetches http and https from public addresses and the operator's hosts.

    async with Downloader(FetchRules()) as downloader, downloader.get(url) as data:
        ...
    """

    def __init__(self, rules: FetchRules, resolver: AbstractResolver | None = None) -> None:
        self._rules = rules
        self._resolver = resolver
        self._names: list[str] = []
        self._blocks: list[ipaddress.IPv4Network | ipaddress.IPv6Network] = []
        for host in rules.hosts:
            try:
                self._blocks.append(ipaddress.ip_network(host.strip(), strict=False))
            except ValueError:
                self._names.append(host.strip().lower())
        self._hosts: dict[str, _Host] = {}
        self._large = asyncio.Semaphore(LARGE_AT_ONCE)

    async def __aenter__(self) -> Self:
        # Two pools, so that a stranger's URL can never reuse a connection that skipped the check.
        self._own = self._session(None)
        self._strangers = self._session(self._checked_socket)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._own.close()
        await self._strangers.close()

    @asynccontextmanager
    async def get(self, url: str) -> AsyncIterator[bytes]:
        """Yield the bytes, or raise ImageError. A large body counts against the cap until the block ends."""
        rules = self._rules
        async with AsyncExitStack() as held:
            try:
                async with asyncio.timeout(rules.total_seconds), asyncio.timeout(rules.seconds) as deadline:
                    data = await self._retrying(url, _Fetch(deadline, self._large, held))
            except TimeoutError:
                raise ImageError("image_timeout", "not fetched in time") from None
            yield data

    async def _retrying(self, url: str, fetch: _Fetch) -> bytes:
        for pause in self._rules.pauses:
            with suppress(_Passing):
                return await self._following(url, fetch)
            await asyncio.sleep(pause)
        return await self._following(url, fetch)

    async def _following(self, url: str, fetch: _Fetch) -> bytes:
        """Follow redirects ourselves, so that every hop meets the rules. Errors never quote the URL."""
        try:
            target = URL(url)
            for _ in range(self._rules.redirects + 1):
                async with self._request(target, fetch) as response:
                    if response.status not in _REDIRECTS or "Location" not in response.headers:
                        return await _body(response, fetch)
                    target = target.join(URL(response.headers["Location"]))
        except ValueError:
            raise ImageError("image_url_refused", "not a valid URL") from None
        except aiohttp.ClientSSLError:
            raise ImageError("image_fetch_failed", "the host's TLS or certificate is bad") from None
        except ImageError:
            raise
        except Exception as error:  # whatever a stranger's server provokes, the post must still be scored
            if isinstance(getattr(error, "os_error", None), _Refused):
                raise ImageError("image_url_refused", "not a public address or an allowed host") from None
            code = "image_timeout" if isinstance(error, TimeoutError) else "image_fetch_failed"
            raise _Passing(code, f"the host gave no whole answer ({type(error).__name__})") from None
        raise ImageError("image_fetch_failed", f"more than {self._rules.redirects} redirects")

    @asynccontextmanager
    async def _request(self, url: URL, fetch: _Fetch) -> AsyncIterator[aiohttp.ClientResponse]:
        if url.scheme not in ("http", "https") or not url.raw_host:
            raise ImageError("image_url_refused", "not an http or https URL")
        host = url.raw_host.rstrip(".")
        own = self._is_own(host, url.port)
        session = self._own if own else self._strangers
        async with (
            nullcontext() if own else self._turn(f"{host}:{url.port}", fetch),
            session.get(url, allow_redirects=False) as response,
        ):
            yield response

    def _is_own(self, host: str, port: int | None) -> bool:
        if any(fnmatchcase(name, own) for own in self._names for name in (host, f"{host}:{port}")):
            return True
        try:
            return self._in_own_block(ipaddress.ip_address(host))
        except ValueError:
            return False

    def _in_own_block(self, address: Address) -> bool:
        return any(address in block for block in self._blocks)

    def _checked_socket(self, info: aiohttp.AddrInfoType) -> socket.socket:
        """Check the very address that is about to be connected to, whatever a name or a spelling hid."""
        family, kind, protocol, _, target = info
        try:
            address = ipaddress.ip_address(target[0])
        except ValueError:
            raise _Refused from None
        if not (is_public(address) or self._in_own_block(address)):
            raise _Refused
        return socket.socket(family, kind, protocol)

    @asynccontextmanager
    async def _turn(self, name: str, fetch: _Fetch) -> AsyncIterator[None]:
        host = self._hosts.setdefault(name, _Host(self._rules))
        host.users += 1
        try:
            async with host.turn(fetch):
                yield
        finally:
            host.users -= 1
            if not host.users:
                del self._hosts[name]

    def _session(self, sockets: aiohttp.SocketFactoryType | None) -> aiohttp.ClientSession:
        # With aiodns installed, a slow name server ties up no thread.
        connector = aiohttp.TCPConnector(limit=512, resolver=self._resolver, socket_factory=sockets)
        half = self._rules.seconds / 2  # leaves time for a second try
        return aiohttp.ClientSession(
            connector=connector,
            headers=_HEADERS,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=half, sock_read=half),
        )


async def _body(response: aiohttp.ClientResponse, fetch: _Fetch) -> bytes:
    if response.status != 200:
        code = "image_not_found" if response.status in (404, 410) else "image_fetch_failed"
        raise (_Passing if response.status in _PASSING else ImageError)(code, f"HTTP {response.status}")
    check_size(response.content_length or 0)
    chunks, size = [], 0
    async for chunk in response.content.iter_any():
        size += len(chunk)
        check_size(size)
        if size > LARGE_BYTES:
            await fetch.admit_large()
        chunks.append(chunk)
    return b"".join(chunks)
