"""Which listed claims a post repeats, and what it makes of them. Each step is dearer, and sees fewer pairs.

1. Retrieve: the nearest claims by meaning and by letters.
2. Gate: a small network on each pair's likeness.
3. Judge: natural language inference, for the same claim and for the stance.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from more_itertools import sliced, unique_everseen
from scipy.special import expit

from veristream.events import Place, Post, Stance
from veristream.models.batches import Floats
from veristream.models.claims.letters import Grams, grams
from veristream.models.claims.likeness import PostText
from veristream.models.claims.models import ClaimModels
from veristream.models.cores import usable_cores
from veristream.models.passages import SENTENCE_CHARS, Run, sentences
from veristream.pipeline.claims.index import Claim, ClaimIndex
from veristream.pipeline.matching.tone import CLAIM_WORDS, telling_words

LEAD_CHARS = 1200  # of a text, which are always encoded
SPOTS = 4  # sentences past those that are encoded too, with their neighbours: those nearest by letters
JUDGED = 3  # pairs, at most, for a post and a list
BEHIND = 2.5  # in log-odds: a pair so far behind the best one of its passage is not judged


class Part(NamedTuple):
    """One of a post's texts."""

    place: Place
    reading: PostText
    comment: str  # how the author's own text begins, which may deny all the rest


@dataclass(frozen=True, slots=True)
class Candidate:
    claim: Claim
    stated: str  # the claim as the models read it
    part: Part
    run: Run
    features: Floats

    @property
    def passage(self) -> str:
        passage = self.part.reading.passage(self.run)
        return passage if self.part.comment in passage else f"{self.part.comment} {passage}"

    def overlaps(self, other: "Candidate") -> bool:
        return self.part is other.part and self.run[0] < other.run[1] and other.run[0] < self.run[1]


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
        self.checks = ClaimIndex(self.models, self.cores, cached=True)
        self.fakes = ClaimIndex(self.models, self.cores, cached=False)  # `forget` must leave nothing on disk

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.checks.close()
        self.fakes.close()
        self.cores.shutdown(wait=False, cancel_futures=True)

    @property
    def has_claims(self) -> bool:
        return bool(self.checks or self.fakes)

    def read(self, post: Post, picture_words: str = "", *, small_talk: bool = False) -> list[Part]:
        """Encode those of a post's texts that state anything, or with `small_talk` all of them."""
        texts: dict[Place, str] = {"text": post.text, "body": post.body, "quoted": post.quoted}
        texts["picture"] = f"{picture_words}\n{post.alt}".strip()
        split = {place: sentences(text) for place, text in texts.items() if text}
        own = split.get("text") or split.get("body") or [""]
        return [
            Part(place, self._reading(parts), own[0] if parts is own else " ".join(own[:3])[:SENTENCE_CHARS])
            for place, parts in split.items()
            if parts and (small_talk or telling_words(" ".join(parts)) >= CLAIM_WORDS)
        ]

    def candidates(self, index: ClaimIndex, parts: list[Part], count: int | None = None) -> list[Candidate]:
        found = []
        for part in parts:
            claims, texts, vectors = index.candidates(part.reading, count)
            if claims:
                runs, features = part.reading.compare(texts, vectors, self.models.letters)
                for claim, text, run, figures in zip(claims, texts, runs, features, strict=True):
                    found.append(Candidate(claim, text.claim, part, run, figures))
        return found

    def matches(self, index: ClaimIndex, parts: list[Part]) -> list[ClaimMatch]:
        """The claims that the post is about, best first."""
        heads, ranked = self.models.heads, self._ranked(self.candidates(index, parts))
        return [
            # A title may state the claim or its debunk, so it cannot tell a stance.
            ClaimMatch(
                one,
                float(expit(same - heads.cited)),
                same >= heads.sure,
                stance if one.claim.claim else "unclear",
            )
            for same, stance, one in self._judged(ranked)
            if same >= heads.cited
        ]

    def nearest(self, post: Post, picture_words: str, count: int) -> list[str]:
        """The ids of the nearest fact-checks, best first, however far they are."""
        parts = self.read(post, picture_words, small_talk=True)
        ranked = self._ranked(self.candidates(self.checks, parts, count))
        order = [*(one for *_, one in self._judged(ranked)), *(one for _, one in ranked)]
        return list(dict.fromkeys(one.claim.id for one in order))[:count]

    def _ranked(self, candidates: list[Candidate]) -> list[tuple[float, Candidate]]:
        if not candidates:
            return []
        heads = self.models.heads
        return ranked(
            heads.gate(np.stack([one.features for one in candidates])), candidates, heads.strictness
        )

    def _judged(self, ranked: list[tuple[float, Candidate]]) -> list[tuple[float, Stance, Candidate]]:
        heads, judged = self.models.heads, []
        for gate, one in shortlist(ranked, heads.asked):
            pair = one.passage, one.stated
            inferred = self.models.inference.remembered(*pair)
            judged.append((heads.same(gate, inferred), heads.stance(*pair, inferred), one))
        return sorted(judged, key=lambda answer: -answer[0])

    def _reading(self, parts: list[str]) -> PostText:
        found = [grams(part) for part in parts]
        ends = np.cumsum([len(part) for part in parts])
        lead = int(np.searchsorted(ends, LEAD_CHARS, "right"))
        if len(parts) > lead + 3:
            spots = (lead + number + step for number in self._spots(found[lead:]) for step in (-1, 0, 1))
            kept = sorted({*range(lead), *spots} - {len(parts)})
            parts, found = [parts[number] for number in kept], [found[number] for number in kept]
        return PostText(parts, found, self.models.encoder.remembered(tuple(parts)), int(ends[-1]))

    def _spots(self, found: list[Grams]) -> list[int]:
        letters, cosines = self.models.letters, []
        for some in sliced(found, 64):
            rows = letters.rows([letters.telling(one, None) for one in some])
            cosines.append(np.maximum(self.checks.letter_cosines(rows), self.fakes.letter_cosines(rows)))
        best = np.concatenate(cosines)
        return [number for number in np.argsort(-best, kind="stable")[:SPOTS].tolist() if best[number]]


def ranked(logits: Floats, candidates: list[Candidate], strictness: float) -> list[tuple[float, Candidate]]:
    """Best first, and each claim once. Ids break ties, so that the order of the list does not."""
    logits = logits - strictness * np.array([one.part.reading.excess for one in candidates], np.float32)
    pairs = sorted(zip(logits.tolist(), candidates, strict=True), key=lambda one: (-one[0], one[1].claim.id))
    return list(unique_everseen(pairs, key=lambda one: one[1].claim.id))


def shortlist(ranked: list[tuple[float, Candidate]], least: float) -> list[tuple[float, Candidate]]:
    """The pairs for the costly model. Each passage's best comes first, so that one claim hides no other."""
    passing = [pair for pair in ranked if pair[0] >= least]
    leads = [max(best for best, other in passing if one.overlaps(other)) - logit for logit, one in passing]
    order = sorted(range(len(passing)), key=lambda number: leads[number] > 0)
    return [passing[number] for number in order if leads[number] <= BEHIND][:JUDGED]
