"""Fits the three heads and their thresholds. Each threshold is set on rows that a fold left out."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from veristream.models.batches import Floats
from veristream.models.bundle import Weights, prefixed
from veristream.models.claims.heads import judged_inputs, layers, stance_inputs
from veristream.models.claims.likeness import (
    AMOUNTS,
    BY_LETTERS,
    LETTERS_LEADS,
    MEANING,
    MEANING_LEADS,
    SHARES,
)
from veristream.pipeline.claims.matcher import Candidate, ranked, shortlist
from veristream.training.claims.examples import FOLDS, ClaimExample, Kind
from veristream.training.claims.linear import LinearFolds
from veristream.training.claims.listwise import Options, averaged, fit_folds
from veristream.training.claims.stance import StancePair, fit_stance
from veristream.training.progress import say

Infer = Callable[[list[tuple[str, str]]], Floats]  # passages and claims, to the costly model's outputs


class Weight(NamedTuple):
    """Of a kind of post."""

    gate: float
    same: float  # here a false match counts for more, as nearly all of real traffic matches nothing
    translated: float = 0  # of its copy in `_translated`


WEIGHTS: dict[Kind, Weight] = {
    "checkthat": Weight(10, 6, 1),
    "claimnorm": Weight(1.5, 1, 0.3),
    "framed": Weight(0.3, 0.3, 0.6),
    "ordinary": Weight(4, 12),
    "true news": Weight(3, 5),
    "article": Weight(2, 4),
    "padded": Weight(4, 0),
}
POOLED_SCALE = 0.02
DUPLICATE = 0.85  # a wrong claim with this cosine to a post is usually the right one, checked again
# Shares of ordinary posts. The last two leave room under the budgets of 0.2% and 0.05% for sampling error.
ASKED, CITED, FLAGGED = 0.01, 0.0012, 0.0003
TRUE_NEWS_FLAGGED, ARTICLES_CITED = 0.003, 0.015
_NONE = np.zeros(0, np.float32)


class Judged(NamedTuple):
    """A pair that passed the gate."""

    number: int  # of the example
    example: ClaimExample
    gate: float
    candidate: Candidate

    @property
    def right(self) -> bool:
        return self.candidate.claim.id in self.example.matches


def fit_heads(examples: list[ClaimExample], stances: list[StancePair], infer: Infer) -> Weights:
    kinds = np.array([one.kind for one in examples])
    gates = fit_folds([choice for one in examples if one.candidates for choice in _choices(one)], FOLDS)
    logits = [layers(_features(one), gates[one.fold]) if one.candidates else _NONE for one in examples]
    strictness = _strictness(examples, logits)
    orders = [ranked(own, one.candidates, strictness) for own, one in zip(logits, examples, strict=True)]
    asked = _threshold(_firsts(orders)[kinds == "ordinary"], ASKED)

    judged = [
        Judged(number, example, *pair)
        for number, (example, order) in enumerate(zip(examples, orders, strict=True))
        if WEIGHTS[example.kind].same
        for pair in shortlist(order, asked)
    ]
    texts = [(one.candidate.passage, one.candidate.stated) for one in judged]
    inferred, folds = infer(texts), np.array([one.example.fold for one in judged])
    same, odds = _fit_same(judged, inferred)

    known = [number for number, one in enumerate(judged) if one.right and one.example.stance]
    own = [
        StancePair(*texts[n], judged[n].example.stance or "unclear", kinds[judged[n].number], folds[n])
        for n in known
    ]
    head, stance = fit_stance(
        own + stances, np.vstack([inferred[known], infer([one[:2] for one in stances])])
    )
    inputs = np.stack([stance_inputs(*pair, row) for pair, row in zip(texts, inferred, strict=True)])
    asserting = np.exp(head.held_out(inputs, folds)[:, 0]) >= stance["thresholds"][0]

    def best_of(kept: NDArray[np.bool_]) -> Floats:
        """For each example, the highest log-odds of its kept pairs."""
        best = np.full(len(examples), -np.inf, np.float32)
        np.maximum.at(best, np.array([one.number for one in judged])[kept], odds[kept])
        return best

    best, asserted, right = map(best_of, (folds >= 0, asserting, np.array([one.right for one in judged])))
    cited = _threshold(best[kinds == "ordinary"], CITED)
    budgets = {"ordinary": FLAGGED, "true news": TRUE_NEWS_FLAGGED}
    sure = max(cited, *(_threshold(asserted[kinds == kind], share) for kind, share in budgets.items()))
    shares = (best > -np.inf, best >= cited, (best >= cited) & (right == best), asserted >= sure)
    for kind in sorted({one.example.kind for one in judged}):
        line = "judged {:.2%}, cite any {:.2%}, the right one first {:.2%}, flagged {:.2%}"
        say(
            f"{kind} ({(kinds == kind).sum():,}): "
            + line.format(*(one[kinds == kind].mean() for one in shares))
        )
    heads = prefixed("gate", averaged(gates)) | prefixed("same", same) | prefixed("stance", stance)
    return heads | {
        "thresholds": np.array([asked, cited, sure], np.float32),
        "strictness": np.array([strictness], np.float32),
    }


def _features(example: ClaimExample) -> Floats:
    return np.stack([one.features for one in example.candidates])


def _firsts(orders: list[list[tuple[float, Candidate]]]) -> Floats:
    return np.array([order[0][0] if order else -np.inf for order in orders], np.float32)


def _strictness(examples: list[ClaimExample], logits: list[Floats]) -> float:
    """The least at which few enough articles come as near to a claim as the tweets that cite one."""

    def firsts(kind: Kind, strictness: float) -> Floats:
        pairs = zip(logits, examples, strict=True)
        return _firsts([ranked(own, one.candidates, strictness) for own, one in pairs if one.kind == kind])

    near = _threshold(firsts("ordinary", 0), CITED)
    enough = (step / 4 for step in range(12) if (firsts("article", step / 4) > near).mean() <= ARTICLES_CITED)
    return next(enough, 3)


def _threshold(logits: Floats, share: float) -> float:
    """The log-odds that this share of posts reach. It never lets pass a pair that is plainly no match."""
    return max(-3.0, float(np.quantile(logits, 1 - share, method="higher")))


def _translated(features: Floats, example: ClaimExample) -> Floats:
    """All our pairs share a language. This copy has lost most of its letters, as a translation would."""
    faded, draw = features.copy(), len(example.post.text)
    letters, meaning = (draw % 11 / 16) ** 2, 0.99 - draw % 7 / 60  # the shares that are kept
    faded[:, SHARES] *= letters
    faded[:, AMOUNTS] = np.log1p(np.expm1(features[:, AMOUNTS]) * letters)
    faded[:, MEANING] *= meaning
    lost = features - faded
    faded[:, MEANING_LEADS] -= lost[:, [MEANING.start]]
    faded[:, LETTERS_LEADS] = (features[:, LETTERS_LEADS] - lost[:, [BY_LETTERS]]).clip(0)
    return faded


def _duplicate(example: ClaimExample, candidate: Candidate) -> bool:
    """Taken as wrong, these would teach the heads to refuse a claim in another language."""
    wrong = bool(example.matches) and candidate.claim.id not in example.matches
    return wrong and candidate.features[MEANING.start] > DUPLICATE


def _choices(example: ClaimExample) -> Iterator[Options]:
    right = np.array([one.claim.id in example.matches for one in example.candidates])
    kept = np.array([not _duplicate(example, one) for one in example.candidates])
    features, right = _features(example)[kept], right[kept]
    if kept.any():
        yield Options(features, right, WEIGHTS[example.kind].gate, example.fold)
    if kept.any() and example.matches:
        yield Options(_translated(features, example), right, WEIGHTS[example.kind].translated, example.fold)


def _fit_same(judged: list[Judged], inferred: Floats) -> tuple[Weights, Floats]:
    """Return the head, and each pair's log-odds by the heads that did not see its fold."""
    x = judged_inputs(np.array([one.gate for one in judged], np.float32), inferred)
    folds, right = np.array([(one.example.fold, one.right) for one in judged]).T
    weights = [
        WEIGHTS[one.example.kind].same * (not _duplicate(one.example, one.candidate)) for one in judged
    ]
    head = LinearFolds(x, right, np.array(weights, np.float32), folds, POOLED_SCALE)
    return head.stored(), np.diff(head.held_out(x, folds))[:, 0]
