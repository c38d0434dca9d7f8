import math
from datetime import UTC, datetime

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from veristream.codes import Reason
from veristream.events import Author, ModelId, Post
from veristream.models import words
from veristream.models.bundle import NETWORK_START
from veristream.models.credibility import credibility
from veristream.models.efnd.network import margin_loss, squash
from veristream.models.efnd.preparation import prepare
from veristream.models.engines.quantise import Int4Embedding
from veristream.models.explanation import explain
from veristream.models.policy import Policy
from veristream.models.samples import Sample, Score
from veristream.models.text import clean
from veristream.models.thresholds import Thresholds
from veristream.training.examples import Example, folds
from veristream.training.fitting.thresholds import Budgets, from_labels

quick = settings(derandomize=True, max_examples=60, deadline=None)
counts = st.none() | st.integers(0, 10**12)
times = st.none() | st.datetimes(timezones=st.just(UTC))


@quick
@given(
    st.builds(Author, created_at=times, followers=counts, friends=counts, posts=counts, reposts=counts), times
)
def test_credibility_and_its_terms_lie_between_0_and_1(author, at):
    features = credibility([author], at, NETWORK_START)
    assert ((features >= 0) & (features <= 1)).all()


def test_credibility_follows_the_papers_weights_and_averages_sharers():
    start, at = datetime(2000, 1, 1, tzinfo=UTC), datetime(2020, 1, 1, tzinfo=UTC)
    joined = datetime(2010, 1, 1, tzinfo=UTC)
    author = Author(verified=True, created_at=joined, followers=300, friends=100, posts=10_000, reposts=8_000)
    assert credibility([author], at, start) == pytest.approx([1, 1, 0.5, 0.75, 0.5, 0.775], abs=1e-3)
    unverified = author.model_copy(update={"verified": False})
    assert credibility([author, unverified], at, start)[-1] == pytest.approx(0.525, abs=1e-3)


@quick
@given(
    st.text("abc XYZ.!é猫", max_size=30), st.sampled_from("\u200b\u200d\u00ad\ufeff\u202e\U000e0041\u3164\0")
)
def test_invisible_characters_and_letter_case_change_nothing(text, invisible):
    assert clean(invisible.join(text.upper())) == clean(text)


@quick
@given(st.lists(st.text(st.characters(codec="utf-8"), max_size=40), min_size=1, max_size=4))
def test_a_texts_counts_do_not_depend_on_its_batch(texts):
    for count in words.words, words.letters:
        assert (count(texts)[[-1]] != count(texts[-1:])).nnz == 0


@quick
@given(st.integers(0, 1000), st.integers(20, 400), st.floats(0, 0.2), st.none() | st.floats(0.01, 0.9))
def test_thresholds_keep_their_budgets_even_with_ties(seed, rows, budget, prevalence):
    fake = np.arange(rows) % 3 == 0
    logits = (np.random.default_rng(seed).normal(size=rows) + 2 * fake).round(1)
    thresholds = from_labels(logits, fake, Budgets(budget, 2 * budget, prevalence))
    real = np.array([thresholds.probability(logit) for logit in logits[~fake]])
    assert np.mean(real >= thresholds.flag) <= budget
    assert np.mean(real >= thresholds.review) <= 2 * budget + 1e-9
    assert thresholds.flag >= thresholds.review


def test_calibration_recovers_true_probabilities():
    random = np.random.default_rng(0)
    true = random.normal(0, 2, 20_000)
    thresholds = from_labels(3 * true + 1, random.random(len(true)) < 1 / (1 + np.exp(-true)), Budgets())
    assert (thresholds.scale, thresholds.shift) == pytest.approx((1 / 3, -1 / 3), abs=0.04)


@pytest.mark.parametrize(
    ("score", "degraded", "may_flag", "expected"),
    [
        (Score(9), [], True, ("flag", ["high_score"])),
        (Score(9, unfamiliar=True), [], True, ("review", ["high_score", "unfamiliar"])),
        (Score(9), [], False, ("review", ["high_score", "flagging_off"])),
        (Score(math.nan), [], True, ("review", ["no_score"])),
        (Score(-9), ["images_over_limit"], True, ("review", ["partly_unread"])),
        (Score(-9), ["image_undecodable"], True, ("allow", [])),
    ],
)
def test_decisions(score, degraded, may_flag, expected):
    policy = Policy(ModelId(name="m", version="1"), Thresholds(), may_flag=may_flag)
    verdict = policy.verdict(Sample(Post(id="p", text="x"), degraded=degraded), score)
    assert (verdict.decision, verdict.reasons) == expected


@quick
@given(
    st.lists(st.tuples(st.integers(0, 12), st.booleans()), max_size=60),
    st.sampled_from(["group", "time", "auto"]),
)
def test_a_group_stays_in_one_fold(rows, split):
    rows = [*rows, *((20 + n, n % 2 == 0) for n in range(12))]
    examples = [
        Example(
            Sample(Post(id="p", text=str(n)), at=datetime.fromtimestamp(n * 7 % 31, UTC)),
            fake,
            str(group),
            "a",
        )
        for n, (group, fake) in enumerate(rows)
    ]
    placed = {
        (example.group, fold) for example, fold in zip(examples, folds(examples, split, 0), strict=True)
    }
    assert len(placed) == len({example.group for example in examples})


def test_a_split_by_time_holds_out_the_latest_rows():
    at = [datetime(2020, 1, day, tzinfo=UTC) for day in range(20, 0, -1)]
    examples = [Example(Sample(Post(id="p", text=str(one)), at=one), one.day % 2, None, "a") for one in at]
    assert folds(examples, "time", 0).tolist() == [fold for fold in (4, 3, 2, 1, 0) for _ in range(4)]


def test_efnd_preparation_and_capsule_equations():
    assert prepare(clean("The <b>mice</b> were RUNNING! See https://t.co/x 42 houses")) == [
        ["mouse", "run"],
        ["house"],
    ]
    assert squash(torch.tensor([3.0, 0.0])).tolist() == pytest.approx([0.9, 0])
    capsules = torch.tensor([[0.1, 0.0, 0.9, 0.0]])
    assert margin_loss(capsules, torch.tensor([1.0])) == pytest.approx(0, abs=1e-6)
    assert margin_loss(capsules, torch.tensor([0.0])) == pytest.approx(1.5 * 0.8**2)


@quick
@given(st.integers(0, 2**31), st.sampled_from([32, 96, 384]))
def test_a_4_bit_table_is_within_a_step_of_each_number(seed, width):
    torch.manual_seed(seed)
    table, ids = (
        torch.randn(5, width) * torch.tensor([[0], [0.01], [0.1], [1], [30]]),
        torch.randperm(5)[None],
    )
    errors = (Int4Embedding(table, [3])(ids) - table[ids]).abs()
    assert not errors[ids == 3].any() and errors[ids == 4].any()
    step = table[ids].abs().amax(-1) / 8
    assert (errors.amax(-1) <= 1.01 * step).all() and (errors.mean(-1) <= 0.4 * step).all()


@pytest.mark.parametrize(
    ("count", "ending"),
    [
        (0, "posts, which"),
        (1, "posts in its wording, which"),
        (3, "posts in its wording, in its picture and in its article's wording, which"),
    ],
)
def test_an_explanation_lists_its_evidence(count, ending):
    evidence = [Reason.WORDING, Reason.PICTURE, Reason.ARTICLE_WORDING][:count]
    assert ending in explain([Reason.HIGH_SCORE, *evidence])
