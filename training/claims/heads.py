"""Fits the heads after the gate, and the thresholds. Each is set on rows that a fold left out."""

from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from veristream.models.batches import Floats
from veristream.models.bundle import Weights, prefixed
from veristream.models.claims.heads import judged_inputs, stance_inputs
from veristream.models.claims.models import Pair
from veristream.pipeline.claims.matcher import RANKED, Candidate, shortlist
from veristream.training.claims.examples import ClaimExample, Kind, duplicate
from veristream.training.claims.gate import Gate, firsts, threshold
from veristream.training.claims.linear import LinearFolds, holding_back
from veristream.training.claims.stance import StancePair, fit_stance
from veristream.training.progress import say

Run = Callable[[list[Pair]], Floats]  # a network

# A false match counts for more than in the gate, as nearly all of real traffic matches nothing.
WEIGHTS: dict[Kind, float] = {
    "checkthat": 6,
    "claimnorm": 1,
    "framed": 0.3,
    "ordinary": 12,
    "true news": 5,
    "article": 4,
    "halved": 0.3,
}
# For a sure match. Citing by these weights would lose too many translations and allusions.
STRICT_WEIGHTS: dict[Kind, float] = {**WEIGHTS, "halved": 1}
# Shares of ordinary posts. The last two leave room under the budgets of 0.2% and 0.05% for other traffic.
ASKED, JUDGED, CITED, FLAGGED = 0.015, 0.003, 0.0009, 0.0002
TRUE_NEWS_FLAGGED = 0.003
POOLED_SCALE, STRICT_POOLED_SCALE = 0.02, 0.05


class Passed(NamedTuple):
    """A pair that passed the gate."""

    number: int  # of the example
    example: ClaimExample
    gate: float
    candidate: Candidate

    @property
    def right(self) -> bool:
        return self.candidate.claim.id in self.example.matches


def fit_heads(
    examples: list[ClaimExample], gate: Gate, stances: list[StancePair], rank: Run, infer: Run
) -> Weights:
    kinds = np.array([one.kind if one.share != "encoder" else "" for one in examples])
    asked = threshold(firsts(gate.orders)[kinds == "ordinary"], ASKED)
    passed = [
        Passed(number, example, *pair)
        for number, (example, order) in enumerate(zip(examples, gate.orders, strict=True))
        if kinds[number] in WEIGHTS
        for pair in shortlist(order, asked, RANKED)
    ]
    x = np.column_stack([[one.gate for one in passed], rank([one.candidate.to_rank for one in passed])])
    ranking, odds = _fit_same(passed, x.astype(np.float32), WEIGHTS)
    judged = threshold(_best(passed, odds, len(examples))[kinds == "ordinary"], JUDGED)
    likely, odds = [*compress(passed, odds >= judged)], odds[odds >= judged]

    inferred = infer([one.candidate.to_judge for one in likely])
    x = judged_inputs(odds, inferred)
    same, odds = _fit_same(likely, x, WEIGHTS, holding_back(x, POOLED_SCALE))
    whole, strict = _fit_same(likely, x, STRICT_WEIGHTS, holding_back(x, STRICT_POOLED_SCALE))
    stance, asserting = _fit_stance(likely, inferred, stances, infer([one[:2] for one in stances]))
    best = _best(likely, odds, len(examples))
    right = _best(likely, np.where([one.right for one in likely], odds, -np.inf), len(examples))
    cited = threshold(best[kinds == "ordinary"], CITED)
    asserted = _best(likely, np.where(asserting & (odds >= cited), strict, -np.inf), len(examples))
    budgets = {"ordinary": FLAGGED, "true news": TRUE_NEWS_FLAGGED}
    sure = max(cited, *(threshold(asserted[kinds == kind], share) for kind, share in budgets.items()))

    shares = (best > -np.inf, best >= cited, (best >= cited) & (right == best), asserted >= sure)
    for kind in sorted({one.example.kind for one in passed}):
        line = "judged {:.2%}, cite any {:.2%}, the right one first {:.2%}, flagged {:.2%}"
        say(
            f"{kind} ({(kinds == kind).sum():,}): "
            + line.format(*(one[kinds == kind].mean() for one in shares))
        )
    heads = {"gate": gate.weights, "rank": ranking, "same": same, "whole": whole, "stance": stance}
    return {key: value for name, head in heads.items() for key, value in prefixed(name, head).items()} | {
        "thresholds": np.array([asked, judged, cited, sure], np.float32),
        "strictness": np.array([gate.strictness], np.float32),
    }


def _best(pairs: list[Passed], odds: Floats, examples: int) -> Floats:
    """For each example, the highest log-odds of its pairs."""
    best = np.full(examples, -np.inf, np.float32)
    np.maximum.at(best, [one.number for one in pairs], odds)
    return best


def _fit_same(
    pairs: list[Passed], x: Floats, kinds: dict[Kind, float], scale: Floats | float = 1.0
) -> tuple[Weights, Floats]:
    """Return a head, and each pair's log-odds by the heads that did not see its fold."""
    folds, right = np.array([(one.example.fold, one.right) for one in pairs]).T
    weights = [kinds[one.example.kind] * (not duplicate(one.example, one.candidate)) for one in pairs]
    head = LinearFolds(x, right, np.array(weights, np.float32), folds, scale)
    return head.stored(), np.diff(head.held_out(x, folds))[:, 0]


def _fit_stance(
    likely: list[Passed], inferred: Floats, others: list[StancePair], theirs: Floats
) -> tuple[Weights, NDArray[np.bool_]]:
    """Return the head, and which of the likely pairs it reads as assertions."""
    known = np.array([one.right and bool(one.example.stance) for one in likely])
    pairs = [
        StancePair(
            *one.candidate.to_judge, one.example.stance or "unclear", one.example.kind, one.example.fold
        )
        for one in likely
    ]
    head, weights = fit_stance([*compress(pairs, known), *others], np.vstack([inferred[known], theirs]))
    inputs = np.stack([stance_inputs(*one[:2], row) for one, row in zip(pairs, inferred, strict=True)])
    chances = np.exp(head.held_out(inputs, np.array([one.fold for one in pairs])))
    return weights, chances[:, 0] >= weights["thresholds"][0]
