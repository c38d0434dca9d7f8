"""How well scores separate fake from real. Fake is the positive class.

Every figure is computed from rows with weights, so that a resample costs no sorting.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from veristream.models.thresholds import Thresholds

Floats = NDArray[np.float64]
Groups = Sequence[Hashable] | NDArray[Any] | None

BINS = 10  # of equal width, for the calibration error
RESAMPLES = 1000
PREVALENCE = 0.05


class Scores:
    """Labels and probabilities, sorted once."""

    def __init__(self, fake: ArrayLike, scores: ArrayLike, threshold: float) -> None:
        self.fake = np.asarray(fake, bool)
        self.scores = np.asarray(scores, np.float64)
        self.called = self.scores >= threshold
        self._rank = np.unique(-self.scores, return_inverse=True)[1]  # equal scores share a rank
        self._bin = np.minimum((self.scores * BINS).astype(int), BINS - 1)

    def confusion(self, weights: Floats, called: NDArray[np.bool_] | None = None) -> Floats:
        """Return the true negatives, false positives, false negatives and true positives."""
        cells = 2 * self.fake + (self.called if called is None else called)
        return np.bincount(cells, weights, 4).astype(np.float64)

    def sweep(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the fake and the real rows at or above each score, from above the highest down."""
        fakes, reals = (np.bincount(self._rank, weights * side) for side in (self.fake, ~self.fake))
        return np.r_[0, fakes.cumsum()], np.r_[0, reals.cumsum()]

    def bins(self, weights: Floats) -> Floats:
        """Return each bin's rows, sum of scores and fake rows: [3, BINS]."""
        return np.array(
            [np.bincount(self._bin, weights * part, BINS) for part in (1, self.scores, self.fake)]
        )

    def figures(self, weights: Floats) -> dict[str, float]:
        """A figure that these rows leave undefined is NaN."""
        tn, fp, fn, tp = self.confusion(weights)
        rows, fakes, reals = tn + fp + fn + tp, tp + fn, tn + fp
        caught, wronged = self.sweep(weights)
        precision = caught[1:] / np.maximum(caught[1:] + wronged[1:], 1)
        _, promised, found = self.bins(weights)
        f1s = [_ratio(2 * right, 2 * right + fp + fn) for right in (tp, tn)]
        return {
            "accuracy": _ratio(tp + tn, rows),
            "precision": _ratio(tp, tp + fp),
            "recall": _ratio(tp, fakes),
            "f1": f1s[0],
            "macro_f1": float(np.nanmean(f1s)),
            "roc_auc": _ratio((np.diff(wronged) * (caught[1:] + caught[:-1])).sum() / 2, fakes * reals),
            "pr_auc": _ratio((np.diff(caught) * precision).sum(), fakes if reals else 0),
            "calibration_error": _ratio(np.abs(promised - found).sum(), rows),
            "majority_baseline": _ratio(max(fakes, reals), rows),
        }

    def rates(self, weights: Floats, called: NDArray[np.bool_], prevalence: float) -> dict[str, float]:
        tn, fp, fn, tp = self.confusion(weights, called)
        recall, false_positives = _ratio(tp, tp + fn), _ratio(fp, fp + tn)
        caught = prevalence * recall
        return {
            "recall": recall,
            "false_positive_rate": false_positives,
            "precision": _ratio(tp, tp + fp),
            "expected_precision": _ratio(caught, caught + (1 - prevalence) * false_positives),
        }


def measure(
    fake: ArrayLike,
    scores: ArrayLike,
    thresholds: Thresholds,
    groups: Groups = None,
    *,
    decisions: ArrayLike | None = None,
    prevalence: float = PREVALENCE,
    resamples: int = RESAMPLES,
) -> dict[str, Any]:
    """Return the figures of one or more rows as JSON values, None where undefined.

    `flag` and `review` come from `decisions`, or else from the thresholds's thresholds alone; `review` counts
    the flagged rows too. `intervals` has the 95% interval of each figure, as `accuracy` or `flag.recall`.
    """
    scored = Scores(fake, scores, thresholds.fake)
    flagged, held = scored.scores >= thresholds.flag, scored.scores >= thresholds.review
    if decisions is not None:
        flagged, held = np.asarray(decisions) == "flag", np.asarray(decisions) != "allow"
    levels = {"at_threshold": scored.called, "flag": flagged, "review": held}

    def figures(weights: Floats) -> dict[str, float]:
        return scored.figures(weights) | {
            f"{level}.{name}": value
            for level, called in levels.items()
            for name, value in scored.rates(weights, called, prevalence).items()
        }

    ones = np.ones(len(scored.fake))
    codes = _codes(groups, len(ones))
    result: dict[str, Any] = {"rows": len(ones), "fake_rows": int(scored.fake.sum())}
    result |= {"groups": int(codes.max()) + 1, "threshold": thresholds.fake, "prevalence": prevalence}
    whole = figures(ones)
    for level in levels:  # with no false positive the formula gives 1, which so few rows cannot show
        if whole[f"{level}.false_positive_rate"] == 0:
            whole[f"{level}.expected_precision"] = math.nan
    for key, value in whole.items():
        level, _, name = key.rpartition(".")
        (result.setdefault(level, {}) if level else result)[name] = None if math.isnan(value) else value
    cells = ("true_real", "false_fake", "false_real", "true_fake")
    result["confusion"] = dict(zip(cells, map(int, scored.confusion(ones)), strict=True))
    draws = [figures(weights) for weights in _resampled(codes, resamples)]
    series = {key: np.array([draw[key] for draw in draws]) for key in whole}
    if draws:  # noise only ever adds to this error, so its resamples are centred on the measured value
        errors = series["calibration_error"]
        series["calibration_error"] = (errors - np.median(errors) + whole["calibration_error"]).clip(0)
    # With no false positive in the file, no resample has one, and "0 to 0" would claim certainty.
    ends = {key: _interval(values) for key, values in series.items()}
    result["intervals"] = {key: pair if pair and pair[0] < pair[1] else None for key, pair in ends.items()}
    return result


@dataclass(frozen=True)
class Difference:
    """The first model's figure less the second's, with its 95% interval and two-sided p-value."""

    mean: float
    low: float
    high: float
    p_value: float


def paired_bootstrap(
    fake: ArrayLike,
    first: ArrayLike,
    second: ArrayLike,
    groups: Groups = None,
    *,
    thresholds: tuple[float, float] = (0.5, 0.5),
    metric: str = "accuracy",
    resamples: int = RESAMPLES,
) -> Difference:
    """Compare two models' probabilities for the same rows, giving both the same resamples of the groups."""
    one, other = Scores(fake, first, thresholds[0]), Scores(fake, second, thresholds[1])

    def difference(weights: Floats) -> float:
        return one.figures(weights)[metric] - other.figures(weights)[metric]

    draws = np.array(
        [difference(weights) for weights in _resampled(_codes(groups, len(one.fake)), resamples)]
    )
    draws = draws[~np.isnan(draws)]
    low, high = _interval(draws) or (math.nan, math.nan)
    tail = (min((draws <= 0).sum(), (draws >= 0).sum()) + 1) / (len(draws) + 1)
    return Difference(difference(np.ones(len(one.fake))), low, high, min(1.0, 2 * float(tail)))


def _codes(groups: Groups, rows: int) -> NDArray[np.int64]:
    """Number the groups from 0. A row without one is a group of its own."""
    if groups is None:
        return np.arange(rows)
    numbers: dict[Hashable, int] = {}
    return np.fromiter(
        (numbers.setdefault(object() if g is None else g, len(numbers)) for g in groups), np.int64
    )


def _resampled(codes: NDArray[np.int64], resamples: int) -> Iterator[Floats]:
    """Draw whole groups, since their rows are not independent. One group alone gives no interval."""
    random, groups = np.random.default_rng(0), int(codes.max()) + 1
    for _ in range(resamples if groups > 1 else 0):
        yield np.bincount(random.integers(groups, size=groups), minlength=groups)[codes].astype(np.float64)


def _interval(draws: Iterable[float]) -> list[float] | None:
    defined = [draw for draw in draws if not math.isnan(draw)]
    return [float(end) for end in np.percentile(defined, [2.5, 97.5])] if defined else None


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan
