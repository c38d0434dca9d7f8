"""The bytes of a file's images: from a path, from the row itself, or from a URL by way of a cache on disk."""

import asyncio
import hashlib
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, Self

from veristream.errors import ImageError, SettingsError
from veristream.events import Image
from veristream.models.images import check_image, check_size, from_base64
from veristream.paths import cache_path

if TYPE_CHECKING:
    from veristream.stream.download import Downloader

AT_ONCE = 8  # as many as one host is allowed, so that no download of ours waits in line and times out


def read_path(path: str) -> bytes:
    file = Path(path)
    try:
        if not file.is_file():  # which also keeps us from reading a device or a pipe
            raise ImageError("image_not_found", f"no file {path!r}")
        check_size(file.stat().st_size)
        return file.read_bytes()
    except OSError as error:
        raise ImageError("image_not_found", f"cannot read {path!r}: {error.strerror}") from None


class ImageStore:
    """Safe to call from many threads. Downloads follow the worker's rules, on an event loop of their own."""

    def __init__(self, hosts: Sequence[str], cache: Path | None = None) -> None:
        self._hosts = hosts
        self._cache = cache
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(AT_ONCE)
        self._asked: dict[str, Future[bytes]] = {}
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread, Downloader] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._running:
            loop, thread, downloader = self._running
            asyncio.run_coroutine_threadsafe(downloader.__aexit__(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    def read(self, image: Image) -> bytes:
        """Return the image's bytes, or raise ImageError."""
        if image.path is not None:
            return read_path(image.path)
        if image.url is None:
            return from_base64(image.base64 or "")
        name = hashlib.sha256(image.url.encode()).hexdigest()
        file = (self._cache or cache_path("images")) / name[:2] / name
        with self._slots:
            with self._lock:
                if file.is_file():
                    return file.read_bytes()
                if name not in self._asked:
                    loop, downloader = self._start()
                    self._asked[name] = asyncio.run_coroutine_threadsafe(
                        _save(downloader, image.url, file), loop
                    )
                download = self._asked[name]
            try:
                return download.result()
            finally:
                with self._lock:
                    self._asked.pop(name, None)

    def _start(self) -> tuple[asyncio.AbstractEventLoop, "Downloader"]:
        if not self._running:
            from veristream.stream.download import Downloader, FetchRules

            loop = asyncio.new_event_loop()
            thread = threading.Thread(target=loop.run_forever, name="download", daemon=True)
            thread.start()
            downloader = Downloader(FetchRules(hosts=self._hosts, seconds=30, per_host=AT_ONCE))
            asyncio.run_coroutine_threadsafe(downloader.__aenter__(), loop).result()
            self._running = loop, thread, downloader
        return self._running[0], self._running[2]


async def _save(downloader: "Downloader", url: str, file: Path) -> bytes:
    async with downloader.get(url) as data:
        check_image(data)  # or an error page would be kept for ever
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=file.parent, delete=False) as partial:
            partial.write(data)
        Path(partial.name).replace(file)
    except OSError as error:
        raise SettingsError(f"cannot cache images in {file.parents[1]}: {error.strerror}") from None
    return data
