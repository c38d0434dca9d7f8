"""How many posts may be in progress at once. The rest wait where they came from."""

from collections.abc import Callable

from veristream.pipeline.item import Item
from veristream.pipeline.media.decoders import Sizes

POSTS = 512  # not counting those that wait for an image's host
MEMORY_BYTES = 128 * 2**20  # for the posts' texts, inline images and pixels. Downloads have their own
ITEM_BYTES = 4096


class Backlog[T: Item]:
    """A post is in it from when it is read until its answer has left."""

    def __init__(self, sizes: Callable[[], Sizes], batch_size: int) -> None:
        self.items: dict[T, int] = {}  # oldest first, with the bytes of each
        self._most = max(POSTS, 4 * batch_size)
        self._sizes = sizes
        self._bytes = 0
        self._downloading: set[Item] = set()

    @property
    def has_room(self) -> bool:
        return len(self.items) - self.downloading < self._most and self._bytes < MEMORY_BYTES

    @property
    def downloading(self) -> int:
        return len(self._downloading)

    def weigh(self, item: Item) -> int:
        post = item.post
        weight = ITEM_BYTES + post.text.__sizeof__() + post.body.__sizeof__() + post.quoted.__sizeof__()
        if post.images:
            pixels = sum(size.most_bytes for size in self._sizes() if not size.trimmed)  # few have borders
            for image in post.images:
                weight += pixels + (image.base64 or image.url or "").__sizeof__() + image.alt.__sizeof__()
        return weight

    def add(self, item: T) -> None:
        weight = self.items[item] = self.weigh(item)
        self._bytes += weight
        if item.post.images and any(image.url for image in item.post.images):
            self._downloading.add(item)

    def downloaded(self, items: list[Item]) -> None:
        self._downloading.difference_update(items)

    def remove(self, items: list[T]) -> None:
        self._downloading.difference_update(items)
        self._bytes -= sum(map(self.items.pop, items))
