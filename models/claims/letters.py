"""Runs of four letters, which match names and numbers that an encoder blurs."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import regex
import xxhash
from numpy.typing import NDArray
from scipy.sparse import csr_array

from veristream.models.batches import Floats
from veristream.models.words import hashed_runs

Grams = NDArray[np.int32]  # distinct hashes, in order

BITS = 20
COLUMNS = 2**BITS
STEPS = 16  # of a stored rarity, in one nat
COMMON = 4.5  # a run of less rarity is in over 1% of some language's texts, and retrieves nothing
TELLING = 96  # of a claim's runs, the rarest so many are indexed

_ACCENTS = regex.compile(r"[\u0300-\u036f\u064b-\u065f]")
_GAPS = regex.compile(r"\W+")
_SYLLABLE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")


def grams(cleaned: str) -> Grams:
    if not cleaned.isascii():  # a Chinese character counts as two letters
        cleaned = _SYLLABLE.sub(r"\g<0>\g<0>", _ACCENTS.sub("", unicodedata.normalize("NFD", cleaned)))
    letters = np.frombuffer(_GAPS.sub(" ", f" {cleaned} ").encode("utf-32-le"), np.uint32)
    found = np.sort((hashed_runs(letters.astype(np.uint64), 4)[-1] >> np.uint64(64 - BITS)).astype(np.int32))
    return np.concatenate([found[:1], found[1:][found[1:] != found[:-1]]])


class Letters:
    """Rarities come from training and not from the user's list, so one entry never affects another."""

    def __init__(self, rarity: NDArray[np.uint8]) -> None:
        self.name = xxhash.xxh3_64_hexdigest(rarity.tobytes())
        self.weights: Floats = np.square(rarity / STEPS, dtype=np.float32)

    def telling(self, found: Grams, most: int | None = TELLING) -> Grams:
        rare = found[self.weights[found] > COMMON**2]
        if most is None or len(rare) <= most:
            return rare
        return np.sort(rare[np.argsort(-self.weights[rare], kind="stable")[:most]])

    def rows(self, texts: Sequence[Grams]) -> csr_array:
        """Unit vectors, so that their products are cosines."""
        lengths = np.fromiter(map(len, texts), np.int32, len(texts))
        starts = np.zeros(len(texts) + 1, np.int32)
        np.cumsum(lengths, out=starts[1:])
        columns = np.concatenate(texts)
        matrix = csr_array((self.weights[columns], columns, starts), (len(texts), COLUMNS))
        matrix.data /= np.repeat(matrix.sum(1), lengths)
        np.sqrt(matrix.data, out=matrix.data)
        return matrix
