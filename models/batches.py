"""Pictures and tokens as the arrays that a tower takes. Batch mates never change an item's embedding."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from more_itertools import chunked, sliced
from numpy.typing import NDArray

from veristream.models.bundle import EncoderSpec, Weights
from veristream.models.samples import Picture
from veristream.models.text import WINDOW_TOKENS, Tokens

Tower = Literal["image", "text"]
Floats = NDArray[np.float32]

MERGE_PLAN = "merge_plan"


class Batch(NamedTuple):
    tower: Tower
    inputs: tuple[NDArray[Any], ...]

    @property
    def size(self) -> int:
        return len(self.inputs[0])

    def split(self, size: int) -> list[Batch]:
        pieces = zip(*(sliced(array, size) for array in self.inputs), strict=True)
        return [Batch(self.tower, inputs) for inputs in pieces]


def image_batch(pictures: Sequence[Picture]) -> Batch:
    return Batch("image", (np.stack([picture.pixels for picture in pictures]),))


class TextLayout:
    """Pads tokens as an encoder needs them, and for a compact one says which positions to merge."""

    def __init__(self, spec: EncoderSpec, weights: Weights) -> None:
        self._spec = spec
        # plan[length, position] is the slot that the position is merged into; the last position has its own.
        self._plan = weights[MERGE_PLAN] if spec.compact else None

    def width(self, tokens: Tokens) -> int:
        """How many tokens the tower works on."""
        if self._plan is not None:
            return int(self._plan[len(tokens), -1]) + 1
        # SigLIP attends to its padding and was trained with exactly one length.
        return WINDOW_TOKENS if self._spec.family == "siglip" else -(-len(tokens) // 8) * 8

    def batch(self, texts: Sequence[Tokens]) -> Batch:
        """Narrower texts are padded to the widest, with positions that the tower does not attend to."""
        width = max(map(self.width, texts))
        ids = np.full(
            (len(texts), WINDOW_TOKENS if self._spec.compact else width), self._spec.pad_id, np.int64
        )
        for row, tokens in zip(ids, texts, strict=True):
            row[: len(tokens)] = tokens
        if self._plan is None:
            return Batch("text", (ids,))
        slots = self._plan[[len(tokens) for tokens in texts]]
        slots += width - 1 - slots[:, -1:]  # empty slots go first, since the last slot is the one pooled
        members = slots[:, None, :] == np.arange(width)[None, :, None]  # [batch, slot, position]
        return Batch("text", (ids, members.astype(np.float32)))

    def groups(self, texts: Sequence[Tokens], mixed: int | None = None) -> list[list[int]]:
        """Return the texts' indices by width or, with `mixed`, in groups of so many with similar widths."""
        widths = [self.width(tokens) for tokens in texts]
        if mixed:
            return list(chunked(sorted(range(len(texts)), key=widths.__getitem__, reverse=True), mixed))
        groups = defaultdict(list)
        for index, width in enumerate(widths):
            groups[width].append(index)
        return list(groups.values())
