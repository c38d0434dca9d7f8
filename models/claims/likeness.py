"""How alike a text and some claims are, in a few figures for each pair."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from veristream.models.batches import Floats
from veristream.models.claims.letters import Grams, Letters, grams
from veristream.models.pairs import product, unit
from veristream.models.passages import Run, runs, sentences, surroundings

CLAIM_CHARS = 480  # of a claim, and of its title, that are read
POST_CHARS, ARTICLE_CHARS = 600, 3000  # between these, a longer text has more chances of a false match
RARE = 7.0  # the rarity of a name's or a number's letters

# The columns of `compare`. A figure of the best run is followed by that of the run's surroundings.
MEANING = slice(0, 2)  # cosines
SHARES, AMOUNTS = slice(2, 10), slice(10, 14)  # of common letters. An amount is log(1 + x)
BY_LETTERS = 8  # the share that is a cosine
MEANING_LEADS, LETTERS_LEADS = slice(18, 21), slice(21, 24)  # over rival claims. Lengths come before them
RIVALS = [0, 2, 5]  # the ranks of those rivals
TWIN = 0.85  # the cosine of two claims from which they are one, checked twice, and no rivals
LEAST_MEANING, LEAST_LETTERS = 0.4, 0.12  # cosines. Below both, a claim is no candidate and no rival


class ClaimText(NamedTuple):
    """A claim with its fact-check's title, as the matcher reads them."""

    sentences: tuple[str, ...]  # of both
    claim: str
    own: Grams  # of the claim
    all: Grams

    @classmethod
    def of(cls, claim: str, title: str) -> ClaimText:
        own, heading = _lead(claim), _lead(title) if title else []
        both, stated = tuple(dict.fromkeys(own + heading)), " ".join(own or heading)
        found = grams(stated)
        return cls(both, stated, found, grams(" ".join(both)) if own and heading else found)


def _lead(text: str) -> list[str]:
    parts = sentences(text[: 4 * CLAIM_CHARS])
    return parts[: bisect_right([*accumulate(map(len, parts))], CLAIM_CHARS)]


class PostText:
    """Sentences of a text of `chars` characters, with their letters and vectors, and the runs of them."""

    def __init__(self, parts: list[str], found: list[Grams], vectors: Floats, chars: int) -> None:
        self.excess = math.log(min(max(chars, POST_CHARS), ARTICLE_CHARS) / POST_CHARS)
        self.sentences, self.grams, self.runs = parts, found, runs(parts)
        self._sentence_vectors = vectors
        self._members = self._selecting(self.runs)
        self.vectors = unit(product(self._members, vectors))

    def passage(self, run: Run) -> str:
        start, end = surroundings(self.sentences, run)
        return " ".join(self.sentences[start:end])

    def compare(
        self, claims: Sequence[ClaimText], vectors: Floats, letters: Letters
    ) -> tuple[list[Run], Floats]:
        """Return each claim's best run, and its row of figures."""
        known = np.unique(np.concatenate(self.grams))
        weights, has = letters.weights[known], _marks(self.grams, known)
        own, whole = _marks([one.own for one in claims], known), _marks([one.all for one in claims], known)
        own_size, whole_size = np.array(
            [(letters.weights[one.own].sum() + 1, letters.weights[one.all].sum() + 1) for one in claims]
        ).T

        in_runs = (product(self._members, has) > 0) * weights
        cosines = product(in_runs, whole.T) / np.sqrt(np.outer(in_runs.sum(1) + 1, whole_size))
        best = [self.runs[number] for number in (product(self.vectors, vectors.T) + cosines).argmax(0)]

        members = self._selecting([*best, *(surroundings(self.sentences, run) for run in best)])
        shape = 2, len(claims), -1  # the run and its surroundings, for each claim
        held = (product(members, has) > 0).reshape(shape) * weights
        size, with_own, with_whole = held.sum(2) + 1, (held * own).sum(2), (held * whole).sum(2)
        passages = product(members, self._sentence_vectors).reshape(shape)
        features = [
            (passages * vectors).sum(2) / np.linalg.norm(passages, axis=2),
            with_own / own_size,
            with_whole / whole_size,
            with_whole / size,
            with_whole / np.sqrt(size * whole_size),
            np.log1p(with_whole / 100),
            np.log1p((held * whole * (weights > RARE**2)).sum(2) / 100),
            np.log(np.stack([own_size, whole_size]) + 100),
            np.log(size + 100),
        ]
        figures = np.concatenate(features).T
        return best, np.hstack([figures, leads(figures, vectors, best)]).astype(np.float32)

    def _selecting(self, chosen: list[Run]) -> Floats:
        (starts, ends), places = np.array(chosen).T[..., None], np.arange(len(self.sentences))
        selection: Floats = ((starts <= places) & (places < ends)).astype(np.float32)
        return selection


def leads(figures: Floats, vectors: Floats, best: list[Run]) -> Floats:
    """A passage that is as near to many different claims shares their topic, and repeats none."""
    starts, ends = np.array(best).T
    rivals = (product(vectors, vectors.T) < TWIN) & (starts[:, None] < ends) & (starts < ends[:, None])
    found = []
    for cosines, least in (
        (figures[:, MEANING.start], LEAST_MEANING),
        (figures[:, BY_LETTERS], LEAST_LETTERS),
    ):
        others = np.pad(np.where(rivals, cosines, 0), ((0, 0), (0, max(RIVALS)))).clip(least)
        found.append(cosines[:, None] + np.sort(-others)[:, RIVALS])
    return np.hstack([found[0], found[1].clip(0)])  # a translation is behind every rival by letters


def _marks(texts: Sequence[Grams], known: Grams) -> NDArray[np.float32]:
    """[texts, known]: 1 where a text has that run of letters."""
    found = np.concatenate(texts)
    places, owners = np.searchsorted(known, found), np.repeat(np.arange(len(texts)), [*map(len, texts)])
    hits = np.append(known, -1)[places] == found
    marks = np.zeros((len(texts), len(known)), np.float32)
    marks[owners[hits], places[hits]] = 1
    return marks
