"""Fitting the gate, which tells the kinds of post apart."""

import numpy as np

from veristream.models import words
from veristream.models.batches import Floats
from veristream.models.bundle import Weights
from veristream.models.fusion.head import gate_shares
from veristream.models.fusion.views import Features
from veristream.models.pairs import BODY, IMAGE, TEXT, Indices, Mask
from veristream.training.progress import progress

HIDDEN = 0.08  # how often each input is left out
ARTICLE_ALONE = 0.7  # how often an article's picture is, since having one would give its source away
COUNTS_HIDDEN = 0.5  # likewise the counts, by which a small kind's rows would be learned by heart
EVENNESS = 0.9  # at 1 every kind is drawn as often, and at 0 every row
BATCH, FEWEST_STEPS = 256, 100
RATES = {"weight": 0.1, "bias": 0.1, "inputs": 0.4, "counts": 0.5}
EPSILON = 1e-3  # Adam's. So large that a rare column moves little


def fit_gates(
    features: Features, fake: Mask, kind: Indices, fold: Indices, share: Floats, seed: int
) -> tuple[list[Weights], Floats]:
    """Return a gate without each fold, one with all, and out-of-fold shares: [inputs, pairs, kinds]."""
    kinds, count = int(kind.max()) + 1, int(fold.max()) + 2
    shares = np.ones((8, len(kind), kinds), np.float32)
    if kinds == 1:
        even = {
            "weight": np.zeros((2, len(features.gate_needs)), np.float32),
            "bias": np.zeros(2, np.float32),
        }
        return [even] * count, shares

    chances = share / np.bincount(kind, share)[kind] ** EVENNESS
    gates = [
        _fit(features, 2 * kind + fake, 2 * kinds, chances * (fold != one), seed)
        for one in progress(range(count), "Fitting the gate", count)
    ]
    for one, gate in enumerate(gates[:-1]):
        rows = np.flatnonzero(fold == one)
        dense = features.for_gate[rows]
        text, body = (counts[rows] @ gate["counts"].astype(np.float32) for counts in features.counts_for_gate)
        for shown in range(8):
            logits = (
                dense @ (gate["weight"] * (features.gate_needs & shown > 0)).T
                + text * (shown & TEXT > 0)
                + body * (shown & BODY > 0)
            )
            shares[shown, rows] = gate_shares(
                logits + gate["inputs"][features.pairs.has[rows] & shown] + gate["bias"]
            )
    return gates, shares


def _fit(features: Features, classes: Indices, outputs: int, chances: Floats, seed: int) -> Weights:
    """A softmax regression by Adam, which is many times faster here than scikit-learn's solvers."""
    import torch
    from torch.nn import functional

    x, needs, has = features.for_gate, features.gate_needs, features.pairs.has
    shapes = {
        "weight": (outputs, x.shape[1]),
        "bias": (outputs,),
        "inputs": (8, outputs),
        "counts": (words.COLUMNS, outputs),
    }
    gate = {name: torch.zeros(shape, requires_grad=True) for name, shape in shapes.items()}
    optimiser = torch.optim.Adam([{"params": [value]} for value in gate.values()], eps=EPSILON, fused=True)
    random, (texts, bodies) = np.random.default_rng(seed), features.counts_for_gate
    steps = max(FEWEST_STEPS, len(x) // BATCH)
    for step, rows in enumerate(random.choice(len(x), (steps, BATCH), p=chances / chances.sum(dtype=float))):
        hidden = (random.random((BATCH, 3)) < HIDDEN) @ [TEXT, IMAGE, BODY]
        hidden |= IMAGE * ((has[rows] & BODY > 0) & (random.random(BATCH) < ARTICLE_ALONE))
        shown = np.where(has[rows] & ~hidden, has[rows] & ~hidden, has[rows])
        counted = (shown * (random.random(BATCH) > COUNTS_HIDDEN))[:, None]
        sparse = (texts[rows] * (counted & TEXT > 0) + bodies[rows] * (counted & BODY > 0)).tocsr()
        columns, starts, values = map(torch.from_numpy, (sparse.indices, sparse.indptr[:-1], sparse.data))
        logits = functional.embedding_bag(
            columns, gate["counts"], starts, mode="sum", per_sample_weights=values
        )
        dense = torch.from_numpy(x[rows] * (shown[:, None] & needs > 0))
        logits = logits + dense @ gate["weight"].T + gate["inputs"][shown] + gate["bias"]
        for group, name in zip(optimiser.param_groups, gate, strict=True):
            group["lr"] = RATES[name] * (1 - step / steps)
        optimiser.zero_grad()
        functional.cross_entropy(logits, torch.from_numpy(classes[rows])).backward()
        optimiser.step()
    return {
        name: value.detach().numpy() for name, value in (gate | {"counts": gate["counts"].half()}).items()
    }
