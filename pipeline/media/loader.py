"""A post's images as pictures: each is fetched and decoded once, at all the sizes that are wanted."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Self

from cachetools import TTLCache

from veristream.codes import Degraded
from veristream.errors import ImageError
from veristream.events import Image, Post
from veristream.models.images import from_base64
from veristream.pipeline.media.decoders import DecodeBudget, Decoded, Decoders, Sizes, pixel_bytes
from veristream.pipeline.media.files import DownloadCache, read_path
from veristream.pipeline.tasks import together

if TYPE_CHECKING:
    from veristream.pipeline.media.download import Downloader
    from veristream.pipeline.media.shared_downloads import SharedDownloads

CACHE_BYTES = 64 * 2**20
CACHE_SECONDS = 300  # what a URL serves can change
FILE_SECONDS = 30  # for a URL in a file, where nobody waits behind it


class MediaLoader:
    """Failures are never cached.

    async with MediaLoader(["media.internal"]) as media:
        [pictures_or_error] = await media.load(post, (Size(112),))

    With `files`, the posts come from the user's own file: their images may be paths, and downloads are kept.
    """

    def __init__(
        self,
        hosts: Sequence[str] = (),
        *,
        files: DownloadCache | None = None,
        decoders: Decoders | None = None,
        downloader: Downloader | None = None,
    ) -> None:
        self.decoders = decoders or Decoders()
        self._hosts, self._files, self._downloader = hosts, files, downloader
        self._downloads: SharedDownloads | None = None
        self._by_url: TTLCache[tuple[str, Sizes], Decoded] = TTLCache(
            CACHE_BYTES, CACHE_SECONDS, getsizeof=pixel_bytes
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.decoders.close()
        if self._downloader:
            await self._downloader.__aexit__()

    async def load(self, post: Post, sizes: Sizes) -> list[Decoded | ImageError]:
        """Return each image's pictures, or why it has none, in the post's order."""
        author = post.author.id if post.author and post.author.id else f"post {post.id}"
        budget = DecodeBudget()
        skipped = ImageError(Degraded.IMAGE_TIME_OVER_LIMIT, "the post's images took too long")
        results: list[Decoded | ImageError] = [skipped] * len(post.images)

        async def one(number: int) -> None:
            try:
                results[number] = await self._load(post.images[number], sizes, author, budget)
            except ImageError as error:
                results[number] = ImageError(
                    error.code, str(error)
                )  # without the frames, which hold the bytes
                if error.code is Degraded.IMAGE_TIME_OVER_LIMIT:
                    raise

        with suppress(ImageError):  # the post's time is spent, so the rest is skipped
            # The usual case needs no task of its own.
            await (one(0) if len(results) == 1 else together(map(one, range(len(results)))))
        return results

    async def _load(self, image: Image, sizes: Sizes, author: str, budget: DecodeBudget) -> Decoded:
        decode = partial(self.decoders.decode, sizes=sizes, budget=budget)
        if image.base64 is not None:
            return await decode(partial(from_base64, image.base64), len(image.base64) * 3 // 4)
        if (url := image.url) is None:
            if image.video and image.path is None:
                raise ImageError(Degraded.VIDEO_WITHOUT_PREVIEW, "a video has no preview picture")
            if self._files is None or image.path is None:
                raise ImageError(Degraded.IMAGE_PATH_REFUSED, "an image's path is read only in files")
            return await decode(partial(read_path, image.path), 0)
        if cached := self._by_url.get((url, sizes)):
            return cached
        if self._files and (file := self._files.file(url)).is_file():
            return await decode(partial(read_path, str(file)), 0)
        async with self._open_downloads().get(url, author) as data:
            decoded = await decode(lambda: data, len(data))
            if self._files:  # only now, or an error page would be kept for ever
                await asyncio.to_thread(self._files.save, url, data)
        self._by_url[url, sizes] = decoded
        return decoded

    def _open_downloads(self) -> SharedDownloads:
        """Only at the first URL, since aiohttp is slow to import."""
        if self._downloads is None:
            from veristream.pipeline.media.download import Downloader, FetchRules
            from veristream.pipeline.media.shared_downloads import SharedDownloads

            rules = FetchRules(hosts=self._hosts, seconds=FILE_SECONDS if self._files else FetchRules.seconds)
            self._downloader = self._downloader or Downloader(rules)
            self._downloads = SharedDownloads(self._downloader)
        return self._downloads
