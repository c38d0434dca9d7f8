"""Embeddings by content: each distinct picture and window is encoded once."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
from cachetools import LRUCache

from veristream.models.batches import Batch, Floats, TextLayout, image_batch
from veristream.models.bundle import EncoderSpec, Weights
from veristream.models.hub import load_tokenizer
from veristream.models.samples import Picture
from veristream.models.text import Windows

CACHED = 16_384  # 50 MB at 768 numbers each


class Engine(Protocol):
    name: str
    batch_size: int  # how many posts at a time keep it busy
    mixed_texts: int | None  # how many texts of unequal width may share a batch; None keeps widths apart
    tokenizer: Path | None  # its own copy, if it serves without the base model's files

    def run(self, batches: Sequence[Batch]) -> list[Floats]:
        """Return each batch's embeddings. An engine splits and overlaps the batches as suits it."""


class Cache(Protocol):
    def get(self, key: str, /) -> Floats | None: ...

    def update(self, vectors: dict[str, Floats], /) -> None: ...


class Embeddings:
    def __init__(
        self, spec: EncoderSpec, weights: Weights, engine: Engine, cache: Cache | None = None
    ) -> None:
        self.spec = spec
        self.engine = engine
        self.layout = TextLayout(spec, weights)
        self.cache: Cache = LRUCache[str, Floats](CACHED) if cache is None else cache

    @cached_property
    def windows(self) -> Windows:
        """SigLIP 2's tokenizer takes a second to load."""
        return Windows(load_tokenizer(self.spec, self.engine.tokenizer))

    @cached_property
    def widths(self) -> tuple[int, int]:
        """The length of an image's embedding and of a text's. Finding them warms both towers."""
        blank = Picture("blank", np.zeros((self.spec.image_size, self.spec.image_size, 3), np.uint8))
        images, texts = self.of([blank], [""])
        return len(images[blank.key]), len(texts[""])

    def meaning(self, texts: Floats) -> Floats:
        """Text embeddings without a compact encoder's wording score."""
        return texts[:, :-1] if self.spec.compact else texts

    def of(
        self, pictures: Iterable[Picture], texts: Iterable[str]
    ) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """Return the pictures' embeddings by key, and those of cleaned texts' first windows by text."""
        images = {picture.key: picture for picture in pictures}
        tokens = {text: self.windows.tokens(text) for text in dict.fromkeys(texts)}
        keys = {ids: hashlib.sha256(repr(ids).encode()).hexdigest()[:32] for ids in tokens.values()}
        found = {
            key: vector for key in (*images, *keys.values()) if (vector := self.cache.get(key)) is not None
        }

        new_images = [picture for key, picture in images.items() if key not in found]
        new_texts = [ids for ids, key in keys.items() if key not in found]
        groups = [
            [new_texts[index] for index in group]
            for group in self.layout.groups(new_texts, self.engine.mixed_texts)
        ]
        batches = [image_batch(new_images)] if new_images else []
        batches += [self.layout.batch(group) for group in groups]
        if batches:
            order = [picture.key for picture in new_images] + [keys[ids] for group in groups for ids in group]
            vectors = (row.copy() for output in self.engine.run(batches) for row in output)
            fresh = dict(zip(order, vectors, strict=True))
            self.cache.update(fresh)
            found |= fresh
        return {key: found[key] for key in images}, {text: found[keys[ids]] for text, ids in tokens.items()}
