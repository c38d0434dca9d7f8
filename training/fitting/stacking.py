"""Fitting the fusion head.

Every view and the gate are fitted once for each fold, so each row gets scores from models that never saw its
group. The mix, the calibration and the thresholds are fitted on those scores; the views that serve
are fitted on all rows.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from veristream.errors import InputError
from veristream.models import words
from veristream.models.batches import Floats
from veristream.models.bundle import Weights, prefixed
from veristream.models.fusion import VIEWS, Features, FusionHead, blend
from veristream.models.pairs import BODY, IMAGE, TEXT, Indices, Mask, Pairs
from veristream.training.fitting.gate import fit_gate
from veristream.training.progress import progress

FEWEST = 5  # rows of each class for a view
# Inverse penalties, tried in turn until validation stops gaining.
DENSE_PATH = (0.5, 2, 8, 32)
SPARSE_PATH = (2, 8, 32)
SCALAR = 0.3  # a single number's weight beside a whole embedding
OWN_PULL, BORROWED_PULL = 8.0, 80.0  # how firmly a mix is held to its prior, in rows
INHERITED = 0.7  # the prior weight of the model that training starts from
ORDINARY = -5.0  # the log-odds of a kind that has no fakes
ORDINARY_WEIGHT = 3  # of such a kind's rows, which stand for most of real traffic


@dataclass
class Column:
    """One view, fitted on one kind."""

    view: str
    kind: int
    weight: Floats
    bias: float
    logits: Floats  # for every pair: out of fold on its own kind, and 0 where its inputs are missing


class Stacker:
    """`fake`, `kind` and `fold` have one entry for each reading."""

    def __init__(
        self,
        pairs: Pairs,
        fake: Mask,
        kind: Indices,
        fold: Indices,
        seed: int,
        start: Weights | None = None,
    ) -> None:
        self._pairs = pairs
        self._fake, self._kind, self._fold = fake[pairs.owner], kind[pairs.owner], fold[pairs.owner]
        self._share = 1 / np.bincount(pairs.owner)[pairs.owner]  # a long post counts once
        self._kinds = range(kind.max() + 1)
        self._seed = seed
        self._start = start or {}
        self._start_head = FusionHead(start) if start else None
        self._features = Features(pairs, {})

    def fit(self) -> tuple[Weights, Floats]:
        """Return the head's weights, and each pair's out-of-fold logit."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            names = progress(VIEWS, "Fitting views", len(VIEWS))
            columns = [column for name in names for column in self._view(name)]
            gate, shares = fit_gate(self._features, self._fake, self._kind, self._fold, self._seed)
        if not columns:
            raise InputError(f"training needs {FEWEST} rows of each class with text, or with a picture")
        logits = np.stack([column.logits for column in columns], 1)
        mix = np.stack([self._mix(columns, logits, shares[has], has) for has in range(8)], 1).astype("f")
        weights = {"mix": mix} | prefixed("gate", gate) | prefixed("start", self._start)
        for name in dict.fromkeys(column.view for column in columns):
            own = [column for column in columns if column.view == name]
            sparse = name in self._features.rarity
            weights[f"view.{name}"] = np.stack([one.weight for one in own], 1).astype(
                "f2" if sparse else "f4"
            )
            weights[f"bias.{name}"] = np.array([one.bias for one in own], np.float32)
            if sparse:
                weights[f"rarity.{name}"] = self._features.rarity[name].astype(np.float16)
        blended = blend(mix, shares[self._pairs.has, np.arange(len(logits))], self._pairs.has)
        return weights, (blended * self._inputs(logits, TEXT | IMAGE | BODY)).sum(1)

    def _inputs(self, logits: Floats, shown: int) -> Floats:
        """What the experts weigh: the views, the model that training starts from, and a constant."""
        inherited = [self._start_head.weigh(self._pairs, shown).logits] if self._start_head else []
        return np.column_stack([logits, *inherited, np.ones(len(logits), np.float32)])

    def _view(self, name: str) -> list[Column]:
        present, found = self._features.present(name), VIEWS[name].read(self._features)
        if isinstance(found, list):
            matrix = np.hstack(found)
            scale = np.concatenate(
                [np.full(b.shape[1], min(SCALAR, max(b.shape[1], 1) ** -0.5)) for b in found]
            )
        else:
            found = self._features.spread(name, found)
            rarity = self._features.rarity[name] = words.rarity(found[present])
            matrix, scale = words.tf_idf(found, rarity), None
        columns = []
        for kind in self._kinds:
            rows = np.flatnonzero(present & (self._kind == kind))
            if matrix.shape[1] and np.bincount(self._fake[rows], self._share[rows], 2).min() >= FEWEST:
                weight, bias, held_out = self._regress(matrix[rows], scale, rows)
                logits = (matrix @ weight + bias) * present
                logits[rows] = held_out
                columns.append(Column(name, kind, weight, bias, logits))
        return columns

    def _regress(self, x: Any, scale: Floats | None, rows: Indices) -> tuple[Floats, float, Floats]:
        """Classes are balanced, so that 0 means no evidence, as it does for a missing input."""
        fake, fold, share = self._fake[rows], self._fold[rows], self._share[rows]
        if scale is not None:
            mean, factor = x.mean(0), (scale / np.maximum(x.std(0), 1e-4)).astype(np.float32)
            x = (x - mean) * factor

        def fit(c: float, kept: Mask) -> Any:
            solver = {"solver": "liblinear", "dual": True, "tol": 0.05} if scale is None else {"tol": 3e-4}
            model = LogisticRegression(C=c, class_weight="balanced", random_state=self._seed, **solver)
            return model.fit(x[kept], fake[kept], share[kept])

        best: tuple[float, float, Floats] | None = None
        for c in SPARSE_PATH if scale is None else DENSE_PATH:
            logits = np.zeros(len(rows), np.float32)
            for held in (fold == one for one in np.unique(fold)):
                if len(set(fake[~held])) == 2:
                    logits[held] = fit(c, ~held).decision_function(x[held])
            quality = roc_auc_score(fake, logits, sample_weight=share)
            if best and quality < best[0] + 0.002:
                break
            best = quality, c, logits
        assert best is not None
        model = fit(best[1], np.ones(len(rows), bool))
        weight, bias = model.coef_[0].astype(np.float32), float(model.intercept_[0])
        if scale is not None:
            weight, bias = weight * factor, bias - float(mean @ (weight * factor))
        return weight, bias, best[2]

    def _mix(self, columns: list[Column], logits: Floats, shares: Floats, has: int) -> Floats:
        """Fit the experts together, for posts that have just these inputs: rows with more have them hidden.

        Each kind keeps its own base rate there, so which inputs a post happens to have is no evidence.
        """
        needs = np.array([VIEWS[column.view].needs for column in columns])
        usable = needs & has == needs
        weight = np.zeros(len(logits))
        centres, pulls = [], []
        for kind in self._kinds:
            mine = self._kind == kind
            own = np.array([column.kind == kind for column in columns])
            known = int(np.bitwise_or.reduce(self._pairs.has[mine]))
            rate = np.average(self._fake[mine], weights=self._share[mine])
            if has & known:
                rows = mine & self._pairs.having(has & known)
                fake, share = self._fake[rows], self._share[rows]
                balance = np.where(fake, rate, 1 - rate) / np.bincount(fake, share, 2)[fake.astype(int)]
                weight[rows] = share * share.sum() * balance * (1 if rate else ORDINARY_WEIGHT)
            offset = np.log(rate / (1 - rate)) if rate else ORDINARY
            prior = 0.8 * (own & usable) / max(np.sqrt((own & usable).sum()), 1)
            for part in (TEXT, IMAGE, BODY):  # an input that this kind never had counts as others read it
                if not known & part and (borrowed := usable & (needs == part)).any():
                    prior += 0.3 * borrowed / borrowed.sum()
            centre, pull = np.append(prior, offset), np.append(np.where(own, OWN_PULL, BORROWED_PULL), 1.0)
            if self._start:  # its weight comes before the offset, and the new views begin as a correction
                centre = np.insert(centre * (1 - INHERITED), -1, INHERITED)
                pull = np.insert(pull, -1, OWN_PULL)
            centres.append(centre)
            pulls.append(pull)
        rows, centre, pull = weight > 0, np.array(centres), np.array(pulls)
        x = self._inputs(logits * usable, has)[rows]
        fake, weight, shares = self._fake[rows], weight[rows], shares[rows]

        def loss(flat: Floats) -> tuple[float, Floats]:
            mix = flat.reshape(centre.shape)
            z = (x @ mix.T * shares).sum(1)
            value = weight @ (np.logaddexp(0, z) - fake * z) + (pull * (mix - centre) ** 2).sum()
            slope = (shares.T * (weight * (expit(z) - fake))) @ x + 2 * pull * (mix - centre)
            return value, slope.ravel()

        free = [*usable, True] if self._start else usable
        bounds = [*((0, None if one else 0) for one in free), (None, None)] * len(centre)
        fitted: Floats = minimize(loss, centre.ravel(), jac=True, bounds=bounds, tol=1e-7).x
        return fitted.reshape(centre.shape)
