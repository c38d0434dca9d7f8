"""Fits the gate, which reads each pair's figures of likeness."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from veristream.models.batches import Floats
from veristream.models.bundle import Weights
from veristream.models.claims.heads import layers
from veristream.models.claims.likeness import (
    AMOUNTS,
    BY_LETTERS,
    LETTERS_LEADS,
    MEANING,
    MEANING_LEADS,
    SHARES,
)
from veristream.pipeline.claims.matcher import Order, gated
from veristream.training.claims.examples import FOLDS, ClaimExample, Kind, duplicate
from veristream.training.claims.listwise import Options, averaged, fit_folds

WEIGHTS: dict[Kind, float] = {
    "checkthat": 10,
    "claimnorm": 1.5,
    "framed": 0.3,
    "ordinary": 4,
    "true news": 3,
    "article": 2,
    "padded": 4,
}
TRANSLATED: dict[Kind, float] = {"checkthat": 1, "claimnorm": 0.3, "framed": 0.6}  # of `_translated` copies
NEAREST_ORDINARY, ARTICLES_AS_NEAR = 0.0012, 0.015  # shares of posts
_NONE = np.zeros(0, np.float32)


class Gate(NamedTuple):
    weights: Weights
    strictness: float
    orders: list[Order]  # of each example's candidates, by a network that did not see it


def fit_gate(examples: list[ClaimExample]) -> Gate:
    unseen = [one for one in examples if one.share != "encoder" and one.kind in WEIGHTS and one.candidates]
    networks = fit_folds([choice for one in unseen for choice in _choices(one)], FOLDS)
    logits = [layers(_features(one), networks[one.fold]) if one.candidates else _NONE for one in examples]
    strictness = _strictness(examples, logits)
    orders = [gated(own, one.candidates, strictness) for own, one in zip(logits, examples, strict=True)]
    return Gate(averaged(networks), strictness, orders)


def firsts(orders: list[Order]) -> Floats:
    return np.array([order[0][0] if order else -np.inf for order in orders], np.float32)


def threshold(logits: Floats, share: float) -> float:
    """The log-odds that this share of posts reach. It never lets pass a pair that is plainly no match."""
    return max(-3.0, float(np.quantile(logits, 1 - share, method="higher")))


def _features(example: ClaimExample) -> Floats:
    return np.stack([one.features for one in example.candidates])


def _strictness(examples: list[ClaimExample], logits: list[Floats]) -> float:
    """The least at which few enough articles come as near to a claim as the nearest ordinary tweets."""
    unseen = [pair for pair in zip(logits, examples, strict=True) if pair[1].share != "encoder"]

    def best(kind: Kind, strictness: float) -> Floats:
        return firsts([gated(own, one.candidates, strictness) for own, one in unseen if one.kind == kind])

    near = threshold(best("ordinary", 0), NEAREST_ORDINARY)
    enough = (step / 4 for step in range(12) if (best("article", step / 4) > near).mean() <= ARTICLES_AS_NEAR)
    return next(enough, 3)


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


def _choices(example: ClaimExample) -> Iterator[Options]:
    right = np.array([one.claim.id in example.matches for one in example.candidates])
    kept = np.array([not duplicate(example, one) for one in example.candidates])
    features, right = _features(example)[kept], right[kept]
    if kept.any():
        yield Options(features, right, WEIGHTS[example.kind], example.fold)
    if kept.any() and example.kind in TRANSLATED:
        yield Options(_translated(features, example), right, TRANSLATED[example.kind], example.fold)
