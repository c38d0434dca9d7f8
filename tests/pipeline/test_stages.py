import sys
import threading
import unicodedata

import pytest
from cheap import cheap_classifier
from costly import MANY_MARKS, huge_webp, inline
from drawn import encoded
from hypothesis import given, settings
from hypothesis import strategies as st

from veristream import limits
from veristream.codes import Reason
from veristream.errors import StageError
from veristream.events import Post
from veristream.models.images import Size
from veristream.models.policy import Finding
from veristream.models.samples import Sample, Score
from veristream.models.text import clean_part, normalise
from veristream.pipeline import backlog, core
from veristream.pipeline.in_order import in_order
from veristream.pipeline.item import Item
from veristream.pipeline.media.loader import MediaLoader
from veristream.pipeline.stage import ComputingStage, Resources
from veristream.pipeline.stages import STAGES


class Wide(ComputingStage):
    """A stage that this test adds."""

    name = "wide"
    picture_sizes = (Size(48, square=False),)

    def wants(self, item):
        return bool(item.decoded)

    def run(self, items):
        for item in items:
            if item.post.text == "bug" or item.post.id == self.resources.classifier.broken_for:
                raise KeyError
            height, width, _ = item.pictures_at(*self.picture_sizes)[0].pixels.shape
            item.signals["shape"] = width / height
            item.findings.append(Finding(Reason.PICTURE, "review"))


def item(text="", *images, id="p"):
    return Item(Post(id=id, text=text, images=[inline(data) for data in images]))


def run(items, classifier=None):
    return list(in_order(items, Resources(MediaLoader(), classifier or cheap_classifier())))


@pytest.fixture
def with_wide(monkeypatch, classifier):
    monkeypatch.setattr(core, "STAGES", (*STAGES, Wide))
    classifier.broken_for = None
    return classifier


def test_a_new_stage_gets_its_own_size_and_its_findings_decide(with_wide):
    wide, flagged, plain = run([item("a", encoded()), item("fake", encoded()), item("b")], with_wide)
    assert (wide.verdict.decision, wide.verdict.decided_by, wide.verdict.signals["shape"]) == (
        "review",
        "match",
        1.5,
    )
    assert (flagged.verdict.decided_by, flagged.verdict.reasons) == ("model", ["picture", "high_score"])
    assert plain.verdict.decision == "allow"


def test_a_stage_that_fails_on_one_post_costs_only_that_post(with_wide):
    done = run([item(text, encoded()) for text in ["a"] * 20 + ["bug"] + ["b"] * 20], with_wide)
    assert done.pop(20).error.code == "internal_error"
    assert [one.verdict.reasons for one in done] == [["picture"]] * 40


def test_a_stage_that_fails_on_every_post_stops_the_pipeline(with_wide):
    with_wide.broken_for = "canary"
    with pytest.raises(StageError, match="The wide stage"):
        run([item("bug", encoded())], with_wide)


def test_a_picture_past_the_budget_is_held_with_or_without_text():
    verdicts = [one.verdict for one in run([item("", huge_webp()), item("plain", huge_webp())])]
    for verdict in verdicts:
        assert (verdict.decision, verdict.reasons) == ("review", ["partly_unread"])
        assert verdict.degraded == ["image_memory_over_limit"]
    assert [verdict.score is None for verdict in verdicts] == [True, False]


def test_a_short_post_passes_a_queue_of_the_longest(classifier):
    batches, all_read = [], threading.Event()

    def score(samples):
        all_read.wait(60)
        batches.append([sample.post.id for sample in samples])
        return [Score(0)] * len(samples)

    def items():
        yield from (item("x" * limits.TEXT_CHARS, id="long") for _ in range(64))
        yield from (item("x", id="short") for _ in range(64))
        all_read.set()

    classifier.scorer.score = score
    assert [one.post.id for one in run(items(), classifier)] == ["long"] * 64 + ["short"] * 64
    assert {tuple(batch) for batch in batches if "long" in batch} == {("long",)}
    assert "short" in batches[1] + batches[2]


def test_a_file_is_read_only_as_far_ahead_as_the_backlog_allows():
    read = []
    source = (read.append(n) or item("x") for n in range(5000))
    ahead = [
        len(read) - n
        for n, _ in enumerate(in_order(source, Resources(MediaLoader(), cheap_classifier(delay=0.0001))))
    ]
    assert len(ahead) == 5000
    assert max(ahead) <= backlog.POSTS + 64


FINDINGS = st.builds(Finding, st.sampled_from(Reason), st.sampled_from(["review", "flag"]))
RANK = ["allow", "review", "flag"].index


@settings(derandomize=True, deadline=None)
@given(st.floats(-9, 9), st.lists(FINDINGS, max_size=3), st.sampled_from(["flag", "allow"]))
def test_findings_only_raise_a_decision_unless_final_and_a_label_outranks_all(logit, findings, asked):
    def verdict(*more):
        return cheap_classifier().policy.verdict(Sample(Post(id="p", text="x")), Score(logit), more)

    alone, raised = verdict(), verdict(*findings)
    assert raised.decision == max([alone.decision, *(one.asks for one in findings)], key=RANK)
    assert (
        (raised.verdict_id == alone.verdict_id)
        == (raised.decided_by == "model")
        == (raised.decision == alone.decision)
    )
    final = Finding(Reason.KNOWN_REAL, "allow", final=True)
    assert verdict(*findings, final).decision == "allow"
    assert verdict(*findings, final, Finding(Reason.LABELLED_FAKE, asked, "moderator")).decision == asked
    withdrawn = verdict(*findings, Finding(Reason.LABEL_WITHDRAWN, None, "moderator"))
    assert (withdrawn.decision, withdrawn.decided_by) == (raised.decision, "moderator")


@pytest.mark.parametrize(
    "text", [MANY_MARKS, "\u200b".join(MANY_MARKS[::2]), "a" + "&#x315;&#x316;" * 14_000]
)
def test_a_run_of_marks_is_cut_however_it_is_spelt(text):
    cleaned, cut = clean_part(f"{text} claim")
    assert (len(cleaned), cleaned[-5:], cut) == (1 + limits.MARKS + 6, "claim", True)


def test_every_character_that_normalises_to_marks_counts_as_one():
    every = map(chr, range(sys.maxunicode + 1))
    marks = [one for one in every if unicodedata.combining(unicodedata.normalize("NFKD", one)[0])]
    assert [one for one in marks if not normalise(one * (limits.MARKS + 1))[1]] == []


def test_an_entity_of_thousands_of_digits_is_no_way_to_dodge_scoring():
    assert clean_part(f"a &#{'9' * 5000}; claim") == ("a \ufffd claim", False)
