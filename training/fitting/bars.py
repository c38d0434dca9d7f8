"""Fitting the bars: the levels that hold the most fakes while each group of real posts keeps its budget."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array, hstack
from scipy.special import expit

from veristream.models.fusion.bars import GAP, Bars
from veristream.models.fusion.scorer import Assessment
from veristream.models.pairs import Indices, Mask
from veristream.models.thresholds import Thresholds
from veristream.training.fitting.thresholds import Budget, Logits, threshold

CELL_ROWS = 150  # of one kind and budget in a cell, for them to be a group
PARTS_SHARE = 0.4  # of the budget for review, that parts may take
SOFTNESS = 0.12  # in log-odds, of the step that stands for a threshold while it is fitted
STRICTNESS = 2.0  # the cost of a group's false alarms being twice its budget, against that of holding no fake
FAR = 99.0  # log-odds beyond any level
RESTRAINT = 2e-3  # the cost of a level being 1 higher


class Group(NamedTuple):
    """Real posts of one kind and budget."""

    cell: str | None  # or all of them
    budget: Budget
    rows: list[int]

    def allowed(self, share: float) -> float:
        """There are many cells, so each may pass its budget by one standard error."""
        return min(share + (self.cell is not None) * (share / len(self.rows)) ** 0.5, 0.99)


def fit_bars(
    posts: Sequence[Assessment], fake: Mask, kind: Indices, budgets: Sequence[Budget], thresholds: Thresholds
) -> Bars:
    """From out-of-fold scores. No level falls below the bundle's own threshold."""
    review, middle = thresholds.logit(thresholds.review), thresholds.logit(thresholds.fake)
    usual = review, max(thresholds.logit(thresholds.flag), review + GAP)
    groups, kinds = _groups(posts, fake, kind, budgets), kind.max() + 1
    cells = sorted({group.cell for group in groups if group.cell})
    # A post's level is the usual one, plus its shares of the kinds' rises, in all cells and in its own.
    gated = csr_array(np.stack([one.whole.shares for one in posts]))
    x = hstack([gated, *(gated * np.array([[one.cell == cell] for one in posts]) for cell in cells)], "csr")
    x.eliminate_zeros()
    logits = np.array([one.whole.score.logit for one in posts])
    worth = fake / np.sqrt(np.bincount(kind, fake).clip(1))[kind]  # a large kind's fakes count for less each

    flag = _rises(x, logits - usual[1], worth, groups, [one.allowed(one.budget.flag) for one in groups])
    leads = np.array([_part_lead(one, usual[1] + flag[:kinds]) for one in posts])
    parts = dict.fromkeys(cells, 0.0)
    for one in groups:
        if one.cell:
            needed = threshold(leads[one.rows], one.allowed(PARTS_SHARE * one.budget.review))
            parts[one.cell] = max(parts[one.cell], needed)
    by_part = leads >= [parts.get(one.cell, 0) for one in posts]
    shares = [one.allowed(one.budget.review) for one in groups]
    held = _rises(x, np.where(by_part, FAR, logits - review), worth, groups, shares)
    shared, *own = np.column_stack([held, flag]).reshape(-1, kinds, 2).round(2)
    return Bars(
        fixed=middle if middle < review else review - 1,
        usual=usual,
        kinds=(usual + shared).tolist(),
        cells={cell: (usual + shared + rises).tolist() for cell, rises in zip(cells, own, strict=True)},
        parts={cell: level for cell, level in parts.items() if level},
    )


def _part_lead(post: Assessment, levels: Logits) -> float:
    """How far the post's worst part is above the level for flags."""
    return max((float(part.score.logit - part.shares @ levels) for part in post.parts), default=-FAR)


def _groups(posts: Sequence[Assessment], fake: Mask, kind: Indices, budgets: Sequence[Budget]) -> list[Group]:
    members = defaultdict(list)
    for row in np.flatnonzero(~fake).tolist():
        for cell in (None, posts[row].cell):
            members[cell, kind[row], budgets[row]].append(row)
    return [
        Group(cell, budget, rows)
        for (cell, _, budget), rows in members.items()
        if cell is None or len(rows) >= CELL_ROWS
    ]


def _rises(x: csr_array, leads: Logits, worth: Logits, groups: list[Group], allowed: list[float]) -> Logits:
    """`leads` are the logits less the usual level. Passing a budget is penalised ever more, until none is."""
    near = leads > -8 * SOFTNESS  # no other post can be held
    x, leads, worth = x[near], leads[near], worth[near] / worth.sum()
    loads = [
        np.bincount(one.rows, minlength=len(near))[near] / max(len(one.rows) * share, 0.5)
        for one, share in zip(groups, allowed, strict=True)
    ]
    load = csr_array(np.array(loads))  # each held post's part of its groups' budgets

    def loss(rises: Logits, strictness: float, softness: float) -> tuple[float, Logits]:
        held = expit((leads - x @ rises) / softness)
        excess = np.log(np.maximum(load @ held, 1))
        slope = 2 * strictness * (excess / np.exp(excess)) @ load - worth
        value = strictness * excess @ excess - worth @ held + RESTRAINT * rises @ rises
        return value, -(slope * held * (1 - held) / softness) @ x + 2 * RESTRAINT * rises

    rises = np.zeros(x.shape[1])
    for step in (STRICTNESS / 4, 2 * SOFTNESS), (STRICTNESS, SOFTNESS), (10 * STRICTNESS, SOFTNESS / 2):
        rises = minimize(loss, rises, step, jac=True, bounds=[(0, None)] * len(rises)).x
    return rises
