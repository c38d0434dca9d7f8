"""Fits the head that tells whether a passage asserts its claim."""

from typing import NamedTuple

import numpy as np

from veristream.events import Stance
from veristream.models.batches import Floats
from veristream.models.bundle import Weights
from veristream.models.claims.heads import STANCES, stance_inputs
from veristream.training.claims.linear import LinearFolds, holding_back
from veristream.training.progress import say

POOLED_SCALE = 0.04
MISREAD = 0.05  # of real denials, as assertions
STRICTEST = 0.92  # threshold. It misreads 7% of unseen denials, and a flag needs a sure match too
LET_GO = 0.02  # of fact-checked posts, which are read as denials
ORDER = {stance: number for number, stance in enumerate(STANCES)}


class StancePair(NamedTuple):
    passage: str
    claim: str
    stance: Stance
    source: str
    fold: int


def fit_stance(pairs: list[StancePair], inferred: Floats) -> tuple[LinearFolds, Weights]:
    """Return the head, and what is stored of it. Fact-checked posts are many, so each counts for less."""
    x = np.stack(
        [stance_inputs(one.passage, one.claim, row) for one, row in zip(pairs, inferred, strict=True)]
    )
    y, folds = np.array([(ORDER[one.stance], one.fold) for one in pairs]).T
    sources = np.array([one.source for one in pairs])
    scale = holding_back(x, POOLED_SCALE)
    head = LinearFolds(x, y, np.where(sources == "claimnorm", 0.3, 1).astype(np.float32), folds, scale)
    chances = np.exp(head.held_out(x, folds))
    real_denials = chances[(y == ORDER["denies"]) & (sources != "framed")]
    asserts = float(np.quantile(real_denials[:, 0], 1 - MISREAD).clip(0.5, STRICTEST))
    denies = max(0.5, float(np.quantile(chances[sources == "claimnorm", 1], 1 - LET_GO)))
    for source, number in sorted(set(zip(sources.tolist(), y.tolist(), strict=True))):
        read = chances[(sources == source) & (y == number)]
        shares = f"asserts {(read[:, 0] >= asserts).mean():.0%}, denies {(read[:, 1] >= denies).mean():.0%}"
        say(f"{source}, {STANCES[number]} ({len(read):,}): read as {shares}")
    return head, head.stored() | {"thresholds": np.array([asserts, denies], np.float32)}
