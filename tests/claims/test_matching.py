"""The shipped matcher, through the stages."""

import json
import shutil
import threading
from datetime import UTC, datetime
from importlib.resources import files

import numpy as np
import pytest
from cheap import cheap_classifier
from feeds import FERRY, MAYOR, WATER
from harness import veristream
from more_itertools import flatten
from scenes import inline, scene, screenshot

from veristream.errors import BundleError, SettingsError, StageError
from veristream.events import Feedback, Post
from veristream.models.claims.models import ClaimModels
from veristream.models.claims.networks import Blueprint
from veristream.models.claims.ocr import Ocr
from veristream.models.samples import Sample
from veristream.pipeline.claims.index import Claim, ClaimIndex
from veristream.pipeline.claims.matcher import Matcher
from veristream.pipeline.in_order import in_order
from veristream.pipeline.item import Access, Item
from veristream.pipeline.matching.judgement import Judgement
from veristream.pipeline.matching.known import KnownPosts
from veristream.pipeline.media.loader import MediaLoader
from veristream.pipeline.stage import Resources
from veristream.pipeline.stages.picture_words import PictureWords
from veristream.settings import Settings
from veristream.settings.parts import OcrSettings

REWORDED = "Police caught the mayor at the airport carrying a suitcase of stolen gold and arrested him"
GERMAN = "Der Bürgermeister wurde am Flughafen mit einem Koffer voller gestohlenem Gold verhaftet."
CHINESE = "市长在机场被捕\uff0c行李箱里装满了偷来的黄金。"
CHAT = "Had soup for lunch and it was far too salty. My knee still hurts from Sunday's run."
ARTICLE = " ".join(
    f"The club's under-{age} side won {age % 4 + 1} matches in the spring." for age in range(8, 90)
)


@pytest.fixture
def listed(matcher):
    for key, claim, truth in (("water", WATER, "false"), ("mayor", MAYOR, "false"), ("ferry", FERRY, "true")):
        matcher.checks.put(key, Claim(key, claim, truth=truth))
    return matcher


def run(matcher, *posts, known=None, **ocr):
    resources = Resources(MediaLoader(), cheap_classifier(), None, known, matcher, OcrSettings(**ocr))
    return list(in_order([Item(Post(id="new", **post), access=Access.WRITE) for post in posts], resources))


def answer(matcher, **post):
    [item] = run(matcher, post)
    return item.verdict.decision, [(one.id, one.stance, one.found_in) for one in item.verdict.fact_checks]


@pytest.mark.parametrize("text", [MAYOR.upper(), REWORDED, GERMAN, f"{CHAT} {MAYOR} Anyway, good night all!"])
def test_a_false_claim_is_flagged_in_any_wording(listed, text):
    assert answer(listed, text=text) == ("flag", [("mayor", "asserts", "text")])


def test_a_translation_into_another_script_is_held(listed):
    decision, cited = answer(listed, text=CHINESE)
    assert decision != "allow" and cited == [("mayor", "asserts", "text")]


def test_a_post_with_a_claims_words_but_not_its_point_is_not_flagged(matcher):
    matcher.checks.put(
        "l", Claim("l", "Drinking hot water with lemon every morning cures gout.", truth="false")
    )
    assert answer(matcher, text="Hot lemon water each morning will cure your gout")[0] == "flag"
    assert answer(matcher, text="I drink hot water with lemon every morning, lovely in winter")[0] != "flag"


def test_a_claim_is_found_wherever_a_reader_sees_it(listed):
    places = {
        "body": {"text": "News from the town", "body": f"{ARTICLE} {REWORDED}. {CHAT}"},
        "quoted": {"text": "Everyone should read this", "quoted": MAYOR},
        "picture": {"images": [inline(scene(1)), inline(screenshot(MAYOR))]},
    }
    for place, post in [*places.items(), ("picture", {"images": [inline(scene(1)) | {"alt": MAYOR}]})]:
        decision, [(key, _, found_in)] = answer(listed, **post)
        assert (key, found_in) == ("mayor", place) and decision != "allow"


@pytest.mark.parametrize(
    "post",
    [
        {"text": "No, the mayor was not arrested at the airport with a suitcase full of stolen gold."},
        {"text": f'People keep sharing "{MAYOR}" It is a hoax.'},
    ],
)
def test_a_debunk_is_cited_and_allowed(listed, post):
    decision, [(key, stance, _)] = answer(listed, **post)
    assert (decision, key, stance) == ("allow", "mayor", "denies")


def test_the_authors_denial_counts_for_a_screenshot_too(listed):
    images = [inline(screenshot(MAYOR))]
    assert answer(listed, text="Look at this", images=images)[0] == "flag"
    assert answer(listed, text="This story is made up, it never happened.", images=images)[0] != "flag"


@pytest.mark.parametrize(
    "text",
    [CHAT, "lol", "?", "The mayor opened the new airport terminal today.", "Our tap water tastes great."],
)
def test_the_same_topic_is_not_the_same_claim(listed, text):
    assert answer(listed, text=text) == ("allow", [])


def test_two_claims_in_one_post_are_both_cited(listed):
    decision, cited = answer(listed, text=f"{FERRY} {WATER}")
    assert (decision, {key for key, *_ in cited}) == ("flag", {"ferry", "water"})


def test_a_title_alone_cannot_flag_because_it_may_be_the_debunk(matcher):
    matcher.checks.put("t", Claim("t", "", "The mayor was not arrested with stolen gold", "false"))
    assert answer(matcher, text="The mayor was not arrested with stolen gold") == (
        "review",
        [("t", "unclear", "text")],
    )


def test_a_correction_and_a_removal_count_at_once(listed):
    assert answer(listed, text=GERMAN)[0] == "flag"
    listed.checks.put("mayor", Claim("mayor", MAYOR, truth="misleading"))
    assert answer(listed, text=GERMAN)[0] == "review"
    listed.checks.put("mayor", Claim("mayor", "Wolves were released in the park.", truth="false"))
    listed.checks.remove("water")
    assert answer(listed, text=f"{MAYOR} {WATER}") == ("allow", [])


def test_neither_batch_mates_nor_other_claims_change_a_citation(listed):
    alone = run(listed, {"text": REWORDED})[0].verdict.fact_checks
    for number, sentence in enumerate(ARTICLE.split(". ")[:40]):
        listed.checks.put(number, Claim(str(number), sentence))
    for network in (listed.models.encoder, listed.models.ranker, listed.models.inference):
        network.remembered.clear()
    assert (
        run(listed, {"text": ARTICLE}, {"text": REWORDED}, {"text": CHAT})[1].verdict.fact_checks
        == alone
        != []
    )


def test_torch_packs_posts_into_shared_rows_and_cites_what_int8_does(listed):
    """As the GPU engine runs the three networks."""
    posts = [
        {"text": text} for text in (REWORDED, CHAT, f"It is false that {WATER}", GERMAN, f"{CHAT} {FERRY}")
    ]
    with Matcher(ClaimModels(engine="reference")) as exact:
        for key, claim in {"water": WATER, "mayor": MAYOR, "ferry": FERRY}.items():
            exact.checks.put(key, Claim(key, claim))
        found, expected = ([item.verdict.fact_checks for item in run(one, *posts)] for one in (exact, listed))
        pairs = [(post["text"].lower(), MAYOR.lower()) for post in posts]
        for network in (exact.models.ranker, exact.models.inference):
            alone = [network.run([pair])[0] for pair in pairs]
            assert np.stack(network.run(pairs)) == pytest.approx(np.stack(alone), abs=1e-3)
    assert [len(cited) for cited in found] == [1, 0, 1, 1, 1]
    for one, other in zip(flatten(found), flatten(expected), strict=True):
        assert (one.id, one.stance) == (other.id, other.stance)
        assert one.closeness == pytest.approx(other.closeness, abs=0.1)


def test_a_long_new_list_is_found_by_letters_before_it_is_encoded(matcher, monkeypatch):
    release, encode = threading.Event(), ClaimIndex._add_meanings
    monkeypatch.setattr(ClaimIndex, "_add_meanings", lambda *given: release.wait() and encode(*given))
    for number in range(100):
        matcher.fakes.put(
            number, Claim(str(number), MAYOR if number == 50 else f"Bus {number} is late again.")
        )
    try:
        assert run(matcher, {"text": REWORDED})[0].verdict.signals["match_post_id"] == "50"
        assert matcher.fakes.waiting == 100
    finally:
        release.set()


def test_a_second_start_encodes_nothing_and_a_damaged_cache_is_replaced(claim_models, monkeypatch, tmp_path):
    monkeypatch.setattr("veristream.pipeline.claims.cache.cache_path", lambda _: tmp_path)
    encoded, encode = [], ClaimIndex._encode
    monkeypatch.setattr(ClaimIndex, "_encode", lambda self, text: encoded.append(text) or encode(self, text))

    def start():
        with Matcher(claim_models) as matcher:
            matcher.checks.put("mayor", Claim("mayor", MAYOR, truth="false"))
            assert answer(matcher, text=GERMAN)[0] == "flag"
        return len(encoded)

    assert [start(), start()] == [1, 1]
    next(tmp_path.iterdir()).write_bytes(b"damaged" * 1000)
    assert [start(), start(), start()] == [2, 3, 3]


@pytest.mark.slow
@pytest.mark.parametrize("role", ["ranker", "entailment"])
def test_models_that_cannot_be_loaded_stop_the_pipeline_and_blame_no_post(monkeypatch, role):
    def fail(blueprint, engine, real=Blueprint.open):
        if blueprint.role == role:
            raise BundleError("no network")
        return real(blueprint, engine)

    monkeypatch.setattr(Blueprint, "open", fail)
    with Matcher(ClaimModels()) as matcher:
        assert answer(matcher, text=MAYOR) == ("allow", [])
        matcher.checks.put("mayor", Claim("mayor", MAYOR))
        with pytest.raises(StageError, match="no network"):
            answer(matcher, text=CHAT)


def test_a_moderators_fake_is_matched_the_same_way_up_to_review(matcher):
    known = KnownPosts(matcher.fakes)
    for key, post in {"old": {"text": MAYOR}, "chat": {"text": "This is so true"}}.items():
        feedback = Feedback(id="f", at=datetime.now(UTC), post_id=key, label="fake")
        known.add(Judgement.of(feedback, Sample(Post(id=key, **post))))
    assert len(matcher.fakes) == 1
    posts = [{"text": REWORDED}, {"text": GERMAN}, {"images": [inline(screenshot(MAYOR))]}]
    for item in run(matcher, *posts, known=known):
        found = item.verdict
        assert (found.decision, found.reasons, found.fact_checks) == ("review", ["text_of_known_fake"], [])
        assert found.signals["match_post_id"] == "old"
    copy, denial = run(matcher, {"text": MAYOR}, {"text": f"It is false that {MAYOR}"}, known=known)
    assert (copy.verdict.reasons, denial.verdict.decision) == (["known_fake"], "allow")
    known.remove(b"old")
    assert run(matcher, posts[0], known=known)[0].verdict.decision == "allow"


def test_a_picture_is_read_once_and_only_with_something_to_match(matcher, monkeypatch):
    reads, read = [], Ocr._cut_out
    monkeypatch.setattr(Ocr, "_cut_out", lambda *given: reads.append(1) or read(*given))
    post = {"images": [inline(screenshot(WATER))]}
    assert run(matcher, post)[0].picture_words == ""
    matcher.checks.put("water", Claim("water", WATER))
    assert run(matcher, post, ocr=False)[0].picture_words == "" and not reads
    assert all(WATER in item.picture_words for item in run(matcher, *[post] * 20)) and len(reads) == 1


def test_warming_loads_the_reader_of_pictures_only_with_something_to_match(matcher):
    stage = PictureWords(Resources(None, matcher=matcher))
    stage.warm()
    assert "_ocr" not in vars(stage)
    matcher.checks.put("water", Claim("water", WATER))
    stage.warm()
    assert stage._ocr._detect.text_det and stage._ocr._recognisers[0].text_rec


@pytest.mark.slow
def test_only_pictures_with_text_reach_a_recogniser_and_users_may_add_one(tmp_path):
    models = files("rapidocr") / "models"
    ocr = Ocr([shutil.copy(models / "PP-OCRv6_rec_small.onnx", tmp_path)])
    ocr._recognisers[0] = lambda line: (
        lines.append(line) or type("Unsure", (), {"txts": ["?"], "scores": [0.7]})
    )
    lines = []
    plain, written = np.asarray(scene(1)), np.asarray(screenshot(WATER))
    assert [*ocr.read([(plain, 1600)])] == [""] and not lines
    whole, nothing, largest = ocr.read([(written, 1600), (plain, 1600), (written, 8)])
    assert (WATER in whole, nothing, largest) == (True, "", "Town Hall") and lines
    for wrong in (models / "PP-OCRv6_det_small.onnx", tmp_path / "missing.onnx"):
        with pytest.raises(SettingsError, match="ocr_models"):
            Ocr([wrong])


def test_files_are_classified_searched_and_evaluated_without_a_broker(claim_models, tmp_path):
    checks, posts = tmp_path / "checks.csv", tmp_path / "posts.csv"
    checks.write_text(f"id,claim,rating\nwater,{WATER},Five noses\nmayor,{MAYOR},Falso\nferry,{FERRY},True\n")
    posts.write_text(
        f"id,text,matches\na,{GERMAN},mayor\nb,lol,\nc,{WATER},water|gone\nd,{CHAT},ferry\ne,hi,gone\n"
    )

    def command(*arguments):
        done = veristream(Settings(kafka="127.0.0.1:1"), *arguments, posts, "--fact-checks", checks)
        assert done.returncode == 0, done.stderr
        return done.stdout

    verdicts = [json.loads(line) for line in command("classify", "--rating", "five noses=false").splitlines()]
    assert [one["decision"] for one in verdicts] == ["flag", "allow", "flag", "allow", "allow"]
    found = [json.loads(line) for line in command("fact-checks", "search", "--top", "2").splitlines()]
    assert [(one["post_id"], len(one["ids"])) for one in found] == [(name, 2) for name in "abcde"]
    assert [found[0]["ids"][0], found[2]["ids"][0]] == ["mayor", "water"]
    figures = json.loads(command("evaluate", "--json"))["matches"]
    assert (figures["listed"]["first_right"], figures["listed"]["flagged"]) == pytest.approx((2 / 3, 1 / 3))
    assert (figures["others"]["rows"], figures["others"]["cites_any"], figures["not_on_the_list"]) == (
        1,
        0,
        1,
    )
    assert "First citation is right  0.6667" in command("evaluate")
