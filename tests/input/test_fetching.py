"""Only a loopback server and a fake resolver are involved. Other addresses are judged, never dialled."""

import asyncio
import base64
import gzip
import ipaddress
import socket
import ssl
import threading
import time
import uuid
from contextlib import asynccontextmanager
from email.utils import formatdate

import pytest
import trustme
from aiohttp.abc import AbstractResolver
from drawn import encoded, noise, picture, scene, serving

from veristream import limits
from veristream.errors import ImageError
from veristream.events import Image, Post
from veristream.pipeline.media import download
from veristream.pipeline.media.addresses import is_public
from veristream.pipeline.media.decoders import Decoders
from veristream.pipeline.media.download import Downloader, FetchRules
from veristream.pipeline.media.loader import MediaLoader

PNG = encoded()


class Loopback(AbstractResolver):
    async def resolve(self, host, port=0, family=socket.AF_INET):
        if host == "unknown.test":
            raise OSError("no such name")
        return [
            {
                "hostname": host,
                "host": "127.0.0.1",
                "port": port,
                "family": socket.AF_INET,
                "proto": 0,
                "flags": 0,
            }
        ]

    async def close(self):
        pass


@pytest.fixture
def server():
    with serving() as server:
        server.routes["/a.png"] = PNG
        server.routes["/hang"] = lambda handler: server.release.wait(60)
        yield server


@pytest.fixture(autouse=True)
async def steady_clock(monkeypatch):
    """A busy machine can pause this process for seconds, which must not time out a healthy download."""
    loop = asyncio.get_running_loop()
    now = last = loop.time()

    def without_pauses():
        nonlocal now, last
        before, last = last, time.monotonic()
        now += min(last - before, 0.05)
        return now

    async def tick():
        while True:
            await asyncio.sleep(0.01)

    monkeypatch.setattr(loop, "time", without_pauses)
    ticking = asyncio.create_task(tick())
    yield
    ticking.cancel()


@asynccontextmanager
async def fetching(*hosts, decoders=None, **rules):
    rules = FetchRules(hosts=hosts, **{"pauses": (0, 0), "seconds": 60} | rules)
    async with MediaLoader(downloader=Downloader(rules, Loopback()), decoders=decoders) as media:
        yield media


class HeldDecoders(Decoders):
    """Decodes nothing until `go` is set."""

    def __init__(self):
        super().__init__()
        self.go, self.waiting_bytes = asyncio.Event(), 0

    async def decode(self, read, length, sizes, budget):
        self.waiting_bytes += length
        await self.go.wait()
        return await super().decode(read, length, sizes, budget)


def post(*urls, author=None):
    return Post(
        id=uuid.uuid4().hex, images=[Image(url=url) for url in urls], author=author and {"id": author}
    )


async def load(media, post):
    """The pictures, and the codes of the images that failed."""
    loaded = await media.load(post, (picture.size,))
    failed = [one.code for one in loaded if isinstance(one, ImageError)]
    return [one[picture.size] for one in loaded if isinstance(one, dict)], list(dict.fromkeys(failed))


async def codes(media, *urls, author=None):
    return (await load(media, post(*urls, author=author)))[1]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.0.9"),
        *("100.64.0.1", "0.0.0.0", "224.0.0.1", "255.255.255.255", "192.0.0.8", "::1", "::"),
        *("fe80::1", "fd00::1", "fec0::1", "ff02::1", "::ffff:10.0.0.1", "::10.0.0.1"),
        *("64:ff9b::10.0.0.1", "2002:a00:1::", "2001::1"),
    ],
)
def test_special_addresses_are_not_public(address):
    assert not is_public(ipaddress.ip_address(address))


@pytest.mark.parametrize(
    "address", ["93.184.216.34", "2606:2800::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"]
)
def test_ordinary_addresses_are_public(address):
    assert is_public(ipaddress.ip_address(address))


@pytest.mark.parametrize("host", ["127.0.0.1", "harmless.test", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"])
async def test_loopback_is_refused_by_default_however_it_is_spelt(server, host):
    async with fetching() as pictures:
        assert await codes(pictures, server.url("/a.png", host)) == ["image_url_refused"]
    assert not server.hits


@pytest.mark.parametrize(
    "url", ["ftp://cdn.test/a.png", "a.png", "http://", "http://[", "http://cdn.test:99999/"]
)
async def test_only_valid_http_urls_are_fetched(url):
    async with fetching("cdn.test") as pictures:
        assert await codes(pictures, url) == ["image_url_refused"]


async def test_no_local_file_is_read(tmp_path):
    (file := tmp_path / "a.png").write_bytes(PNG)
    async with fetching() as pictures:
        found = await load(pictures, Post(id="p", images=[Image(url=file.as_uri()), Image(path=str(file))]))
    assert found == ([], ["image_url_refused", "image_path_refused"])


@pytest.mark.parametrize(
    ("allowed", "host", "expected"),
    [
        ("cdn.test", "CDN.test", []),
        ("*.cdn.test", "eu.cdn.test", []),
        ("127.0.0.1", "127.0.0.1", []),
        ("127.0.0.0/8", "any.test", []),
        ("cdn.test", "notcdn.test", ["image_url_refused"]),
        ("*.cdn.test", "cdn.test.other.test", ["image_url_refused"]),
        ("cdn.test", "cdn.test@other.test", ["image_url_refused"]),
        ("cdn.test:1", "cdn.test", ["image_url_refused"]),
    ],
)
async def test_an_operator_can_allow_their_own_hosts(server, allowed, host, expected):
    async with fetching(allowed) as pictures:
        assert await codes(pictures, server.url("/a.png", host)) == expected
    assert server.hits["/a.png"] == (not expected)


async def test_every_redirect_is_checked_and_they_are_capped(server):
    server.routes |= {"/out": server.url("/a.png", "inner.test"), "/loop": "/loop", "/near": "a.png"}
    async with fetching("cdn.test") as pictures:
        assert await codes(pictures, server.url("/out", "cdn.test")) == ["image_url_refused"]
        assert not server.hits["/a.png"]
        assert await codes(pictures, server.url("/near", "cdn.test")) == []
        assert await codes(pictures, server.url("/loop", "cdn.test")) == ["image_fetch_failed"]
    assert server.hits["/loop"] == 6


async def test_passing_failures_are_retried_and_lasting_ones_are_not(server):
    def cut_short(handler):
        handler.begin(200, {"Content-Length": len(PNG)})
        handler.wfile.write(PNG[:20])

    server.routes |= {"/flaky": [503, cut_short, PNG], "/down": 500, "/page": b"<html>"}
    async with fetching("127.0.0.1") as pictures:
        found, degraded = await load(pictures, post(*map(server.url, ["/gone", "/flaky", "/down", "/page"])))
        assert await codes(pictures, "http://unknown.test/a.png") == ["image_fetch_failed"]
    assert [one.key for one in found] == [picture(PNG).key]
    assert degraded == ["image_not_found", "image_fetch_failed", "image_undecodable"]
    assert server.hits == {"/gone": 1, "/flaky": 3, "/down": 3, "/page": 1}


@pytest.mark.parametrize("path", ["/declared", "/endless", "/compressed"])
async def test_bytes_are_capped(server, monkeypatch, path):
    def endless(handler):
        handler.begin(200, {})
        while True:
            handler.wfile.write(bytes(2**16))

    def compressed(handler):
        handler.begin(200, {"Content-Encoding": "gzip"})
        handler.wfile.write(gzip.compress(bytes(2**23)))

    monkeypatch.setattr(limits, "IMAGE_BYTES", 2**21)
    server.routes |= {"/endless": endless, "/compressed": compressed}
    server.routes["/declared"] = lambda handler: handler.begin(200, {"Content-Length": 2**40})
    async with fetching("127.0.0.1") as pictures:
        assert await codes(pictures, server.url(path)) == ["image_bytes_over_limit"]


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"not http",
        b"HTTP/1.1 302 Found\r\n\r\n",
        b"HTTP/1.1 302 Found\r\nLocation: http://[\xff\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\nplain",
    ],
)
async def test_a_broken_answer_only_degrades(server, answer):
    server.routes["/broken"] = lambda handler: handler.wfile.write(answer)
    async with fetching("cdn.test") as pictures:
        assert await codes(pictures, server.url("/broken", "cdn.test")) in (
            ["image_fetch_failed"],
            ["image_url_refused"],
        )


@pytest.mark.parametrize(("hosts", "expected"), [([], ["image_url_refused"]), (["localhost"], [])])
async def test_the_real_resolver_is_checked_too(server, hosts, expected):
    async with MediaLoader(hosts) as pictures:
        assert await codes(pictures, server.url("/a.png", "localhost")) == expected


async def test_a_host_that_drips_runs_out_of_time(server):
    def drip(handler):
        handler.begin(200, {})
        while not server.release.wait(0.02):
            handler.wfile.write(b"x")

    server.routes["/drip"] = drip
    async with fetching("127.0.0.1", seconds=0.3) as pictures:
        assert await codes(pictures, server.url("/drip")) == ["image_time_over_limit"]
        assert await codes(pictures, server.url("/hang")) == ["image_timeout"]


async def test_a_dead_host_sheds_its_queue_holds_up_nobody_and_recovers(server):
    async with fetching("127.0.0.0/8", per_host=4, seconds=1, pauses=()) as pictures:
        stuck = asyncio.gather(*(codes(pictures, server.url(f"/hang?{n}", "slow.test")) for n in range(200)))
        assert await codes(pictures, server.url("/a.png", "quick.test")) == []
        assert await stuck == [["image_timeout"]] * 200
        assert server.hits["/hang"] < 20
        assert await codes(pictures, server.url("/a.png", "slow.test")) == []


async def test_a_backlog_on_a_healthy_host_is_read_whole(server):
    """It takes three times as long as a URL may, and no more connections than a stranger's host gets."""
    open_now, most = set(), []

    def slow(handler):
        open_now.add(handler)
        most.append(len(open_now))
        time.sleep(0.1)
        open_now.remove(handler)
        handler.answer(PNG)

    server.routes["/slow"] = slow
    async with fetching("127.0.0.0/8", per_host=4, seconds=2) as pictures:
        urls = [server.url(f"/slow?{n}", "cdn.test") for n in range(240)]
        assert await asyncio.gather(*(codes(pictures, url) for url in urls)) == [[]] * 240
    assert (server.hits["/slow"], max(most)) == (240, 4)


async def test_one_authors_hanging_urls_cost_no_other_author_a_picture(server):
    server.routes["/viral"] = PNG
    async with fetching("127.0.0.0/8", per_host=4, seconds=2, pauses=()) as pictures:
        urls = [server.url(f"/hang?{n}", "cdn.test") for n in range(100)] + [server.url("/viral", "cdn.test")]
        hanging = asyncio.gather(*(codes(pictures, url, author="troll") for url in urls))
        await until(lambda: server.hits["/hang"] == 2)
        good = (codes(pictures, server.url(f"/a.png?{n}", "cdn.test"), author=str(n)) for n in range(20))
        assert await asyncio.gather(*good) == [[]] * 20
        assert await codes(pictures, urls[-1], author="bystander") == []  # it joined the troll's download
        assert await hanging == [["image_timeout"]] * 101
    assert server.hits["/hang"] < 10


async def test_the_operators_hosts_have_no_connection_cap(server):
    together = threading.Barrier(6, timeout=30)
    server.routes["/meet"] = lambda handler: (together.wait(), handler.answer(PNG))
    async with fetching("cdn.test", per_host=2) as pictures:
        assert await codes(pictures, *(server.url(f"/meet?{n}", "cdn.test") for n in range(6))) == []


@pytest.mark.parametrize("hosts", ["cdn.test", "127.0.0.0/8"], ids=["own", "stranger"])
async def test_our_own_backlog_does_not_count_against_a_host(server, monkeypatch, hosts):
    monkeypatch.setattr(download, "MEMORY_BYTES", 2**20)
    server.routes["/big"] = encoded(noise(700, 700))
    async with fetching(hosts, decoders=(decoders := HeldDecoders()), seconds=3, per_host=1) as pictures:
        asyncio.get_running_loop().call_later(3.5, decoders.go.set)
        assert await codes(pictures, *(server.url(f"/big?{n}", "cdn.test") for n in range(4))) == []
    assert server.hits["/big"] == 4


@pytest.mark.parametrize("declared", [True, False])
async def test_downloads_wait_for_memory_while_decoding_is_slow(server, monkeypatch, declared):
    file = encoded(noise(400, 400))
    server.routes["/big"] = (
        file if declared else lambda handler: (handler.begin(200, {}), handler.wfile.write(file))
    )
    monkeypatch.setattr(download, "MEMORY_BYTES", 10 * len(file))
    async with fetching("127.0.0.1", decoders=(decoders := HeldDecoders())) as pictures:
        loading = asyncio.gather(*(codes(pictures, server.url(f"/big?{n}")) for n in range(60)))
        await until(lambda: server.hits["/big"] == 60 and decoders.waiting_bytes)
        await asyncio.sleep(0.5)
        assert decoders.waiting_bytes <= (10 + download.OVERDRAFTS) * len(file)
        decoders.go.set()
        assert await loading == [[]] * 60


async def test_posts_share_one_fetch_even_when_the_first_is_cancelled(server):
    server.routes["/viral"] = lambda handler: (server.release.wait(60), handler.answer(PNG))
    async with fetching("127.0.0.1") as pictures:
        first, *others = (asyncio.create_task(codes(pictures, server.url("/viral"))) for _ in range(50))
        await until(lambda: server.hits)
        first.cancel()
        server.release.set()
        assert await asyncio.gather(*others) == [[]] * 49
        assert await codes(pictures, server.url("/viral")) == []
    assert server.hits["/viral"] == 1


async def test_a_failure_is_not_cached_and_the_cache_is_bounded(server, monkeypatch):
    monkeypatch.setattr("veristream.pipeline.media.loader.CACHE_BYTES", 20_000)
    server.routes["/late"] = [404, PNG, PNG]
    async with fetching("127.0.0.1") as pictures:
        assert [await codes(pictures, server.url("/late")) for _ in range(3)] == [["image_not_found"], [], []]
        await codes(pictures, *(server.url(f"/a.png?{n}") for n in range(5)))
        await codes(pictures, server.url("/late"))
    assert server.hits["/late"] == 3


async def test_inline_images_keep_their_order():
    files = [encoded(scene(20 + n, 20)) for n in range(4)]
    images = [Image(base64=base64.b64encode(data).decode()) for data in files]
    async with fetching() as pictures:
        found, degraded = await load(pictures, Post(id="p", images=[Image(base64="é"), *images]))
    assert [one.key for one in found] == [picture(data).key for data in files]
    assert degraded == ["image_undecodable"]


async def test_a_signed_url_is_sent_as_written_also_after_a_redirect(server):
    asked = []
    signed = "/a%2Fb%2c.png?sig=a%2Fb%2Cc%3D&x=%7e+y"
    server.routes |= {"/a%2Fb%2c.png": lambda handler: (asked.append(handler.path), handler.answer(PNG))}
    server.routes |= {"/moved": signed, "/caf%C3%A9%20au%20lait.png": PNG}
    async with fetching("cdn.test") as pictures:
        paths = signed, "/moved", "/x/../café au lait.png#part"
        assert await codes(pictures, *(server.url(path, "cdn.test") for path in paths)) == []
    assert asked == [signed] * 2


@pytest.mark.parametrize("when", [lambda: 2, lambda: formatdate(time.time() + 3, usegmt=True)])
async def test_retry_after_is_obeyed_and_costs_the_url_no_time(server, when):
    times = []

    def busy(handler):
        times.append(time.monotonic())
        handler.answer(PNG) if times[1:] else handler.begin(429, {"Retry-After": when()})

    server.routes["/busy"] = busy
    async with fetching("cdn.test", seconds=1.5) as pictures:
        assert await codes(pictures, server.url("/busy", "cdn.test")) == []
    assert len(times) == 2 and times[1] - times[0] >= 1.9


async def test_a_long_response_header_is_read(server):
    headers = {"Content-Security-Policy": "x" * 20_000}
    server.routes["/wordy"] = lambda handler: (handler.begin(200, headers), handler.wfile.write(PNG))
    async with fetching("cdn.test") as pictures:
        assert await codes(pictures, server.url("/wordy", "cdn.test")) == []


async def test_a_bad_certificate_is_a_failed_fetch():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("cdn.test").configure_cert(context)
    async with await asyncio.start_server(lambda *_: None, "127.0.0.1", 0, ssl=context) as server:
        url = f"https://cdn.test:{server.sockets[0].getsockname()[1]}/a.png"
        async with fetching("cdn.test") as pictures:
            assert await codes(pictures, url) == ["image_fetch_failed"]
