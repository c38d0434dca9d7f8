"""From a match to a verdict, and the text handling before it. No network runs here."""

from itertools import pairwise

import numpy as np
import pytest
from cheap import cheap_classifier
from feeds import MAYOR, WATER
from hypothesis import given, settings
from hypothesis import strategies as st

from veristream import limits
from veristream.codes import Reason
from veristream.events import Post, digest
from veristream.models.claims.letters import grams
from veristream.models.claims.models import ClaimModels
from veristream.models.claims.ocr import in_reading_order
from veristream.models.images import PACKED_BYTES, Size, unpacked
from veristream.models.passages import RUN_CHARS, runs, sentences, surroundings
from veristream.models.policy import Finding
from veristream.models.samples import Sample
from veristream.pipeline.claims import nearest
from veristream.pipeline.claims.index import Claim
from veristream.pipeline.claims.matcher import JUDGED, Candidate, ClaimMatch, Part, shortlist
from veristream.pipeline.item import Item
from veristream.pipeline.stages.claims import cited
from veristream.sources.fact_checks import CHARS, URL_CHARS
from veristream.sources.parser import Parser
from veristream.stream.kafka.records import RECORD_BYTES, flagged_record
from veristream.training.match_evaluation import average_precision

PARTS = {place: Part(place, None, "") for place in ("text", "quoted")}


def match(truth="false", stance="asserts", *, sure=True, place="text", run=(0, 1), **more):
    claim = Claim(
        **{"id": truth, "claim": WATER, "truth": truth, "rating": "Wrong", "publisher": "Town Checks"} | more
    )
    return ClaimMatch(Candidate(claim, None, None, PARTS[place], run, None), 0.9, sure, stance)


def verdict(*matches, text="plain", may_flag=True, others=()):
    classifier, item = cheap_classifier(may_flag=may_flag), Item(Post(id="p", text=text))
    findings = [*(cited(one, list(matches), item) for one in matches), *others]
    return classifier.policy.verdict(item, classifier.scorer.score([item])[0], findings)


@pytest.mark.parametrize(
    ("found", "decision", "reason"),
    [
        (match(), "flag", "asserts_false_claim"),
        (match("misleading"), "review", "asserts_disputed_claim"),
        (match("unrated"), "review", "asserts_disputed_claim"),
        (match(sure=False), "review", "may_assert_claim"),
        (match(stance="unclear"), "review", "may_assert_claim"),
        (match(place="quoted"), "review", "may_assert_claim"),
        (match(stance="denies"), "allow", "denies_checked_claim"),
        (match("true"), "allow", "claim_rated_true"),
    ],
)
def test_the_decision_follows_the_rating_and_the_stance(found, decision, reason):
    answer = verdict(found)
    assert (answer.decision, answer.reasons, answer.score) == (decision, [reason], verdict().score)
    assert answer.decided_by == ("model" if decision == "allow" else "match")
    assert [one.claim for one in answer.fact_checks] == [WATER]
    assert f"“{WATER[:-1]}”, which Town Checks rated “Wrong”." in answer.explanation


@pytest.mark.parametrize("found", [match(stance="denies"), match("true"), match("misleading")])
def test_a_citation_never_clears_the_models_flag(found):
    answer = verdict(found, text="fake")
    assert (answer.decision, answer.decided_by, len(answer.fact_checks)) == ("flag", "model", 1)
    assert answer.explanation == verdict(text="fake").explanation


def test_a_fact_check_explains_a_post_that_the_model_holds_too():
    assert (
        verdict(match(), text="fake").decided_by
        == verdict(match("unrated"), text="dubious").decided_by
        == "match"
    )


def test_no_flag_turns_a_fact_checks_flag_into_a_review():
    answer = verdict(match(), may_flag=False)
    assert (answer.decision, answer.reasons) == ("review", ["asserts_false_claim", "flagging_off"])


@pytest.mark.parametrize(
    "label",
    [Finding(Reason.LABELLED_REAL, "allow", by="moderator"), Finding(Reason.KNOWN_REAL, "allow", final=True)],
)
def test_a_moderator_outranks_a_fact_check(label):
    answer = verdict(match(), others=[label])
    assert answer.decision == "allow" and "moderator" in answer.explanation


def test_publishers_who_disagree_get_a_review_but_a_true_claim_elsewhere_is_no_cover():
    assert verdict(match(), match("true")).decision == "review"
    assert verdict(match(), match("true", run=(1, 2))).decision == "flag"


def test_a_corrected_fact_check_gives_a_new_verdict_id():
    variants = [[], [match("true")], [match()], [match(rating="Fake")]]
    assert len({verdict(*one, text="fake").verdict_id for one in variants * 2}) == len(variants)


def test_every_verdict_has_a_sentence_without_codes():
    sentences = {verdict(text=text).explanation for text in ("plain", "dubious", "fake")}
    assert len(sentences) == 3 and all(
        one[0].isupper() and one[-1] == "." and "_" not in one for one in sentences
    )


def test_the_largest_post_and_citations_fit_a_record():
    long = {name: "\x01" * CHARS[name] for name in ("claim", "rating", "publisher")}
    found = [match(id="\x01" * limits.ID_CHARS, url="\x01" * URL_CHARS, **long)] * 3
    text = "\x01" * limits.TEXT_CHARS
    images = [{"url": text[: limits.URL_CHARS], "alt": text[: limits.ALT_CHARS]}] * limits.IMAGES
    post = Post(id=text[: limits.ID_CHARS], text=text, body=text, quoted=text, images=images)
    assert len(flagged_record("t", verdict(*found), post).value) < RECORD_BYTES


def test_the_new_fields_change_only_the_hashes_of_posts_that_have_them():
    def read(more="", alt=""):
        return Parser().posts(f'{{"id": 1, "text": "a", "images": [{{"url": "u"{alt}}}]{more}}}'.encode())[0]

    assert (
        read()[0].content_hash
        == read(', "quoted": ""', ', "alt": null')[0].content_hash
        == digest("a", "", ["u"])
    )
    assert (
        len({one[0].content_hash for one in (read(), read(', "quoted": "b"'), read(alt=', "alt": "b"'))}) == 3
    )
    assert list(read(', "quoted": true', ', "alt": 3')[1]) == ["quoted_invalid", "alt_invalid"]


def test_a_bare_quote_is_allowed_unless_it_matches():
    [(post, _)] = Parser().posts(b'{"id": 1, "quoted": "hello there"}')
    assert cheap_classifier().policy.verdict(Sample(post), None).decision == "allow"


def test_each_passages_best_claim_is_judged_before_any_runner_up():
    first, second = (
        [match(id=f"{run}{n}", run=(run, run + 1)).candidate for n in range(3)] for run in (0, 5)
    )
    ranked = [*zip([9, 8.9, 8.8], first, strict=True), *zip([3, 0, -9], second, strict=True)]
    assert [one.claim.id for _, one in shortlist(ranked, -1, JUDGED)] == ["00", "50", "01"]


@pytest.mark.parametrize(
    "spelling",
    [
        "<p>The <b>mayor</b> was&#32;arrested</p>",
        "THE MAYOR\nwas arrested",
        "#TheMayorWasArrested https://t.co/x",
    ],
)
def test_a_sentence_is_read_as_a_person_sees_it(spelling):
    assert sentences(spelling) == ["the mayor was arrested"]


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([WATER, MAYOR, "Dr.", "\n", " ", "x" * 300, "水。"]) | st.text(max_size=30)).map(
        " ".join
    )
)
def test_every_sentence_is_a_run_and_no_passage_is_too_long(text):
    parts = sentences(text)
    assert {(number, number + 1) for number in range(len(parts))} <= set(runs(parts))
    for run in runs(parts):
        start, end = surroundings(parts, run)
        assert start <= run[0] < run[1] <= end and sum(map(len, parts[start:end])) <= RUN_CHARS
    assert all(a < b for part in parts for a, b in pairwise(grams(part)))


def test_the_letters_index_answers_the_same_however_it_was_filled(monkeypatch):
    monkeypatch.setattr(nearest, "RECENT", 3)
    letters = ClaimModels().letters
    texts = [grams(f"{WATER} {number**7}".lower()) for number in range(11)] + [grams("")]
    index, rows = nearest.ByLetters(), letters.rows(texts)
    for start in range(0, len(texts), 2):
        index.add(texts[start : start + 2], letters)
    ours, theirs, cosines = index.cosines(rows, 0)
    assert len(cosines) == 11 * 11 and np.allclose((rows @ rows.T).toarray()[ours, theirs], cosines)
    assert np.allclose(cosines[ours == theirs], 1)


def test_even_noise_is_packed_within_its_budget():
    noise = np.random.default_rng(0).integers(0, 256, (1280, 1280, 3), np.uint8)
    held = Size(1280, square=False, packed=True).held(noise)
    assert held.nbytes <= PACKED_BYTES and unpacked(held).shape == noise.shape


def test_a_right_to_left_line_is_turned_round_but_not_its_numbers():
    assert in_reading_order(f"{'لقاح'[::-1]} 2026 {'عام'[::-1]}") == "عام 2026 لقاح"
    assert in_reading_order("plain 2026") == "plain 2026"


def test_average_precision():
    assert average_precision(["x", "a", "y", "b"], {"a", "b", "c"}) == pytest.approx((1 / 2 + 2 / 4) / 3)
