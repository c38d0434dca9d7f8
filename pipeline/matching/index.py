"""Finding binary codes that differ in few bits."""

import hashlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.uint8]  # [n, 32]
Neighbours = tuple[NDArray[Any], NDArray[Any]]  # distances, and rows

CODE_BYTES = 32
MOST_NEIGHBOURS = 1000


def fixed_noise(rows: int) -> NDArray[np.int8]:
    """Random numbers [rows, 256]. From a hash, as stored codes must outlive numpy's generators."""
    noise = hashlib.shake_256(b"veristream").digest(rows * CODE_BYTES * 8)
    return np.frombuffer(noise, np.int8).reshape(rows, -1) | np.int8(1)  # odd, so that the mean is 0


def _near_by_faiss(codes: Codes, known: Codes, radius: int) -> Neighbours:
    import faiss  # only once something is known

    faiss.omp_set_num_threads(1)  # the cores are the model's. It holds only for the calling thread
    result = faiss.RangeSearchResult(len(codes))
    pointers = faiss.swig_ptr(np.ascontiguousarray(codes)), faiss.swig_ptr(known)
    search = faiss.hamming_range_search  # type: ignore[attr-defined]
    search(*pointers, len(codes), len(known), radius + 1, CODE_BYTES, result)
    if not (count := int(faiss.rev_swig_ptr(result.lims, len(codes) + 1)[-1])):
        return np.zeros(0, int), np.zeros(0, int)
    return faiss.rev_swig_ptr(result.distances, count).copy(), faiss.rev_swig_ptr(result.labels, count).copy()


def _nearest_by_faiss(codes: Codes, known: Codes, count: int) -> NDArray[np.int64]:
    import faiss

    faiss.omp_set_num_threads(1)
    rows: NDArray[np.int64] = faiss.knn_hamming(codes, known, count)[1]
    return rows


def _distances(codes: Codes, known: Codes) -> NDArray[np.uint16]:
    """Slower, and for macOS, where the OpenMP runtimes of Faiss and torch cannot share a process."""
    words = known.view(np.uint64).T
    distances = np.zeros((len(codes), len(known)), np.uint16)
    for ours, theirs in zip(np.ascontiguousarray(codes).view(np.uint64).T, words, strict=True):
        distances += np.bitwise_count(ours[:, None] ^ theirs)
    return distances


def _near_by_numpy(codes: Codes, known: Codes, radius: int) -> Neighbours:
    distances = _distances(codes, known)
    near = distances <= radius
    return distances[near], near.nonzero()[1]


def _nearest_by_numpy(codes: Codes, known: Codes, count: int) -> NDArray[np.int64]:
    return np.argpartition(_distances(codes, known), count)[:, :count]


_near = _near_by_numpy if sys.platform == "darwin" else _near_by_faiss
_nearest = _nearest_by_numpy if sys.platform == "darwin" else _nearest_by_faiss


def nearest_codes(codes: Codes, known: Codes, count: int) -> NDArray[np.int64]:
    """For each of `codes`, the `count` nearest rows of `known`, or all if they are fewer."""
    if len(known) <= count:
        return np.tile(np.arange(len(known)), (len(codes), 1))
    return _nearest(codes, known, count)


class Index[T]:
    """An exhaustive Hamming search, which needs no time to build and gives every worker the same answer."""

    def __init__(self, radius: int) -> None:
        self._radius = radius
        self._codes = np.zeros((64, CODE_BYTES), np.uint8)
        self._items: list[T | None] = []
        self._free: list[int] = []

    def __len__(self) -> int:
        return len(self._items) - len(self._free)

    def add(self, code: bytes, item: T) -> int:
        """Return the number by which to remove it."""
        if not self._free:
            self._free.append(len(self._items))
            self._items.append(None)
            if len(self._items) > len(self._codes):
                self._codes = np.vstack([self._codes, np.zeros_like(self._codes)])
        number = self._free.pop()
        self._codes[number], self._items[number] = np.frombuffer(code, np.uint8, CODE_BYTES), item
        return number

    def remove(self, number: int) -> None:
        self._items[number] = None
        self._free.append(number)

    def near(self, codes: Codes) -> Iterator[T]:
        """The items within the radius of any of `codes`, nearest first."""
        if len(self):
            distances, numbers = _near(codes, self._codes[: len(self._items)], self._radius)
            nearest = numbers[np.argsort(distances, kind="stable")[:MOST_NEIGHBOURS]]
            yield from filter(None, map(self._items.__getitem__, dict.fromkeys(nearest.tolist())))
