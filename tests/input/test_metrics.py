import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as reference

from veristream.models.thresholds import Thresholds
from veristream.training.metrics import Scores, measure, paired_bootstrap

POLICY = Thresholds(fake=0.5, review=0.6, flag=0.9)
rows = st.lists(st.tuples(st.booleans(), st.integers(0, 10), st.integers(0, 3)), max_size=25)


def noisy(count, spread, seed=0):
    fake = np.arange(count) % 2 == 0
    return fake, np.clip(0.3 + 0.4 * fake + np.random.default_rng(seed).normal(0, spread, count), 0, 1)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(rows)
def test_weighted_figures_are_scikit_learns_also_with_ties(rows):
    fake, tenths, weights = map(np.array, zip(*rows, (True, 7, 1), (False, 3, 1), strict=True))
    scores = tenths / 10
    ours = Scores(fake, scores, 0.5).figures(weights.astype(float))
    fake, scores = fake.repeat(weights), scores.repeat(weights)
    called = scores >= 0.5
    theirs = {
        "accuracy": reference.accuracy_score(fake, called),
        "precision": reference.precision_score(fake, called),
        "recall": reference.recall_score(fake, called),
        "f1": reference.f1_score(fake, called),
        "macro_f1": reference.f1_score(fake, called, average="macro"),
        "roc_auc": reference.roc_auc_score(fake, scores),
        "pr_auc": reference.average_precision_score(fake, scores),
    }
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs)


def test_calibration_baseline_and_decisions_match_a_worked_example():
    figures = measure([1, 1, 0, 0, 0], [0.95, 0.65, 0.65, 0.05, 0.05], POLICY, prevalence=0.1, resamples=0)
    assert figures["calibration_error"] == pytest.approx((0.05 + 0.3 + 0.1) / 5)
    assert figures["majority_baseline"] == 0.6
    assert figures["flag"] == {
        "recall": 0.5,
        "false_positive_rate": 0,
        "precision": 1,
        "expected_precision": None,
    }
    assert figures["review"]["expected_precision"] == pytest.approx(0.1 / (0.1 + 0.9 / 3))
    assert figures["confusion"] == {"true_real": 2, "false_fake": 1, "false_real": 0, "true_fake": 2}


def test_real_decisions_count_in_place_of_the_thresholds():
    figures = measure([1, 0], [0.99, 0.01], POLICY, decisions=["review", "review"], resamples=0)
    assert (figures["flag"]["recall"], figures["review"]["false_positive_rate"]) == (0, 1)


def test_one_class_or_one_group_leaves_figures_undefined():
    figures = measure([1, 1], [0.9, 0.2], POLICY, ["g", "g"])
    assert (figures["accuracy"], figures["roc_auc"], figures["pr_auc"]) == (0.5, None, None)
    assert figures["intervals"]["accuracy"] is None


def test_intervals_hold_the_measured_value_and_never_claim_certainty():
    random = np.random.default_rng(0)
    scores = random.uniform(0, 0.85, 400)
    figures = measure(random.random(400) < scores, scores, POLICY, resamples=200)
    low, high = figures["intervals"]["calibration_error"]
    assert low < figures["calibration_error"] < high
    assert (figures["flag"]["false_positive_rate"], figures["intervals"]["flag.false_positive_rate"]) == (
        0,
        None,
    )


def test_copies_within_a_group_do_not_narrow_the_interval():
    fake, scores = noisy(50, 0.3)

    def interval(copies, groups):
        return measure(fake.repeat(copies), scores.repeat(copies), POLICY, groups, resamples=200)[
            "intervals"
        ]["accuracy"]

    alone = interval(1, [None] * 50)
    assert interval(20, np.arange(50).repeat(20)) == pytest.approx(alone)
    assert np.ptp(interval(20, None)) < np.ptp(alone) / 3


def test_the_paired_bootstrap_tells_a_better_model_from_an_equal_one():
    (fake, good), (_, bad), (_, twin) = noisy(300, 0.15), noisy(300, 0.5, 1), noisy(300, 0.15, 2)
    better, equal = paired_bootstrap(fake, good, bad), paired_bootstrap(fake, good, twin, metric="roc_auc")
    assert 0 < better.low < better.mean < better.high
    assert better.p_value < 0.01 < equal.p_value
    same = paired_bootstrap(fake, bad, bad)
    assert (same.low, same.high, same.p_value) == (0, 0, 1)
