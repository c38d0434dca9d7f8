"""Fitting the fusion head.

Every view and the gate are fitted once for each fold, so each row gets scores from models that never saw its
group. The mix is fitted on those scores; the views that serve are fitted on all rows.
"""

import warnings
from dataclasses import dataclass
from functools import cache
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
from veristream.models.fusion.views import FITTED, VIEWS, Features
from veristream.models.pairs import BODY, IMAGE, TEXT, Indices, Mask, Pairs
from veristream.training.fitting.gate import fit_gates
from veristream.training.progress import progress

FEWEST = 5  # rows of each class for a view
MANY = 10_000  # rows, from which one fold is enough to choose a penalty
# Inverse penalties, tried in turn until validation stops gaining.
DENSE_PATH = (0.5, 2, 8, 32)
SPARSE_PATH = (2, 8, 32)
SCALAR = 0.3  # a single number's weight beside a whole embedding
OWN_PULL, BORROWED_PULL = 8.0, 80.0  # how firmly a mix is held to its prior, in rows
HELPED = 300  # rows
LARGE = 6000  # rows: a smaller kind's weigh more, or the large kinds' strays would bend its expert
ORDINARY = -5.0  # the log-odds of a kind that has no fakes
ORDINARY_WEIGHT = 3  # of such a kind's rows, which stand for most of real traffic


@dataclass
class Column:
    """One view, fitted on one kind: without each fold in turn, and last on all rows."""

    view: str
    kind: int
    weights: Floats  # [folds + 1, features]
    biases: Floats
    logits: Floats  # for every pair: out of fold, and 0 where its inputs are missing


class Stacker:
    """`fake`, `kind`, `fold` and `weight` have one entry for each reading. Folds are numbered from 0."""

    def __init__(
        self, pairs: Pairs, fake: Mask, kind: Indices, fold: Indices, weight: Floats, seed: int
    ) -> None:
        self._pairs = pairs
        self._fake, self._kind, self._fold = fake[pairs.owner], kind[pairs.owner], fold[pairs.owner]
        # A post's pictures share its weight.
        self._share = (weight / np.bincount(pairs.owner)).astype(np.float32)[pairs.owner]
        self._kinds, self._folds = range(kind.max() + 1), range(fold.max() + 1)
        self._seed = seed
        self.features = Features(pairs, {})

    def fit(self) -> list[Weights]:
        """Return a head that has not seen the fold for each fold, and last the one that serves."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            names = progress(FITTED, "Fitting views", len(FITTED))
            columns = [column for name in names for column in self._view(name)]
            gates, shares = fit_gates(
                self.features, self._fake, self._kind, self._fold, self._share, self._seed
            )
        if not columns:
            raise InputError(f"training needs {FEWEST} rows of each class with text, or with a picture")
        logits = np.stack([column.logits for column in columns], 1)
        mix = np.stack([self._mix(columns, logits, shares[has], has) for has in range(8)], 1).astype("f")
        return [
            {"mix": mix} | prefixed("gate", gate) | self._stored(columns, fold)
            for fold, gate in enumerate(gates)
        ]

    def _stored(self, columns: list[Column], fold: int) -> Weights:
        weights = {
            f"rarity.{name}": rarity.astype(np.float16) for name, rarity in self.features.rarity.items()
        }
        for name in dict.fromkeys(column.view for column in columns):
            own, sparse = [one for one in columns if one.view == name], name in self.features.rarity
            weights[f"view.{name}"] = np.stack([one.weights[fold] for one in own], 1).astype(
                "f2" if sparse else "f4"
            )
            weights[f"bias.{name}"] = np.array([one.biases[fold] for one in own])
            if name == "words":  # the commonest kind's words pick the passages of a long text
                commonest = max(own, key=lambda one: (self._kind == one.kind).sum())
                weights["screen"] = commonest.weights[fold].astype(np.float16)
        return weights

    def _view(self, name: str) -> list[Column]:
        present, found = np.flatnonzero(self.features.present(name)), VIEWS[name].read(self.features)
        if isinstance(found, list):
            matrix = np.hstack([block[present] for block in found])
            scale = np.concatenate(
                [np.full(b.shape[1], min(SCALAR, max(b.shape[1], 1) ** -0.5)) for b in found]
            )
        else:
            found = self.features.spread(name, found)[present]
            rarity = self.features.rarity[name] = words.rarity(found)
            matrix, scale = words.tf_idf(found, rarity), None
        columns = []
        for kind in self._kinds:
            own = self._kind[present] == kind
            if matrix.shape[1] and np.bincount(self._fake[present[own]], minlength=2).min() >= FEWEST:
                weights, biases = self._regress(matrix[own], scale, present[own])
                logits = np.zeros(len(self._fake), np.float32)
                logits[present] = (matrix @ weights.T + biases)[np.arange(len(present)), self._fold[present]]
                columns.append(Column(name, kind, weights, biases, logits))
        return columns

    def _regress(self, x: Any, scale: Floats | None, rows: Indices) -> tuple[Floats, Floats]:
        """Classes are balanced, so that 0 means no evidence, as it does for a missing input."""
        fake, fold, share = self._fake[rows], self._fold[rows], self._share[rows]
        mean, factor = np.zeros(x.shape[1], np.float32), np.ones(x.shape[1], np.float32)
        if scale is not None:
            mean, factor = x.mean(0), (scale / np.maximum(x.std(0), 1e-4)).astype(np.float32)
            x = (x - mean) * factor

        @cache
        def fit(c: float, without: int) -> Floats:
            """The weights, and last the bias."""
            if len(set(fake[kept := fold != without])) < 2:
                return np.zeros(x.shape[1] + 1, np.float32)
            solver = {"solver": "newton-cg"} if scale is None else {"tol": 3e-4}
            model = LogisticRegression(alpha=1 / c, class_weight="balanced", **solver)
            model.fit(x[kept], fake[kept], share[kept])
            return np.append(model.coef_[0], model.intercept_).astype(np.float32)

        judging = self._folds if len(rows) < MANY else self._folds[:1]  # the folds that choose the penalty
        best, chosen = -1.0, 0.0
        for c in SPARSE_PATH if scale is None else DENSE_PATH:
            logits = np.zeros(len(rows), np.float32)
            for one in judging:
                logits[fold == one] = x[fold == one] @ fit(c, one)[:-1] + fit(c, one)[-1]
            held = np.isin(fold, judging)
            quality = roc_auc_score(fake[held], logits[held], sample_weight=share[held])
            if quality < best + min(0.002, (1 - best) / 50):
                break
            best, chosen = quality, c
        fitted = np.stack([fit(chosen, one) for one in range(len(self._folds) + 1)])
        weights = fitted[:, :-1] * factor
        return weights, fitted[:, -1] - weights @ mean

    def _mix(self, columns: list[Column], logits: Floats, shares: Floats, has: int) -> Floats:
        """Fit the experts together, for posts that have just these inputs.

        A kind with few such posts is helped out by its others, with any further inputs hidden.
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
            exact = mine & (self._pairs.has == has)
            weight[exact] = self._share[exact] * (1 if rate else ORDINARY_WEIGHT)
            if has & known and (others := mine & ~exact & self._pairs.having(has & known)).any():
                lacking = max(HELPED - weight[exact].sum(), 0)
                weight[others] = self._share[others] * min(lacking / self._share[others].sum(), 1)
            weight[mine] *= np.sqrt(max(min(LARGE, len(mine)) / self._share[mine].sum(), 1))
            offset = np.log(rate / (1 - rate)) if rate else ORDINARY
            prior = 0.8 * (own & usable) / max(np.sqrt((own & usable).sum()), 1)
            for part in (TEXT, IMAGE, BODY):  # an input that this kind never had counts as others read it
                if not known & part and (borrowed := usable & (needs == part)).any():
                    prior += 0.3 * borrowed / borrowed.sum()
            centre, pull = np.append(prior, offset), np.append(np.where(own, OWN_PULL, BORROWED_PULL), 1.0)
            centres.append(centre)
            pulls.append(pull)
        rows, centre, pull = weight > 0, np.array(centres), np.array(pulls)
        x = np.column_stack([logits[rows] * usable, np.ones(rows.sum(), np.float32)])
        fake, weight, shares = self._fake[rows], weight[rows], shares[rows]

        def loss(flat: Floats) -> tuple[float, Floats]:
            mix = flat.reshape(centre.shape)
            z = (x @ mix.T * shares).sum(1)
            value = weight @ (np.logaddexp(0, z) - fake * z) + (pull * (mix - centre) ** 2).sum()
            slope = (shares.T * (weight * (expit(z) - fake))) @ x + 2 * pull * (mix - centre)
            return value, slope.ravel()

        bounds = [*((0, None if one else 0) for one in usable), (None, None)] * len(centre)
        fitted: Floats = minimize(loss, centre.ravel(), jac=True, bounds=bounds, tol=1e-7).x
        return fitted.reshape(centre.shape)
