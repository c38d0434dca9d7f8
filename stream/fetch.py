"""A post's images as pictures, without blocking the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from aiohttp.abc import AbstractResolver
from cachetools import TTLCache

from veristream.errors import ImageError
from veristream.events import Image, Post
from veristream.models.images import decoding_threads, from_base64
from veristream.models.samples import Picture
from veristream.stream.download import Downloader, FetchRules

__all__ = ["FetchRules", "Pictures"]

CACHE_BYTES = 64 * 2**20
CACHE_SECONDS = 300  # what a URL serves can change


class Pictures:
    """Fetches and decodes. Posts that ask for one URL share one fetch, and failures are never cached.

    async with Pictures(classifier.picture) as pictures:
        found, degraded = await pictures.of(post)
    """

    def __init__(
        self,
        picture: Callable[[bytes], Picture],
        rules: FetchRules | None = None,
        *,
        threads: int | None = None,
        resolver: AbstractResolver | None = None,
    ) -> None:
        self._picture = picture
        self._downloader = Downloader(rules or FetchRules(), resolver)
        self._threads = ThreadPoolExecutor(threads or decoding_threads(), "decode")
        self._cache: TTLCache[str, Picture] = TTLCache(
            CACHE_BYTES, CACHE_SECONDS, getsizeof=lambda picture: max(picture.pixels.nbytes, 8192)
        )
        self._fetching: dict[str, asyncio.Task[Picture | str]] = {}

    async def __aenter__(self) -> Self:
        await self._downloader.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks = list(self._fetching.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._downloader.__aexit__()
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def of(self, post: Post) -> tuple[list[Picture], list[str]]:
        """Return the pictures in the post's order, and the `degraded` codes of those that failed."""
        if len(post.images) == 1:  # the usual case needs no task of its own
            results = [await self._one(post.images[0])]
        else:
            results = await asyncio.gather(*map(self._one, post.images))
        codes = dict.fromkeys(result for result in results if isinstance(result, str))
        return [result for result in results if not isinstance(result, str)], list(codes)

    async def _one(self, image: Image) -> Picture | str:
        if image.base64 is not None:
            return await self._decoded(image.base64)
        if (url := image.url) is None:
            return "image_path_refused"
        if (cached := self._cache.get(url)) is not None:
            return cached
        if url not in self._fetching:
            self._fetching[url] = asyncio.create_task(self._fetched(url))
        # Shielded, so that cancelling one post does not fail the others that wait for this URL.
        return await asyncio.shield(self._fetching[url])

    async def _fetched(self, url: str) -> Picture | str:
        try:
            async with self._downloader.get(url) as data:
                result = await self._decoded(data)
        except ImageError as error:
            return error.code
        finally:
            del self._fetching[url]
        if not isinstance(result, str):
            self._cache[url] = result
        return result

    async def _decoded(self, data: bytes | str) -> Picture | str:
        def decode() -> Picture | str:
            try:
                return self._picture(from_base64(data) if isinstance(data, str) else data)
            except ImageError as error:
                return error.code

        return await asyncio.get_running_loop().run_in_executor(self._threads, decode)
