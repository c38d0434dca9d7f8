"""Pictures and tokens as the arrays that a tower takes.

An item's shape depends on the item alone, never on its batch mates, so they cannot change its embedding.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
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

    def split(self, size: int) -> list["Batch"]:
        starts = range(0, self.size, size)
        return [Batch(self.tower, tuple(part[at : at + size] for part in self.inputs)) for at in starts]


def image_batch(pictures: Sequence[Picture]) -> Batch:
    return Batch("image", (np.stack([picture.pixels for picture in pictures]),))


class TextLayout:
    """Pads tokens as an encoder needs them, and for a compact one says which positions to merge."""

    def __init__(self, spec: EncoderSpec, weights: Weights) -> None:
        self._spec = spec
        # plan[length, position] is the slot that the position is merged into; the last position has its own.
        self._plan = weights[MERGE_PLAN] if spec.compact else None

    def width(self, tokens: Tokens) -> int:
        """How many tokens the tower works on. Texts of one width share a batch."""
        if self._plan is not None:
            return int(self._plan[len(tokens), -1]) + 1
        # SigLIP attends to its padding and was trained with exactly one length.
        return WINDOW_TOKENS if self._spec.family == "siglip" else -(-len(tokens) // 8) * 8

    def batch(self, texts: Sequence[Tokens]) -> Batch:
        width = self.width(texts[0])
        ids = np.full(
            (len(texts), WINDOW_TOKENS if self._spec.compact else width), self._spec.pad_id, np.int64
        )
        for row, tokens in zip(ids, texts, strict=True):
            row[: len(tokens)] = tokens
        if self._plan is None:
            return Batch("text", (ids,))
        slots = self._plan[[len(tokens) for tokens in texts]]
        members = slots[:, None, :] == np.arange(width)[None, :, None]  # [batch, slot, position]
        return Batch("text", (ids, members.astype(np.float32)))

    def groups(self, texts: Sequence[Tokens]) -> list[list[int]]:
        """Return the texts' indices by width."""
        groups = defaultdict(list)
        for index, tokens in enumerate(texts):
            groups[self.width(tokens)].append(index)
        return list(groups.values())
