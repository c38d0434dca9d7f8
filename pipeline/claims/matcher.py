"""Which listed claims a post repeats, and what it makes of them. Each step is dearer, and sees fewer pairs.

1. Retrieve: the nearest claims by meaning and by letters.
2. Gate: a small network on each pair's likeness.
3. Rank: a cross-encoder, for whether the claim is the same.
4. Judge: natural language inference, for a second opinion and for the stance.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from more_itertools import constrained_batches, flatten, sliced, split_into, unique_everseen
from scipy.special import expit

from veristream.events import Place, Stance
from veristream.models.batches import Floats
from veristream.models.claims.letters import Grams, Letters, grams
from veristream.models.claims.likeness import ClaimText, PostText
from veristream.models.claims.models import ClaimModels, Pair
from veristream.models.cores import usable_cores
from veristream.models.meanings import Sentences
from veristream.models.passages import SENTENCE_CHARS, Run, sentences
from veristream.pipeline.claims.index import Claim, ClaimIndex, Nearby
from veristream.pipeline.item import Item
from veristream.pipeline.matching.tone import CLAIM_WORDS, telling_words

LEAD_CHARS = 1200  # of a text, which are always encoded
SPOTS = 4  # sentences past those that are encoded too, with their neighbours: those nearest by letters
RANKED, JUDGED = 4, 3  # pairs, at most, for a post and a list
# In a search, which has no threshold: the claims that each method retrieves, and the pairs that are ranked.
RETRIEVED, SEARCHED = 12, 8
RUNS = 48  # that one thread retrieves for at a time
BEHIND = 2.5  # in log-odds: a pair so far behind the best one of its passage goes no further


class Part(NamedTuple):
    """One of a post's texts."""

    place: Place
    reading: PostText
    comment: str  # how the author's own text begins, which may deny all the rest

    def candidates(self, near: Nearby, letters: Letters) -> list[Candidate]:
        runs, features = self.reading.compare(near.texts, near.vectors, letters)
        return [
            Candidate(claim, text, vector, self, run, figures)
            for claim, text, vector, run, figures in zip(*near, runs, features, strict=True)
        ]


@dataclass(frozen=True, slots=True)
class Candidate:
    claim: Claim
    text: ClaimText  # the claim as the models read it
    vector: Floats
    part: Part
    run: Run
    features: Floats

    @property
    def passage(self) -> str:
        passage = self.part.reading.passage(self.run)
        return passage if self.part.comment in passage else f"{self.part.comment} {passage}"

    @property
    def to_rank(self) -> Pair:
        return self.passage, " ".join(self.text.sentences)

    @property
    def to_judge(self) -> Pair:
        """Without the title, which may state the debunk."""
        return self.passage, self.text.claim

    def overlaps(self, other: Candidate) -> bool:
        return self.part is other.part and self.run[0] < other.run[1] and other.run[0] < self.run[1]


Order = list[tuple[float, Candidate]]  # with their log-odds


class ClaimMatch(NamedTuple):
    candidate: Candidate
    closeness: float
    sure: bool
    stance: Stance


class Matcher:
    """Holds the fact-checks and the moderators' fakes. No model is loaded until either has an entry."""

    def __init__(self, models: ClaimModels | None = None) -> None:
        self.models = models or ClaimModels()
        self.cores = ThreadPoolExecutor(usable_cores(), "claims")
        self.checks = ClaimIndex(self.models, cached=True)
        self.fakes = ClaimIndex(self.models, cached=False)  # `forget` must leave nothing on disk

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.checks.close()
        self.fakes.close()
        self.cores.shutdown(wait=False, cancel_futures=True)

    @property
    def has_claims(self) -> bool:
        return bool(self.checks or self.fakes)

    def read(self, items: Sequence[Item], *, small_talk: bool = False) -> list[list[Part]]:
        """Encode those of each post's texts that state anything, or with `small_talk` all of them."""
        texts = [[*_texts(item, small_talk)] for item in items]
        kept = {parts: self._kept(parts) for own in texts for _, parts, _ in own}
        vectors = self.models.encoder.of(tuple(parts) for parts, _ in kept.values())
        readings = {
            whole: PostText(parts, found, vectors[tuple(parts)], sum(map(len, whole)))
            for whole, (parts, found) in kept.items()
        }
        return [[Part(place, readings[parts], comment) for place, parts, comment in own] for own in texts]

    def candidates(
        self, index: ClaimIndex, posts: Sequence[list[Part]], count: int | None = None
    ) -> list[list[Candidate]]:
        def retrieve(parts: list[Part]) -> Iterator[list[Candidate]]:
            for part, near in zip(
                parts, index.candidates([one.reading for one in parts], count), strict=True
            ):
                yield part.candidates(near, self.models.letters) if near else []

        steps = constrained_batches(
            flatten(posts), RUNS, get_len=lambda one: len(one.reading.runs), strict=False
        )
        found = flatten(self.cores.map(lambda parts: [*retrieve(parts)], steps))
        return [[*flatten(own)] for own in split_into(found, map(len, posts))]

    def matches(self, index: ClaimIndex, posts: Sequence[list[Part]]) -> list[list[ClaimMatch]]:
        """The claims that each post is about, best first."""
        if not index:
            return [[] for _ in posts]
        heads = self.models.heads
        passing = [shortlist(self._gated(own), heads.asked, RANKED) for own in self.candidates(index, posts)]
        likely = [shortlist(own, heads.judged, JUDGED) for own in self._ranked(passing)]
        inferred = self.models.inference.of(one.to_judge for _, one in flatten(likely))

        def judged(order: Order) -> Iterator[ClaimMatch]:
            for ranked, one in order:
                same, sure = heads.same(ranked, outputs := inferred[one.to_judge])
                if same >= heads.cited:
                    # A title may state the claim or its debunk, so it cannot tell a stance.
                    stance = heads.stance(*one.to_judge, outputs) if one.claim.claim else "unclear"
                    yield ClaimMatch(one, float(expit(same - heads.cited)), sure, stance)

        return [sorted(judged(own), key=lambda one: _place(one.closeness, one.candidate)) for own in likely]

    def nearest(self, items: Sequence[Item], count: int) -> list[list[str]]:
        """The ids of each post's nearest fact-checks, best first, however far they are."""
        posts = self.read(items, small_talk=True)
        orders = [*map(self._gated, self.candidates(self.checks, posts, max(count, RETRIEVED)))]
        ranked = self._ranked([own[:SEARCHED] for own in orders])
        return [
            [one.claim.id for _, one in first + own[SEARCHED:]][:count]
            for first, own in zip(ranked, orders, strict=True)
        ]

    def _gated(self, candidates: list[Candidate]) -> Order:
        if not candidates:
            return []
        heads = self.models.heads
        return gated(heads.gate(np.stack([one.features for one in candidates])), candidates, heads.strictness)

    def _ranked(self, orders: list[Order]) -> list[Order]:
        heads, logits = self.models.heads, self.models.ranker.of(one.to_rank for _, one in flatten(orders))
        return [
            best_first((heads.rank(gate, logits[one.to_rank]), one) for gate, one in own) for own in orders
        ]

    def _kept(self, parts: Sentences) -> tuple[list[str], list[Grams]]:
        """The sentences that are encoded, with their letters."""
        found, kept = [grams(part) for part in parts], list(range(len(parts)))
        lead = int(np.searchsorted(np.cumsum([len(part) for part in parts]), LEAD_CHARS, "right"))
        if len(parts) > lead + 3:
            spots = (lead + number + step for number in self._spots(found[lead:]) for step in (-1, 0, 1))
            kept = sorted({*range(lead), *spots} - {len(parts)})
        return [parts[number] for number in kept], [found[number] for number in kept]

    def _spots(self, found: list[Grams]) -> list[int]:
        letters, cosines = self.models.letters, []
        for some in sliced(found, 64):
            rows = letters.rows([letters.telling(one, None) for one in some])
            cosines.append(np.maximum(self.checks.letter_cosines(rows), self.fakes.letter_cosines(rows)))
        best = np.concatenate(cosines)
        return [number for number in np.argsort(-best, kind="stable")[:SPOTS].tolist() if best[number]]


def _texts(item: Item, small_talk: bool) -> Iterator[tuple[Place, Sentences, str]]:
    """Each text's place and sentences, and the author's comment on it."""
    post = item.post
    texts: dict[Place, str] = {"text": post.text, "body": post.body, "quoted": post.quoted}
    texts["picture"] = f"{item.picture_words}\n{post.alt}".strip()
    split = {place: sentences(text) for place, text in texts.items() if text}
    own = split.get("text") or split.get("body") or [""]
    for place, parts in split.items():
        if parts and (small_talk or telling_words(" ".join(parts)) >= CLAIM_WORDS):
            yield place, tuple(parts), own[0] if parts is own else " ".join(own[:3])[:SENTENCE_CHARS]


def _place(merit: float, candidate: Candidate) -> tuple[float, str]:
    """Ids break ties, so that the order of the list does not."""
    return -merit, candidate.claim.id


def best_first(pairs: Iterable[tuple[float, Candidate]]) -> Order:
    return sorted(pairs, key=lambda one: _place(*one))


def gated(logits: Floats, candidates: list[Candidate], strictness: float) -> Order:
    """Best first, and each claim once."""
    logits = logits - strictness * np.array([one.part.reading.excess for one in candidates], np.float32)
    pairs = best_first(zip(logits.tolist(), candidates, strict=True))
    return list(unique_everseen(pairs, key=lambda one: one[1].claim.id))


def shortlist(order: Order, least: float, most: int) -> Order:
    """The pairs for the next model. Each passage's best comes first, so that one claim hides no other."""
    passing = [pair for pair in order if pair[0] >= least]
    leads = [max(best for best, other in passing if one.overlaps(other)) - logit for logit, one in passing]
    numbers = sorted(range(len(passing)), key=lambda number: leads[number] > 0)
    return [passing[number] for number in numbers if leads[number] <= BEHIND][:most]
