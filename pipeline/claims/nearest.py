"""Rows of claims, searched by their letters and by their vectors."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from veristream.models.batches import Floats
from veristream.models.claims.letters import COLUMNS, Grams, Letters
from veristream.models.claims.networks import WIDTH
from veristream.models.pairs import product, unit
from veristream.pipeline.matching.index import nearest_codes

Rows = NDArray[np.int64]
Vector = NDArray[np.int8]

RECENT = 8192  # rows that are kept apart, so that adding one does not rewrite them all
RESCORED = 4  # times as many as are wanted


def as_bytes(vector: Floats) -> Vector:
    rounded: Vector = np.round(vector * (127 / np.abs(vector).max())).astype(np.int8)
    return rounded


class ByLetters:
    """An inverted index. One thread may add while others search."""

    def __init__(self) -> None:
        empty = csr_array((COLUMNS, 0), dtype=np.float32)
        self._parts = empty, empty

    def add(self, claims: Sequence[Grams], letters: Letters) -> None:
        old, recent = self._parts
        recent = hstack([recent, letters.rows(claims).T.tocsr()], "csr")
        self._parts = (
            (hstack([old, recent], "csr"), recent[:, :0]) if recent.shape[1] > RECENT else (old, recent)
        )

    def cosines(self, texts: csr_array, least: float) -> tuple[Rows, Rows, Floats]:
        """The text, the row and the cosine of each pair whose cosine is over `least`, by text."""
        found, first = [], 0
        for part in self._parts:
            shared = texts @ part
            kept = np.flatnonzero(shared.data > least)
            owners = np.searchsorted(shared.indptr, kept, "right") - 1
            found.append((owners, shared.indices[kept] + first, shared.data[kept]))
            first += part.shape[1]
        owners, rows, cosines = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(owners, kind="stable")
        return owners[order], rows[order], cosines[order]


class ByMeaning:
    """Searches all the vectors' signs, and then the nearest in full. One thread may write."""

    def __init__(self) -> None:
        self._arrays = np.zeros((0, WIDTH), np.int8), np.zeros((0, WIDTH // 8), np.uint8)
        self._rows = 0

    def grow(self, rows: int) -> None:
        if rows > len(self._arrays[0]):
            more = ((0, rows + rows // 4 - len(self._arrays[0])), (0, 0))
            self._arrays = np.pad(self._arrays[0], more), np.pad(self._arrays[1], more)
        self._rows = rows

    def put(self, row: int, vector: Vector) -> None:
        vectors, signs = self._arrays
        vectors[row], signs[row] = vector, np.packbits(vector > 0)

    def erase(self, row: int) -> None:
        self.put(row, np.zeros(WIDTH, np.int8))

    def vectors(self, rows: Sequence[int] | Rows) -> Floats:
        """Unit vectors, or zeros for a row that has none."""
        return unit(self._arrays[0][rows].astype(np.float32))

    def nearest(self, texts: Sequence[Floats], count: int) -> Iterator[tuple[Rows, Floats]]:
        """For each text's runs: some rows, among them the `count` nearest, with their best cosines."""
        used, signs = self._rows, np.packbits(np.concatenate(texts) > 0, 1)
        near = nearest_codes(signs, self._arrays[1][:used], RESCORED * count)
        for runs, own in zip(
            texts, np.split(near, np.cumsum([*map(len, texts[:-1])], dtype=int)), strict=True
        ):
            rows = np.unique(own)
            yield rows, self.cosines(rows, runs)

    def cosines(self, rows: Rows, runs: Floats) -> Floats:
        """Each row's, to the nearest of a text's runs."""
        best: Floats = product(self.vectors(rows), runs.T).max(1)
        return best
