"""One connection to a platform's live stream, as its events' bytes."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

import aiohttp
import orjson
from pydantic import SecretStr
from yarl import URL

from veristream import limits
from veristream.errors import SettingsError
from veristream.sources.platforms.bluesky import COLLECTION
from veristream.sources.platforms.parts import inner, string

JETSTREAM = "wss://jetstream2.us-east.bsky.network/subscribe"
PING_SECONDS = 20
TIMEOUT = aiohttp.ClientTimeout(connect=20, sock_read=60)  # Mastodon sends a comment every 15 seconds


def address(platform: str, given: str | None) -> URL:
    """Raise SettingsError unless it is a URL that we can follow."""
    if platform not in ("bluesky", "mastodon"):
        raise SettingsError("The live streams are bluesky and mastodon")
    if not (given := given or (JETSTREAM if platform == "bluesky" else None)):
        raise SettingsError("Give the Mastodon server's URL, such as https://mastodon.example")
    try:
        url = URL(given if "://" in given else f"https://{given}")
        if url.host and url.scheme in ("ws", "wss", "http", "https"):
            return url
    except ValueError:
        pass
    raise SettingsError("The stream's URL must be ws, wss, http or https, and name a host")


def bluesky(session: aiohttp.ClientSession, url: URL, cursor: int | None) -> AsyncGenerator[bytes]:
    """`cursor` is in microseconds. Without one, the stream begins now."""
    if url.path == "/":
        url = url.with_path("/subscribe", keep_query=True)
    if "wantedCollections" not in url.query:
        url = url.update_query(wantedCollections=COLLECTION)
    return _websocket(session, url if cursor is None else url.update_query(cursor=cursor), {})


async def mastodon(
    session: aiohttp.ClientSession, url: URL, token: SecretStr | None
) -> AsyncGenerator[bytes]:
    """`url` is a server, for its public timeline, or one of its streams."""
    headers = {"Authorization": f"Bearer {token.get_secret_value()}"} if token else {}
    if url.path == "/" and url.scheme.startswith("http"):
        url = await _streaming_host(session, url)
    if url.path == "/":
        url = url.with_path("/api/v1/streaming", keep_query=True)
    if url.scheme.startswith("ws") and "stream" not in url.query:
        url = url.update_query(stream="public")
    transport = _websocket if url.scheme.startswith("ws") else _server_sent
    async with aclosing(transport(session, url, headers)) as events:
        async for event in events:
            yield event


async def _streaming_host(session: aiohttp.ClientSession, server: URL) -> URL:
    """A server may stream from another host, and a redirect to that would lose the token."""
    async with session.get(server.with_path("/api/v2/instance")) as answer:
        about = await answer.json() if answer.ok else {}
    named = URL(string(inner(inner(about, "configuration"), "urls").get("streaming")))
    scheme = "wss" if server.scheme == "https" or named.scheme in ("wss", "https") else "ws"
    return (named if named.host else server).with_scheme(scheme).with_query(server.query)


async def _websocket(
    session: aiohttp.ClientSession, url: URL, headers: dict[str, str]
) -> AsyncGenerator[bytes]:
    async with session.ws_connect(
        url, headers=headers, heartbeat=PING_SECONDS, max_msg_size=limits.MESSAGE_BYTES
    ) as socket:
        async for message in socket:
            if message.type is aiohttp.WSMsgType.ERROR:
                raise ConnectionError(type(message.data).__name__)
            yield message.data.encode() if isinstance(message.data, str) else message.data


async def _server_sent(
    session: aiohttp.ClientSession, url: URL, headers: dict[str, str]
) -> AsyncGenerator[bytes]:
    """Each event in the shape that the WebSocket gives it."""
    async with session.get(url, headers=headers, raise_for_status=True) as answer:
        name, data = "", list[str]()
        async for line in _lines(answer):
            field, _, value = line.partition(":")
            if field == "event":
                name = value.strip()
            elif field == "data":
                data.append(value.removeprefix(" "))
            elif not line and data:
                yield orjson.dumps({"event": name, "payload": "\n".join(data)})
                name, data = "", []


async def _lines(answer: aiohttp.ClientResponse) -> AsyncIterator[str]:
    while line := await answer.content.readline(max_line_length=limits.MESSAGE_BYTES):
        yield line.decode(errors="replace").rstrip("\r\n")
