"""EFND's text preparation (section 3): denoise, split, drop stop words, lemmatise."""

from collections.abc import Sequence
from functools import lru_cache

import regex
import simplemma
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from veristream.models.text import sentences

Document = list[list[str]]

SENTENCE_WORDS = 24  # a longer sentence continues in the next
UNKNOWN = 1  # 0 is padding

_WORD = regex.compile(r"\p{L}{2,30}")


def prepare(cleaned: str) -> Document:
    document = []
    for sentence in sentences(cleaned):
        lemmas = [_lemma(word) for word in _WORD.findall(sentence) if word not in ENGLISH_STOP_WORDS]
        document += [lemmas[at : at + SENTENCE_WORDS] for at in range(0, len(lemmas), SENTENCE_WORDS)]
    return document


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        self._ids = {word: index for index, word in enumerate(words, UNKNOWN + 1)}

    def __len__(self) -> int:
        return len(self._ids) + UNKNOWN + 1

    def encode(self, document: Document) -> list[list[int]]:
        return [[self._ids.get(word, UNKNOWN) for word in sentence] for sentence in document]


@lru_cache(100_000)
def _lemma(word: str) -> str:
    return simplemma.lemmatize(word, lang="en").lower()
