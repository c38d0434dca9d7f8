"""Fitting the gate, which tells the kinds of post apart."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from veristream.models.batches import Floats
from veristream.models.bundle import Weights
from veristream.models.fusion import Features, gate_shares
from veristream.models.pairs import IMAGE, Indices, Mask
from veristream.training.progress import progress

ROWS = 1500  # drawn from each kind
HIDDEN = 0.08  # how often each input is left out, or a picture lent to a post without one
C = 8
NEVER = -50.0


def fit_gate(
    features: Features, fake: Mask, kind: Indices, fold: Indices, seed: int
) -> tuple[Weights, Floats]:
    """Return the gate, and each pair's out-of-fold shares with each set of inputs: [8, pairs, kinds]."""
    x, needs, kinds = features.for_gate, features.gate_needs, kind.max() + 1
    shares = np.full((8, len(x), kinds), 1 / kinds, np.float32)
    if kinds == 1:
        return {"weight": np.zeros((2, x.shape[1]), np.float32), "bias": np.zeros(2, np.float32)}, shares

    random = np.random.default_rng(seed)
    share = 1 / np.bincount(features.pairs.owner)[features.pairs.owner]
    chances = ((kind == one) * share for one in range(kinds))
    rows = np.concatenate([random.choice(len(x), ROWS, p=chance / chance.sum()) for chance in chances])
    has = features.pairs.has[rows]
    left = has & ~((random.random((len(rows), 3)) < HIDDEN) @ [1, 2, 4])
    drawn = x[rows] * (np.where(left, left, has)[:, None] & needs > 0)
    if len(pictured := np.flatnonzero(features.pairs.having(IMAGE))):
        lent = np.flatnonzero((has & IMAGE == 0) & (random.random(len(rows)) < HIDDEN))
        drawn[np.ix_(lent, needs == IMAGE)] = features.image[random.choice(pictured, len(lent))]
    mean, classes = drawn.mean(0), (2 * kind + fake)[rows]
    drawn -= mean

    def fit(kept: Mask) -> Weights:
        model = LogisticRegression(C=C, tol=5e-4).fit(drawn[kept], classes[kept])
        weight, bias = np.zeros((2 * kinds, x.shape[1]), np.float32), np.full(2 * kinds, NEVER, np.float32)
        bias[model.classes_[0]] = 0  # of two classes, the model holds only the second's weights
        learned = model.classes_[-len(model.coef_) :]
        weight[learned], bias[learned] = model.coef_, model.intercept_ - model.coef_ @ mean
        return {"weight": weight, "bias": bias}

    for one in progress(np.unique(fold), "Fitting the gate", len(set(fold))):
        if len(set(classes[kept := fold[rows] != one])) > 1:
            gate, held = fit(kept), fold == one
            for inputs in range(8):
                shown = gate["weight"] * (needs & inputs > 0)
                shares[inputs, held] = gate_shares(x[held] @ shown.T + gate["bias"])
    return fit(np.ones(len(rows), bool)), shares
