"""Small networks that pick the right claim from a post's candidates, or none of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from veristream.models.batches import Floats
from veristream.models.bundle import Weights

STEPS, POSTS = 2500, 256
HIDDEN, DECAY = 64, 0.02


class Options(NamedTuple):
    """One post's candidates."""

    features: Floats  # [candidates, features]
    right: NDArray[np.bool_]
    weight: float
    fold: int


def fit_folds(choices: Sequence[Options], folds: int) -> list[Weights]:
    """One network for each fold, fitted without it."""
    return [_fit([one for one in choices if one.fold != fold]) for fold in range(folds)]


def averaged(networks: list[Weights]) -> Weights:
    """The mean of their outputs, as one wider network."""
    joined = {name: np.concatenate([one[name] for one in networks], -1) for name in networks[0]}
    share = np.float32(1 / len(networks))
    return joined | {
        "second": joined["second"] * share,
        "second_bias": joined["second_bias"].sum(keepdims=True) * share,
    }


def _fit(choices: list[Options]) -> Weights:
    torch.manual_seed(0)
    flat = np.concatenate([one.features for one in choices])
    mean, spread = flat.mean(0), flat.std(0) + 1e-6
    x = pad_sequence([torch.from_numpy((one.features - mean) / spread) for one in choices], True)
    right = pad_sequence([torch.from_numpy(one.right) for one in choices], True)
    padding = pad_sequence([torch.zeros(len(one.right)) for one in choices], True, -1e4)
    right = torch.cat([right, ~right.any(1, keepdim=True)], 1)  # the last choice is "none", at log-odds 0
    drawn = torch.multinomial(torch.tensor([one.weight for one in choices]), STEPS * POSTS, True)

    first, second = nn.Linear(len(mean), HIDDEN), nn.Linear(HIDDEN, 1)
    optimiser = torch.optim.AdamW([*first.parameters(), *second.parameters()], 0.01, weight_decay=DECAY)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, STEPS)
    for rows in drawn.split(POSTS):
        logits = nn.functional.pad(padding[rows] + second(first(x[rows]).relu())[..., 0], (0, 1))
        loss = logits.logsumexp(1) - logits.masked_fill(~right[rows], -1e4).logsumexp(1)
        optimiser.zero_grad()
        loss.mean().backward()
        optimiser.step()
        schedule.step()
    weights = first.weight.detach().numpy() / spread
    return {
        "first": weights.T,
        "first_bias": first.bias.detach().numpy() - weights @ mean,
        "second": second.weight.detach().numpy()[0],
        "second_bias": second.bias.detach().numpy(),
    }
