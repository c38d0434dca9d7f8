"""Fitting a correction to a fusion model. The base stays fixed, and an earlier correction is updated."""

from dataclasses import fields
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from more_itertools import chunked
from scipy.optimize import minimize
from scipy.sparse import csr_array, hstack, vstack
from scipy.special import expit

from veristream.models import words
from veristream.models.bundle import Bundle, Weights
from veristream.models.claims.models import shipped_encoder
from veristream.models.fusion.bars import Bars
from veristream.models.fusion.correction import Inputs
from veristream.models.fusion.coverage import Coverage, cell
from veristream.models.fusion.readings import PostReading
from veristream.models.loading import open_base
from veristream.models.meanings import SHIPPED_BASE, open_meanings
from veristream.models.pairs import Indices, Mask
from veristream.models.thresholds import Thresholds
from veristream.training.examples import Example, folds, labels, require_both_classes
from veristream.training.fitting import stand_ins
from veristream.training.fitting.fusion import LEFT_OUT
from veristream.training.fitting.recipe import Fitted, Recipe
from veristream.training.fitting.thresholds import ORDINARY, Budget, Budgets, Logits, from_labels, threshold
from veristream.training.progress import progress, say

PATH = (0.25, 1, 4, 16, 64)  # inverse penalties, tried in turn until validation stops gaining
STEADY = 0.4  # the cost of moving ordinary posts' logits by 1, for each labelled row
STEADYING = 2000  # ordinary posts of each sort that take part in the fit
SLACK = 1.1  # how many more of the stand-ins may be held than the base held
REACH = 1.5  # how much further a correction moves real posts than stand-ins, in the tail that is held
RAISED = "; raised for ordinary posts"
BATCH = 256


class _Traffic(NamedTuple):
    posts: Inputs
    logits: Logits  # the base's
    budget: Budget
    reach: float = 1.0


def fit(
    examples: list[Example], ordinary: list[Example], start: Bundle, recipe: Recipe, budgets: Budgets | None
) -> Fitted:
    """Without budgets, the thresholds are the start's, raised if ordinary posts need it.

    That suits a queue's labels: their real posts all looked fake, so budgets on those mean nothing.
    """
    manifest, parts = start.manifest, {part: start.weights(part) for part in start.parts if part != "rows"}
    parts.setdefault("meaning", shipped_encoder())
    base, embeddings = open_base(start, recipe.engine)
    meanings = open_meanings(SHIPPED_BASE | manifest.head, parts["meaning"], recipe.engine)

    def read(rows: list[Example]) -> tuple[Inputs, Logits]:
        found, logits = [], []
        for some in progress(batches := list(chunked(rows, BATCH)), "Scoring", len(batches)):
            scores = base.score([one.sample for one in some])
            posts = [PostReading(one.sample) for one in some]
            found.append(Inputs.of(posts, scores, embeddings, meanings, embeddings.widths[0]))
            logits += [score.logit for score in scores]
        return _joined(found), np.array(logits)

    cells = [cell(PostReading(one.sample)) for one in examples]
    known = Coverage.model_validate(manifest.head.get("correction", {"cells": []})).cells
    covered = sorted({*known, *Coverage.of(zip(cells, labels(examples).tolist(), strict=True)).cells})
    inputs, logits = read(examples)
    kept = (inputs.abstained[:, 0] == 0) | np.isin(cells, covered)
    if not kept.all():
        say(LEFT_OUT.format((~kept).sum()))
    require_both_classes(examples := list(compress(examples, kept)))
    inputs, logits, fake = _rows(inputs, kept), logits[kept], labels(examples)

    traffic = [_Traffic(*read(ordinary), ORDINARY)] if ordinary else []
    if stand_ins.PART in parts:
        drawn = stand_ins.stand_ins(parts[stand_ins.PART], inputs.image.shape[1], recipe.seed)
        traffic += _drawn_traffic(*drawn, Bars.model_validate(manifest.head["bars"]))
    before = parts.get("correction") or _nothing(inputs, parts["head"])
    problem = _Problem(inputs, logits, fake, [one.posts for one in traffic], before, manifest.policy)
    parts["correction"], held_out = problem.solve(folds(examples, recipe.split, recipe.seed))

    thresholds = from_labels(held_out, fake, budgets) if budgets else manifest.policy
    for one in traffic:
        thresholds = _within(thresholds, one, parts["correction"])
    settings = SHIPPED_BASE | manifest.head | {"correction": Coverage(cells=covered).model_dump()}
    return Fitted(
        manifest.encoder, settings, parts, examples, held_out, {"engine": embeddings.engine.name}, thresholds
    )


class _Problem:
    """Logistic regression on top of the start's logits, with balanced classes."""

    def __init__(
        self,
        inputs: Inputs,
        logits: Logits,
        fake: Mask,
        ordinary: list[Inputs],
        before: Weights,
        start: Thresholds,
    ) -> None:
        self._before, self._fake, self._start = before, fake, start
        self._x = self._matrix(inputs)
        self._logits = logits + inputs.added(before)
        steadying = [_rows(one, slice(STEADYING)) for one in ordinary] or [_rows(inputs, slice(0))]
        self._ordinary = self._matrix(posts := _joined(steadying))
        self._drift = start.scale * posts.added(before)

    def solve(self, fold: Indices) -> tuple[Weights, Logits]:
        """Return the new correction, and each row's logit from one that has not seen it."""
        best: tuple[float, float, Logits] | None = None
        for c in progress(PATH, "Fitting the correction", len(PATH)):
            logits = self._logits.copy()
            for held in (fold == one for one in np.unique(fold)):
                logits[held] += self._x[held] @ self._change(c, ~held)
            z = self._centred(logits)
            loss = float(_balanced(self._fake) @ (np.logaddexp(0, z) - self._fake * z))
            if best and loss > 0.98 * best[0]:
                break
            best = loss, c, logits
        assert best is not None
        change, names = self._change(best[1], np.ones(len(fold), bool)), [one.name for one in fields(Inputs)]
        pieces = np.split(change, np.cumsum([len(self._before[name]) for name in names])[:-1])
        moved = {
            name: (self._before[name] + piece).astype(np.float32)
            for name, piece in zip(names, pieces, strict=True)
        }
        return self._before | moved, best[2]

    def _change(self, c: float, rows: Mask) -> Logits:
        used = np.unique(self._x[rows].indices)  # any other column's weight stays as it is
        x, ordinary = self._x[rows][:, used], self._ordinary[:, used]
        fake, offset = self._fake[rows], self._centred(self._logits[rows])
        weight, steady = _balanced(fake), STEADY * len(fake) / max(ordinary.shape[0], 1)

        def loss(w: Logits) -> tuple[float, Logits]:
            z, drift = offset + x @ w, self._drift + ordinary @ w
            value = weight @ (np.logaddexp(0, z) - fake * z) + steady * drift @ drift + w @ w / (2 * c)
            return value, (weight * (expit(z) - fake)) @ x + 2 * steady * drift @ ordinary + w / c

        change = np.zeros(self._x.shape[1])
        change[used] = (
            minimize(loss, change[used], jac=True, method="L-BFGS-B", tol=1e-5).x / self._start.scale
        )
        return change

    def _centred(self, logits: Logits) -> Logits:
        """Calibrated log-odds at even chances."""
        return self._start.scale * (logits - self._start.logit(self._start.fake))

    def _matrix(self, inputs: Inputs) -> csr_array:
        return hstack([csr_array(block) for block in inputs.blocks(self._before["rarity"]).values()], "csr")


def _balanced(fake: Mask) -> Logits:
    weights: Logits = len(fake) / (2 * np.bincount(fake, minlength=2)[fake.astype(int)])
    return weights


def _nothing(inputs: Inputs, head: Weights) -> Weights:
    rarity = head.get("rarity.words", np.ones(words.COLUMNS)).astype(np.float32)
    return {name: np.zeros(block.shape[1], np.float32) for name, block in vars(inputs).items()} | {
        "rarity": rarity
    }


def _drawn_traffic(posts: Inputs, logits: Logits, bars: Bars) -> list[_Traffic]:
    """Those with pictures and the others may each be held about as often as the base held them."""
    found, pictured = [], posts.image.any(1)
    for rows in (rows for rows in (pictured, ~pictured) if rows.sum() >= stand_ins.FEWEST):
        review, flag = (SLACK * float(np.mean(logits[rows] >= level)) for level in bars.usual)
        found.append(_Traffic(_rows(posts, rows), logits[rows], Budget(flag, review), REACH))
    return found


def _within(thresholds: Thresholds, traffic: _Traffic, correction: Weights) -> Thresholds:
    """Raise the thresholds until those posts keep their budget."""
    logits = traffic.logits + traffic.reach * traffic.posts.added(correction)
    scores = expit(thresholds.scale * logits + thresholds.shift)
    flag, review = (threshold(scores, share) for share in traffic.budget)
    if flag <= thresholds.flag and review <= thresholds.review:
        return thresholds
    raised = {"flag": max(flag, thresholds.flag), "review": max(review, thresholds.review)}
    method = f"{thresholds.method.partition(RAISED)[0]}{RAISED}"
    return thresholds.model_copy(update=raised | {"method": method})


def _rows(inputs: Inputs, rows: Any) -> Inputs:
    return Inputs(*(block[rows] for block in vars(inputs).values()))


def _joined(some: list[Inputs]) -> Inputs:
    columns = zip(*(vars(one).values() for one in some), strict=True)
    return Inputs(
        *(np.vstack(each) if isinstance(each[0], np.ndarray) else vstack(each, "csr") for each in columns)
    )
