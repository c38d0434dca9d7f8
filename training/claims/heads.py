"""Fits the heads after the gate, and the thresholds. Each is set on rows that a fold left out."""

from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from veristream.models.batches import Floats
from veristream.models.bundle import Weights, prefixed
from veristream.models.claims.heads import stance_inputs
from veristream.models.claims.models import Pair
from veristream.pipeline.claims.matcher import RANKED, Candidate, shortlist
from veristream.training.claims.examples import ClaimExample, Kind, duplicate
from veristream.training.claims.gate import Gate, firsts, threshold
from veristream.training.claims.linear import LinearFolds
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
}
# Shares of ordinary posts. The last two leave room under the budgets of 0.2% and 0.05% for other traffic.
ASKED, CITED, FLAGGED = 0.015, 0.0012, 0.0002
TRUE_NEWS_FLAGGED = 0.003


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
    same, odds = _fit_same(passed, rank([one.candidate.to_rank for one in passed]))

    def best_of(kept: NDArray[np.bool_]) -> Floats:
        """For each example, the highest log-odds of its kept pairs."""
        best = np.full(len(examples), -np.inf, np.float32)
        np.maximum.at(best, np.array([one.number for one in passed])[kept], odds[kept])
        return best

    best, right = best_of(np.isfinite(odds)), best_of(np.array([one.right for one in passed]))
    cited = threshold(best[kinds == "ordinary"], CITED)
    stance, asserting = _fit_stance(passed, odds >= cited, stances, infer)
    asserted, budgets = best_of(asserting), {"ordinary": FLAGGED, "true news": TRUE_NEWS_FLAGGED}
    sure = max(cited, *(threshold(asserted[kinds == kind], share) for kind, share in budgets.items()))

    shares = (best > -np.inf, best >= cited, (best >= cited) & (right == best), asserted >= sure)
    for kind in sorted({one.example.kind for one in passed}):
        line = "ranked {:.2%}, cite any {:.2%}, the right one first {:.2%}, flagged {:.2%}"
        say(
            f"{kind} ({(kinds == kind).sum():,}): "
            + line.format(*(one[kinds == kind].mean() for one in shares))
        )
    heads = prefixed("gate", gate.weights) | prefixed("same", same) | prefixed("stance", stance)
    return heads | {
        "thresholds": np.array([asked, cited, sure], np.float32),
        "strictness": np.array([gate.strictness], np.float32),
    }


def _fit_same(passed: list[Passed], ranked: Floats) -> tuple[Weights, Floats]:
    """Return the head, and each pair's log-odds by the heads that did not see its fold."""
    x = np.column_stack([[one.gate for one in passed], ranked]).astype(np.float32)
    folds, right = np.array([(one.example.fold, one.right) for one in passed]).T
    weights = [WEIGHTS[one.example.kind] * (not duplicate(one.example, one.candidate)) for one in passed]
    head = LinearFolds(x, right, np.array(weights, np.float32), folds)
    return head.stored(), np.diff(head.held_out(x, folds))[:, 0]


def _fit_stance(
    passed: list[Passed], cited: NDArray[np.bool_], others: list[StancePair], infer: Run
) -> tuple[Weights, NDArray[np.bool_]]:
    """Return the head, and which of the cited pairs it reads as assertions."""
    known = np.array([one.right and bool(one.example.stance) for one in passed])
    needed = cited | known
    pairs = [
        StancePair(
            *one.candidate.to_judge, one.example.stance or "unclear", one.example.kind, one.example.fold
        )
        for one in compress(passed, needed)
    ]
    inferred = infer([one[:2] for one in pairs + others])
    taught = np.concatenate([known[needed], np.ones(len(others), bool)])
    head, weights = fit_stance([*compress(pairs + others, taught)], inferred[taught])
    inputs = np.stack([stance_inputs(*one[:2], row) for one, row in zip(pairs, inferred, strict=False)])
    chances = np.exp(head.held_out(inputs, np.array([one.fold for one in pairs])))
    asserting = np.zeros(len(passed), bool)
    asserting[needed] = chances[:, 0] >= weights["thresholds"][0]
    return weights, asserting & cited
