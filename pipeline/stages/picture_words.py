"""Reads the words in a post's pictures, while there are claims to match them against."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from cachetools import LRUCache

from veristream.models.cores import usable_cores
from veristream.models.images import Size, unpacked
from veristream.models.samples import Picture
from veristream.pipeline.item import Item
from veristream.pipeline.stage import ComputingStage, Resources

if TYPE_CHECKING:
    from veristream.models.claims.ocr import Ocr

SIZE = Size(1280, square=False, packed=True)
POST_LENGTH = 1600  # of the lines that are read, shared between a post's pictures: about 3,000 letters
CACHE_CHARS = 2**22


class PictureWords(ComputingStage):
    name = "ocr"

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._matcher = resources.matcher if resources.ocr.ocr else None
        self.batch_size = usable_cores()  # in a longer one, posts would only wait for each other
        self._read = LRUCache[tuple[str, int], str](CACHE_CHARS, lambda words: len(words) + 200)
        if self._matcher and resources.ocr.ocr_models:
            _ = self._ocr  # a wrong file should stop the start, and not the first picture

    @property
    def picture_sizes(self) -> tuple[Size, ...]:  # type: ignore[override]
        """A larger decode is dear, so it is not asked for until there is a claim."""
        return (SIZE,) if self._matcher and self._matcher.has_claims else ()

    def warm(self) -> None:
        if self.picture_sizes:
            self._ocr.warm()

    def wants(self, item: Item) -> bool:
        return bool(item.decoded) and SIZE in item.decoded[0] and not item.labelled

    def run(self, items: list[Item]) -> None:
        wanted: list[dict[tuple[str, int], Picture]] = [
            {(one.key, POST_LENGTH // len(frames)): one for one in frames}
            for frames in (item.frames_at(SIZE) for item in items)
        ]
        pictures = {key: picture for own in wanted for key, picture in own.items()}
        words = {key: self._read[key] for key in pictures if key in self._read}
        new = [key for key in pictures if key not in words]
        read = self._ocr.read((unpacked(pictures[key].pixels), key[1]) for key in new)
        words |= zip(new, read, strict=True)
        self._read.update(words)
        for item, own in zip(items, wanted, strict=True):
            item.picture_words = "\n".join(dict.fromkeys(words[key] for key in own)).strip()

    @cached_property
    def _ocr(self) -> Ocr:
        from veristream.models.claims.ocr import Ocr

        return Ocr([Path(name) for name in self.resources.ocr.ocr_models])
