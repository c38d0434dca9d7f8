"""One download for all the posts that ask for a URL at the same time."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from veristream.pipeline.media.download import Downloader
from veristream.pipeline.media.hosts import TurnedAway


class _Download:
    def __init__(self, downloader: Downloader, url: str, author: str) -> None:
        self.author = author
        self.users = 0
        self.held = AsyncExitStack()
        self.task = asyncio.create_task(self.held.enter_async_context(downloader.get(url, author)))


class SharedDownloads:
    """A download ends, and its bytes are released, when its last user leaves."""

    def __init__(self, downloader: Downloader) -> None:
        self._downloader = downloader
        self._running: dict[str, _Download] = {}

    @asynccontextmanager
    async def get(self, url: str, author: str) -> AsyncIterator[bytes]:
        while True:
            async with self._join(url, author) as download:
                try:
                    data = await asyncio.shield(download.task)
                except TurnedAway:
                    if download.author == author:
                        raise
                    continue  # another author's record must not cost this one the picture
                yield data
                return

    @asynccontextmanager
    async def _join(self, url: str, author: str) -> AsyncIterator[_Download]:
        download = self._running.get(url)
        if download is None or (download.task.done() and download.task.exception()):
            download = self._running[url] = _Download(self._downloader, url, author)
        download.users += 1
        try:
            yield download
        finally:
            download.users -= 1
            if not download.users:
                if self._running.get(url) is download:
                    del self._running[url]
                if download.task.cancel():
                    await asyncio.gather(download.task, return_exceptions=True)
                await download.held.aclose()
