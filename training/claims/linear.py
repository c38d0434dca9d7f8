"""Linear heads on the networks' outputs."""

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from veristream.models.batches import Floats
from veristream.models.bundle import Weights

POOLED = 768


def holding_back(x: Floats, scale: float) -> Floats:
    """A scale for each column. The last ones, inference's features, are many and so get a small one."""
    return np.repeat(np.array([1, scale], np.float32), [x.shape[1] - POOLED, POOLED])


class LinearFolds:
    """A logistic regression on all rows, and one without each fold."""

    def __init__(
        self,
        x: Floats,
        y: NDArray[np.int64],
        weights: Floats,
        folds: NDArray[np.int64],
        scale: Floats | float = 1.0,
    ) -> None:
        self._mean = x.mean(0)
        self._scale = scale / (x.std(0) + 0.01)

        def fit(kept: NDArray[np.bool_]) -> LogisticRegression:
            return LogisticRegression(max_iter=1000).fit(self._scaled(x[kept]), y[kept], weights[kept])

        self._whole = fit(folds >= 0)
        self._without = {fold: fit(folds != fold) for fold in set(folds.tolist())}

    def held_out(self, x: Floats, folds: NDArray[np.int64]) -> Floats:
        """Each row's log-probabilities, by the model that did not see its fold."""
        found = np.zeros((len(x), len(self._whole.classes_)), np.float32)
        for fold in set(folds.tolist()):
            model = self._without.get(fold, self._whole)
            found[folds == fold] = model.predict_log_proba(self._scaled(x[folds == fold]).astype(float))
        return found.clip(-50)

    def stored(self) -> Weights:
        weights = self._whole.coef_ * self._scale
        bias = self._whole.intercept_ - weights @ self._mean
        return {"weights": weights.T.astype(np.float32), "bias": bias.astype(np.float32)}

    def _scaled(self, x: Floats) -> Floats:
        scaled: Floats = (x - self._mean) * self._scale
        return scaled
