"""Finding 256-bit codes that differ in few bits."""

import hashlib
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")

CODE_BYTES = 32
MOST_NEIGHBOURS = 1000


def fixed_noise(rows: int) -> NDArray[np.int8]:
    """Random numbers [rows, 256]. From a hash, as stored codes must outlive numpy's generators."""
    noise = hashlib.shake_256(b"veristream").digest(rows * CODE_BYTES * 8)
    return np.frombuffer(noise, np.int8).reshape(rows, -1) | np.int8(1)  # odd, so that the mean is 0


class Index(Generic[T]):
    """Faiss's exhaustive Hamming search.

    Unlike a graph index it needs no time to build, and gives every worker the same answer.
    """

    def __init__(self, radius: int) -> None:
        self._radius = radius
        self._faiss: Any = None
        self._items: dict[int, T] = {}
        self._next = 0

    def __len__(self) -> int:
        return len(self._items)

    def add(self, code: bytes, item: T) -> int:
        """Return the number by which to remove it."""
        if self._faiss is None:
            import faiss  # only once something is known

            faiss.omp_set_num_threads(1)  # the cores are the model's
            self._faiss = faiss.IndexBinaryIDMap(faiss.IndexBinaryFlat(CODE_BYTES * 8))
        self._next += 1
        self._faiss.add_with_ids(np.frombuffer(code, np.uint8, CODE_BYTES)[None], np.array([self._next]))
        self._items[self._next] = item
        return self._next

    def remove(self, number: int) -> None:
        self._faiss.remove_ids(np.array([number]))
        del self._items[number]

    def near(self, codes: NDArray[np.uint8]) -> Iterator[T]:
        """The items within the radius of any of `codes` [n, 32], nearest first."""
        if self._items:
            _, distances, numbers = self._faiss.range_search(codes, self._radius + 1)
            nearest = numbers[np.argsort(distances, kind="stable")[:MOST_NEIGHBOURS]]
            yield from map(self._items.__getitem__, dict.fromkeys(nearest.tolist()))
