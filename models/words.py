"""Counts of words, word pairs and runs of letters, hashed into a fixed number of columns."""

import zlib
from collections.abc import Sequence
from itertools import chain

import numpy as np
import regex
from numpy.typing import NDArray
from scipy.sparse import csr_array

from veristream.models.batches import Floats

Hashes = NDArray[np.uint64]

BITS = 17
COLUMNS = 2**BITS
CHARACTERS = 128

_TOKEN = regex.compile(r"\w+|[^\w\s]|\n")
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def words(texts: Sequence[str]) -> csr_array:
    """One row for each cleaned text: its words, punctuation marks and pairs of them."""
    tokens = [_TOKEN.findall(text) for text in texts]
    hashed = np.fromiter(map(zlib.crc32, map(str.encode, chain.from_iterable(tokens))), np.uint64)
    return _counts(hashed, [*map(len, tokens)], 1, 2)


def letters(texts: Sequence[str]) -> csr_array:
    """Runs of two to five characters, which survive misspelling and need no spaces between words."""
    spaced = [text and f" {text} " for text in texts]
    coded = np.frombuffer("".join(spaced).encode("utf-32-le"), np.uint32)
    return _counts(coded.astype(np.uint64), [*map(len, spaced)], 2, 5)


def characters(texts: Sequence[str]) -> Floats:
    """Which characters besides a to z each text uses: punctuation tells a tweet from a headline."""
    found = np.zeros((len(texts), CHARACTERS), np.float32)
    for row, text in zip(found, texts, strict=True):
        row[
            [min(ord(character), CHARACTERS - 1) for character in set(text) if not "a" <= character <= "z"]
        ] = 0.2
    return found


def rarity(counts: csr_array) -> Floats:
    """Each column's inverse document frequency."""
    documents = np.bincount(counts.indices, minlength=COLUMNS)
    return np.asarray(1 + np.log((1 + counts.shape[0]) / (1 + documents)), np.float16).astype(np.float32)


def tf_idf(counts: csr_array, weights: Floats) -> csr_array:
    """Weigh the counts, and bring each row to unit length."""
    values = counts.data * weights[counts.indices]
    rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    values /= np.sqrt(np.bincount(rows, values**2))[rows]
    return csr_array((values, counts.indices, counts.indptr), counts.shape)


def hashed_runs(symbols: Hashes, longest: int) -> list[Hashes]:
    """The hash of every run of symbols, for each length from 1."""
    runs = [symbols * _MIXER]
    for length in range(1, longest):
        previous = runs[-1][:-1]
        runs.append(((previous ^ (previous >> np.uint64(29))) + symbols[length:]) * _MIXER)
    return runs


def _counts(symbols: Hashes, lengths: list[int], shortest: int, longest: int) -> csr_array:
    """`symbols` are those of all the texts, end to end. A run across two of them is dropped."""
    rows = np.repeat(np.arange(len(lengths), dtype=np.uint64) << np.uint64(BITS), lengths)
    cells = [
        (rows[: len(runs)] | runs >> np.uint64(64 - BITS))[rows[: len(runs)] == rows[more:]]
        for more, runs in enumerate(hashed_runs(symbols, longest)[shortest - 1 :], shortest - 1)
    ]
    found, times = np.unique(np.concatenate(cells).view(np.int64), return_counts=True)
    starts = np.searchsorted(found, np.arange(len(lengths) + 1) * COLUMNS).astype(np.int32)
    values, columns = 1 + np.log(times.astype(np.float32)), (found & COLUMNS - 1).astype(np.int32)
    return csr_array((values, columns, starts), (len(lengths), COLUMNS))
