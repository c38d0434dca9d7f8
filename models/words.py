"""Counts of words, word pairs and runs of letters, hashed into a fixed number of columns."""

import zlib
from collections.abc import Iterable, Sequence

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
    hashed = ([zlib.crc32(token.encode()) for token in _TOKEN.findall(text)] for text in texts)
    return _counts(hashed_runs(np.array(tokens, np.uint64), 2) for tokens in hashed)


def letters(texts: Sequence[str]) -> csr_array:
    """Runs of two to five characters, which survive misspelling and need no spaces between words."""
    coded = (np.frombuffer(f" {text} ".encode("utf-32-le") if text else b"", np.uint32) for text in texts)
    return _counts(hashed_runs(characters.astype(np.uint64), 5)[1:] for characters in coded)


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


def _counts(texts: Iterable[list[Hashes]]) -> csr_array:
    columns, counts = [np.zeros(0, np.int32)], [np.zeros(0, np.float32)]
    for runs in texts:
        found, times = np.unique(np.concatenate(runs) >> np.uint64(64 - BITS), return_counts=True)
        columns.append(found.astype(np.int32))
        counts.append(times.astype(np.float32))
    starts = np.cumsum([len(found) for found in columns], dtype=np.int32)
    values = 1 + np.log(np.concatenate(counts))
    return csr_array((values, np.concatenate(columns), starts), (len(starts) - 1, COLUMNS))
