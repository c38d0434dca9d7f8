"""Thresholds and bars, on made-up logits."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from veristream.models.fusion.bars import Bars
from veristream.models.fusion.coverage import Coverage
from veristream.models.fusion.scorer import Answer, Assessment
from veristream.models.samples import Score
from veristream.models.thresholds import Thresholds
from veristream.training.fitting.bars import fit_bars
from veristream.training.fitting.thresholds import Budget, Budgets, from_labels

THRESHOLDS = Thresholds(review=0.6, flag=0.9)
# Each group's kind, the kind that the gate takes it for, its cell, and the mean logits of it and of its part.
GROUPS = {
    "calm": (0, 0, "en short", -4, -9),
    "loud": (1, 1, "en short", 1, -9),
    "another language": (0, 0, "pt short", -0.5, -9),
    "mistaken": (1, 0, "en short picture", 1, -9),
    "many parts": (0, 0, "en long", -4, 2),
}


def posts(name, count, random):
    _, gated, cell, whole, part = GROUPS[name]
    shares = np.array([0.9, 0.1] if gated == 0 else [0.1, 0.9])
    return [
        Assessment(Answer(Score(one), shares), [Answer(Score(other), shares)], cell)
        for one, other in random.normal([whole, part], 1, (count, 2))
    ]


def held(some, bars):
    scores = np.array([THRESHOLDS.probability(one.score(bars).logit) for one in some])
    return np.mean(scores >= THRESHOLDS.flag), np.mean(scores >= THRESHOLDS.review)


def test_every_kind_and_cell_keeps_its_budget_on_new_posts_and_calm_ones_keep_their_scores():
    random, sizes = np.random.default_rng(0), dict.fromkeys(GROUPS, 3000) | {"calm": 10_000}
    real = [one for name, count in sizes.items() for one in posts(name, count, random)]
    kinds = np.repeat([GROUPS[name][0] for name in sizes], list(sizes.values()))
    fakes = [
        replace(one, whole=one.whole._replace(score=Score(one.whole.score.logit + 2))) for one in real[::10]
    ]
    fake = np.arange(len(real) + len(fakes)) >= len(real)
    bars = fit_bars(
        real + fakes, fake, np.r_[kinds, kinds[::10]], [Budget(0.01, 0.05)] * len(fake), THRESHOLDS
    )
    for name in list(GROUPS)[1:]:
        flagged, reviewed = held(posts(name, 3000, random), bars)
        assert flagged < 0.02 and 0.01 < reviewed < 0.07, name
    calm = posts("calm", 50, random)
    assert [one.score(bars).logit for one in calm] == [one.whole.score.logit for one in calm]


@settings(derandomize=True)
@given(st.floats(-9, 20), st.floats(0, 5), st.floats(0, 1), st.sampled_from(["a", "b"]))
def test_bars_keep_the_order_of_scores_and_a_flagged_part_holds_its_post(logit, step, share, cell):
    bars = Bars(fixed=0, usual=(0.5, 2), kinds=[(0.5, 2), (3, 3.5)], cells={"a": [(4, 2.5), (3, 6)]})
    shares = np.array([share, 1 - share])
    bent = bars.whole(logit, shares, cell)
    assert bent <= min(logit, bars.whole(logit + step, shares, cell)) + 1e-9
    assert (bent > 0) == (logit > 0) or abs(logit) < 1e-9
    if bent > 2 + 1e-9:
        assert 0.5 < bars.part(logit, shares, "any other") < 2


@settings(derandomize=True)
@given(st.floats(-9, 9), st.floats(0, 3), st.floats(0, 1), st.floats(0, 1), st.sampled_from(["a", "b"]))
def test_no_logit_in_a_settled_range_holds_a_post_or_changes_its_class(least, width, place, share, cell):
    bars = Bars(fixed=0, usual=(0.5, 2), kinds=[(0.5, 2), (3, 2.5)], cells={"a": [(4, 2.5), (3, 6)]})
    shares, logit = np.array([share, 1 - share]), least + place * width
    if bars.settled(np.array([least]), np.array([least + width]), shares[None]):
        assert max(bars.whole(logit, shares, cell), bars.part(logit, shares, cell)) < bars.usual[0] + 1e-6
        assert (logit > 0) == (least > 0)
    else:
        assert least + width >= 0


def test_a_held_out_span_full_of_fakes_does_not_make_every_post_fake():
    fake = np.arange(1000) % 10 < 7
    logits = np.random.default_rng(0).normal(0.2 * (fake - 0.5))
    assert from_labels(logits, fake, Budgets()).probability(-1) > 0.5
    balanced = from_labels(logits, fake, Budgets(), 0.5)
    assert (balanced.probability(0), balanced.fake) == pytest.approx((0.5, 0.5), abs=0.02)


def test_a_few_strays_do_not_cover_a_cell():
    rows = (
        [("en short", False), ("en short", True)] * 900 + [("fr long", True)] * 500 + [("fr long", False)] * 3
    )
    assert Coverage.of(rows).cells == ["en short"]
