"""Fitting the head's guess at what a caption's embedding would add, from inputs that cost nothing more."""

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from veristream.models.bundle import Weights, prefixed
from veristream.models.fusion.head import FusionHead
from veristream.models.fusion.views import CAPTION
from veristream.models.pairs import Indices, Pairs

FEWEST = 200  # pairs outside each fold. With fewer, every caption is read
PENALTY = 0.5


def fit_guess(head: FusionHead, pairs: Pairs, fold: Indices) -> Weights:
    """`fold` has an entry for each reading. The errors are those on folds that the guess has not seen."""
    rows = pairs.having(CAPTION)
    fold = fold[pairs.owner][rows]
    if not head.captioned.any() or len(fold) - np.bincount(fold).max(initial=0) < FEWEST:
        return {}
    weighed = head.weigh(pairs)
    x, views = weighed.features.for_guess[rows], weighed.views[np.ix_(rows, head.captioned)]
    errors = views - cross_val_predict(Ridge(PENALTY), x, views, cv=PredefinedSplit(fold))
    model = Ridge(PENALTY).fit(x, views)
    covariance = errors.T @ errors / len(errors)
    return prefixed("guess", {"weight": model.coef_, "bias": model.intercept_, "covariance": covariance})
