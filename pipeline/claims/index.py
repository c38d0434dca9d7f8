"""A list of claims that may change while it is searched."""

import sys
import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from more_itertools import flatten
from scipy.sparse import csr_array

from veristream.events import FactCheck, Truth
from veristream.models.batches import Floats
from veristream.models.claims.letters import Grams
from veristream.models.claims.likeness import LEAST_LETTERS, LEAST_MEANING, ClaimText, PostText
from veristream.models.claims.models import ClaimModels
from veristream.models.claims.networks import WIDTH
from veristream.models.pairs import unit
from veristream.pipeline.claims.cache import ClaimCache
from veristream.pipeline.claims.nearest import ByLetters, ByMeaning, Rows, Vector, as_bytes

LETTERED, ENCODED = 4096, 32  # claims in one step of indexing
FEW = 64  # so many claims are encoded before the next post is searched
NEAREST = 6  # by meaning, by one sentence's letters, and by all the letters
# A text stops here unless some claim has this much: its cosine by meaning, plus half of that by letters.
WORTH_COMPARING = 0.68  # on validation, that is 77% of ordinary tweets and 0.2% of matches


@dataclass(frozen=True, slots=True)
class Claim:
    """A fact-check, or the words of a post that a moderator labelled fake."""

    id: str
    claim: str
    title: str = ""
    truth: Truth = "unrated"
    rating: str | None = None
    url: str | None = None
    publisher: str | None = None

    @classmethod
    def of(cls, check: FactCheck) -> Claim:
        rating, publisher = (words and sys.intern(words) for words in (check.rating, check.publisher))
        claim, title = check.claim or "", check.title or ""
        return cls(check.id, claim, title, check.truth or "unrated", rating, check.url, publisher)

    @property
    def text(self) -> tuple[str, str]:
        return self.claim, self.title


class Nearby(NamedTuple):
    claims: list[Claim]
    texts: list[ClaimText]
    vectors: Floats


class ClaimIndex:
    """`put` and `remove` return at once, on any thread, and a thread of its own does the indexing.

    That is by letters first, which is quick, and then by meaning. In between a claim is already found,
    unless the post shares no rare letters with it.
    """

    def __init__(self, models: ClaimModels, *, cached: bool) -> None:
        self._models, self._cached = models, cached
        self._claims: list[Claim | None] = []  # by row
        self._rows: dict[Hashable, int] = {}
        self._by_letters, self._by_meaning = ByLetters(), ByMeaning()
        self._lettered = 0  # the rows before this one
        self._unencoded: list[int] = []
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._failure: BaseException | None = None
        self._text = lru_cache(4096)(ClaimText.of)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def waiting(self) -> int:
        """How many claims are not yet found by their meaning."""
        return len(self._claims) - self._lettered + len(self._unencoded)

    def put(self, key: Hashable, claim: Claim) -> None:
        with self._changed:
            if (
                (row := self._rows.get(key)) is not None
                and (old := self._claims[row])
                and old.text == claim.text
            ):
                self._claims[row] = claim
                return
            self.remove(key)
            self._rows[key] = len(self._claims)
            self._claims.append(claim)
            if not (self._thread or self._failure):
                self._thread = threading.Thread(target=self._index, name="claims", daemon=True)
                self._thread.start()

    def remove(self, key: Hashable) -> None:
        with self._changed:
            if (row := self._rows.pop(key, None)) is not None:
                self._claims[row] = None
                if row < self._lettered:
                    self._by_meaning.erase(row)

    def settle(self, *, letters: int = LETTERED, meaning: int = FEW, seconds: float | None = None) -> bool:
        """Wait for each kind of indexing, unless more than so many claims are left for it.

        Returns whether that ended in time, or raises what stopped it, such as BundleError.
        """

        def settled() -> bool:
            unlettered = len(self._claims) - self._lettered
            if unlettered:
                return bool(self._lettered) and unlettered > letters
            return not 0 < len(self._unencoded) <= meaning

        with self._changed:
            done = self._changed.wait_for(lambda: self._failure or settled(), seconds)
        if self._failure:
            raise self._failure
        return bool(done)

    def finish(self, seconds: float | None = None) -> bool:
        """As `settle`, however many claims are left."""
        return self.settle(letters=sys.maxsize, meaning=sys.maxsize, seconds=seconds)

    def close(self) -> None:
        """Stop indexing. A download is not waited for."""
        with self._changed:
            self._failure, thread = self._failure or RuntimeError("the index is closed"), self._thread
            self._changed.notify_all()
        if thread and self._lettered:
            thread.join()

    def letter_cosines(self, texts: csr_array) -> Floats:
        """For each text, that of its nearest claim."""
        owners, _, cosines = self._by_letters.cosines(texts, LEAST_LETTERS)
        best = np.zeros(texts.shape[0], np.float32)
        np.maximum.at(best, owners, cosines)
        return best

    def candidates(self, readings: Sequence[PostText], count: int | None = None) -> list[Nearby | None]:
        """For each text, the claims that are near enough, or at least `count` however far."""
        letters, most = self._models.letters, max(count or 0, NEAREST)
        queries = [[letters.telling(found, None) for found in one.grams] for one in readings]
        queries = [[*own, np.unique(np.concatenate(own))] if len(own) > 1 else own for own in queries]
        owners, rows, cosines = self._by_letters.cosines(letters.rows([*flatten(queries)]), LEAST_LETTERS)
        ends = np.cumsum([len(own) for own in queries])
        cuts = np.searchsorted(owners, ends[:-1])
        by_letters = zip(
            np.split(np.isin(owners + 1, ends), cuts),
            np.split(rows, cuts),
            np.split(cosines, cuts),
            strict=True,
        )
        by_meaning = self._by_meaning.nearest([one.vectors for one in readings], most)
        least = -np.inf if count or self.waiting else WORTH_COMPARING
        found: list[Nearby | None] = []
        for one, (whole, rows, cosines), (near, meanings) in zip(
            readings, by_letters, by_meaning, strict=True
        ):
            claims, best = {}, np.argsort(-cosines)[: 4 * NEAREST]
            both = self._by_meaning.cosines(rows[best], one.vectors) + cosines[best] / 2
            if (meanings > least).any() or (both > least).any():
                enough = meanings > (-np.inf if count else LEAST_MEANING)
                claims = self._best(near[enough], meanings[enough], most)
                for kept in (whole, ~whole):
                    claims |= self._best(rows[kept], cosines[kept], most)
            found.append(self._nearby(claims) if claims else None)
        return found

    def _nearby(self, claims: dict[int, Claim]) -> Nearby:
        texts = [self._text(*claim.text) for claim in claims.values()]
        vectors = self._by_meaning.vectors([*claims])
        if late := np.flatnonzero(~vectors.any(1)).tolist():
            vectors[late] = unit(np.array(self._encode([texts[number] for number in late]), np.float32))
        return Nearby([*claims.values()], texts, vectors)

    def _best(self, rows: Rows, cosines: Floats, count: int) -> dict[int, Claim]:
        found: dict[int, Claim] = {}
        for row in rows[np.argsort(-cosines, kind="stable")].tolist():
            if claim := self._claims[row]:
                found[row] = claim
                if len(found) == count:
                    break
        return found

    def _encode(self, texts: list[ClaimText]) -> list[Vector]:
        found = iter(self._models.encoder.run([text.sentences for text in texts if text.sentences]))
        return [
            as_bytes(next(found).sum(0)) if text.sentences else np.zeros(WIDTH, np.int8) for text in texts
        ]

    def _index(self) -> None:
        try:
            self._models.load()  # so that if one cannot be loaded, no post is blamed
            name = f"{self._models.encoder.name}-{self._models.letters.name}"
            cache = ClaimCache(name) if self._cached else None
            while True:
                with self._changed:
                    self._changed.notify_all()
                    if self._failure or not self.waiting:
                        self._thread = None
                        return
                    new = self._claims[self._lettered : self._lettered + LETTERED]
                if new:
                    self._add_letters(new, cache)
                else:
                    self._add_meanings(cache)
        except Exception as error:
            with self._changed:
                self._failure = self._failure or error
                self._changed.notify_all()

    def _add_letters(self, new: Sequence[Claim | None], cache: ClaimCache | None) -> None:
        texts = [claim.text if claim else ("", "") for claim in new]
        known = cache.get(texts) if cache else {}
        found = [known[text][0] if text in known else self._telling(ClaimText.of(*text)) for text in texts]
        self._by_meaning.grow(self._lettered + len(new))
        self._by_letters.add(found, self._models.letters)
        with self._changed:
            for row, text in enumerate(texts, self._lettered):
                if self._claims[row] and text in known:
                    self._by_meaning.put(row, known[text][1])
                elif self._claims[row]:
                    self._unencoded.append(row)
            self._lettered += len(new)

    def _add_meanings(self, cache: ClaimCache | None) -> None:
        rows = self._unencoded[-ENCODED:]  # the newest first
        claims = {row: claim for row in rows if (claim := self._claims[row])}
        texts = [ClaimText.of(*claim.text) for claim in claims.values()]
        done = dict(
            zip(claims, zip(map(self._telling, texts), self._encode(texts), strict=True), strict=True)
        )
        if cache:
            cache.put({claim.text: done[row] for row, claim in claims.items()})
        with self._changed:
            for row in filter(self._claims.__getitem__, claims):
                self._by_meaning.put(row, done[row][1])
            del self._unencoded[-len(rows) :]

    def _telling(self, text: ClaimText) -> Grams:
        return self._models.letters.telling(text.all)
