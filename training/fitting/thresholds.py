"""Fitting probabilities to labels, and thresholds to budgets."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, logit

from veristream.errors import InputError, SettingsError
from veristream.models.pairs import Mask
from veristream.models.thresholds import Thresholds

Logits = NDArray[np.float64]

FEWEST_FAKES = 10
NEVER = 1.01  # a threshold that no probability reaches


class Budget(NamedTuple):
    """The shares of some real posts that may be flagged, and held."""

    flag: float
    review: float


ORDINARY = Budget(0.002, 0.01)


@dataclass(frozen=True)
class Budgets:
    """The shares of real posts that may be flagged, and flagged or sent to review."""

    flag: float = 0.01
    review: float = 0.10
    prevalence: float | None = (
        None  # the share of fakes in the traffic; by default, that in the labelled rows
    )

    def __post_init__(self) -> None:
        if not 0 <= self.flag <= self.review < 1:
            raise SettingsError(
                "budgets are shares from 0 to 1, and the flag budget is at most the review budget"
            )
        if self.prevalence is not None and not 0 < self.prevalence < 1:
            raise SettingsError("the prevalence is a share between 0 and 1")

    def shortage(self, fake: Mask) -> str | None:
        """Say why these labels are too few to keep the budgets, if they are."""
        needed = math.ceil(1 / (self.flag or self.review or 1))
        if (~fake).sum() >= needed and fake.sum() >= FEWEST_FAKES:
            return None
        return (
            f"too few rows: these budgets need {needed:,} real and {FEWEST_FAKES} fake ones, "
            f"and there are {(~fake).sum():,} and {fake.sum():,}"
        )


def from_labels(logits: Logits, fake: Mask, budgets: Budgets, share: float | None = None) -> Thresholds:
    """Platt's scaling, moved to the prevalence. With too few rows for the flag budget, none is flagged.

    `share` is that of fakes among all the training rows. A span of time held out may have quite another.
    """
    fakes, reals = int(fake.sum()), int((~fake).sum())
    targets = np.where(fake, (fakes + 1) / (fakes + 2), 1 / (reals + 2))

    def loss(line: Logits) -> float:
        moved = line[0] * logits + line[1]
        return float(np.mean(np.logaddexp(0, moved) - targets * moved))

    scale, shift = minimize(loss, [1.0, 0.0], bounds=[(0.05, None), (None, None)]).x
    seen = (fakes + 1) / (fakes + reals + 2)
    shift += logit(share or seen) - logit(seen)
    prevalence = budgets.prevalence or share or seen
    prior = logit(prevalence) - logit(share or seen)
    real = expit(scale * logits[~fake] + shift + prior)
    return Thresholds(
        scale=scale,
        shift=shift + prior,
        prevalence=round(prevalence, 4),
        fake=expit(prior),  # the same rows fall on each side, whatever the prevalence
        flag=threshold(real, budgets.flag) if budgets.flag * reals >= 1 else NEVER,
        review=threshold(real, budgets.review),
        method=f"of {reals:,} real rows, {budgets.flag:.2%} may reach flag and {budgets.review:.2%} review",
    )


def from_traffic(logits: Logits, thresholds: Thresholds, share: float) -> Thresholds:
    """Hold `share` of the traffic for moderators. The probabilities stay, and `flag` never falls."""
    if not 0 < share < 1:
        raise SettingsError("the share to review is between 0 and 1")
    if len(logits) < (needed := math.ceil(10 / share)):
        raise InputError(
            f"too few rows: a share of {share:.2%} needs {needed:,}, and there are {len(logits):,}"
        )
    review = threshold(expit(thresholds.scale * logits + thresholds.shift), share)
    method = f"{share:.2%} of {len(logits):,} unlabelled posts reach review or flag"
    return thresholds.model_copy(
        update={"review": review, "flag": max(thresholds.flag, review), "method": method}
    )


def threshold(probabilities: Logits, share: float) -> float:
    """Return a threshold that at most `share` of the probabilities reach."""
    allowed = int(share * len(probabilities) + 1e-9)
    return float(np.sort(probabilities)[-allowed - 1]) + 1e-9 if len(probabilities) else NEVER
