from base64 import b64decode
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from cheap import cheap_classifier
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont, ImageOps
from scenes import crop, inline, reposted, scene, screenshot

from veristream import limits
from veristream.events import Feedback, Post
from veristream.models.classifier import PictureFormat
from veristream.models.samples import Picture, Sample
from veristream.pipeline.item import Access, Item
from veristream.pipeline.matching import index
from veristream.pipeline.matching.judgement import KEPT_SIDE, Fingerprint, Judgement
from veristream.pipeline.matching.known import KnownPosts
from veristream.pipeline.matching.sketch import without_borders
from veristream.pipeline.stage import Resources
from veristream.pipeline.stages import known_content
from veristream.stream.kafka.records import RECORD_BYTES, encode

NOW = datetime(2026, 1, 1, tzinfo=UTC)
CLAIM = "Sharks are swimming on the flooded motorway outside Houston"


def sample(text, *images, id="new", size=128, author=None, degraded=()):
    post = Post(id=id, text=text, images=images, author=author and {"id": author})
    pictures = [PictureFormat(size)(b64decode(image["base64"])) for image in images if "base64" in image]
    return Sample(post, pictures, degraded=list(degraded))


def judgement(label, text, *images, id="old", second=0, **more):
    feedback = Feedback(id="f", at=NOW + timedelta(seconds=second), post_id=id, label=label)
    judged = Judgement.of(feedback, sample(text, *images, id=id, size=KEPT_SIDE, **more))
    return Judgement.read(encode(judged.stored()))


def knowing(*judgements):
    known = KnownPosts()
    for each in judgements:
        known.add(each)
    return known


def verdict(known, post):
    """What the stages that judge make of a sample."""
    classifier = cheap_classifier()
    item = Item(post.post, degraded=post.degraded, access=Access.WRITE)
    item.decoded = [
        {known_content.SIZE: one, known_content.TRIMMED: Picture("", without_borders(one.pixels))}
        for one in post.pictures
    ]
    known_content.KnownContent(Resources(None, known=known)).run([item])
    return classifier.policy.verdict(item, classifier.scorer.score([post])[0], item.findings, item.signals)


def test_an_animation_is_more_than_its_first_frame():
    harmless, fake = scene(1), scene(2)
    known = knowing(judgement("real", CLAIM, inline(harmless), id="a"))
    post = sample(CLAIM, inline(harmless, 50))
    assert verdict(known, post).reasons == ["known_real"]
    post.pictures = [replace(post.pictures[0], later=(sample("", inline(fake)).pictures[0].pixels,))]
    assert verdict(known, post).reasons == []
    known.add(judgement("fake", "other words", inline(fake), id="b"))
    assert verdict(known, post).reasons == ["picture_of_known_fake"]


def outcome(known, post):
    found = verdict(known, post)
    return found.decision, found.decided_by


@pytest.mark.parametrize("size", [32, 128, 224])
@pytest.mark.parametrize(
    "alter",
    [
        lambda image: inline(image.resize((240, 180))),
        lambda image: inline(image, 25),
        lambda image: inline(crop(image, 0.1, 0, 0, 0)),
        lambda image: inline(crop(image, 0.05, 0.05, 0.05, 0.05)),
        reposted,
    ],
)
def test_an_altered_copy_gets_the_judgement_at_any_models_size(alter, size):
    # All share one caption, so the index has to find the right one.
    known = knowing(*(judgement("fake", "Look", inline(scene(n)), id=f"p{n}") for n in range(6)))
    found = verdict(known, sample("look!!", alter(scene(4)), size=size))
    assert (found.decision, found.decided_by, found.reasons) == ("flag", "match", ["known_fake"])
    assert found.signals["match_post_id"] == "p4"
    assert 0.97 < found.signals["match_closeness"] <= 1


@pytest.mark.parametrize(
    "text",
    [
        CLAIM.upper(),
        f"RT @someone: {CLAIM}!!! \U0001f988",
        CLAIM.replace(" ", " \n ").replace("ark", "a\u200brk"),
        CLAIM.replace("S", "\uff33"),
    ],
)
def test_retyped_text_is_a_copy(text):
    assert outcome(knowing(judgement("fake", CLAIM)), sample(text)) == ("flag", "match")


def test_a_fakes_picture_alone_is_only_raised_to_review():
    known = knowing(judgement("fake", CLAIM, inline(scene(1))))
    found = verdict(known, sample("This picture is a montage", inline(scene(2)), reposted(scene(1))))
    assert (found.decision, found.reasons) == ("review", ["picture_of_known_fake"])


def test_a_near_match_leaves_the_models_flag():
    known = knowing(judgement("fake", CLAIM, inline(scene(1))))
    found = verdict(known, sample("fake", reposted(scene(1))))
    assert (found.decision, found.decided_by, found.signals["match_post_id"]) == ("flag", "model", "old")


def test_only_a_full_copy_of_a_real_post_is_allowed():
    picture, doctored = scene(1), scene(1)
    doctored.paste(scene(2).resize((80, 60)), (300, 200))
    known = knowing(judgement("real", "fake snow", inline(picture)))
    assert outcome(known, sample("Fake snow: fake", reposted(picture))) == ("flag", "model")
    assert outcome(known, sample("fake snow", reposted(picture))) == ("allow", "match")
    for other in (
        sample("fake snow"),
        sample("fake snow", inline(doctored)),
        sample("fake snow", inline(picture), inline(scene(2))),
        sample("fake snow", inline(picture), {"url": "https://example.org/gone.jpg"}),
        sample("fake snow", inline(picture), degraded=["images_over_limit"]),
    ):
        assert outcome(known, other) == ("flag", "model")


def test_a_post_whose_picture_went_unread_has_no_copies():
    known = knowing(judgement("fake", "Look", {"url": "https://example.org/gone.jpg"}))
    assert known.match(sample("Look")) is None


def test_a_swapped_picture_loses_its_own_posts_label():
    def linked(picture):
        post = Post(id="p", text="fake", images=[{"url": "https://example.org/a.jpg"}])
        return Sample(post, sample("", inline(picture)).pictures)

    known = knowing(Judgement.of(Feedback(id="f", at=NOW, post_id="p", label="real"), linked(scene(1))))
    assert outcome(known, linked(scene(1))) == ("allow", "match")
    assert outcome(known, linked(scene(2))) == ("flag", "model")


def test_pictures_match_in_any_order():
    known = knowing(judgement("fake", "", inline(scene(1)), inline(scene(2))))
    assert outcome(known, sample("", reposted(scene(2)), reposted(scene(1)))) == ("flag", "match")


def test_unrelated_posts_match_nothing():
    first = screenshot("The bridge on Mill Lane is closed from Monday until the end of the year for repairs.")
    second = screenshot("All residents must hand in their pets at the library before Friday, says the mayor.")
    blank = inline(Image.new("RGB", (50, 50), "white"))
    known = knowing(
        *(judgement("fake", "", inline(scene(n)), id=f"p{n}") for n in range(15)),
        judgement("fake", "", inline(first), id="shot"),
        judgement("fake", "", blank, id="blank"),
        judgement("fake", "\U0001f988", id="emoji"),
        judgement("fake", "Read this https://example.org/a", id="link"),
        judgement("fake", "यह दिन है", id="vowels"),
    )
    assert known.match(sample("", reposted(first))).entry.post_id == "shot"
    strangers = [sample("", inline(scene(n))) for n in range(15, 30)]
    strangers += [sample("", inline(second)), sample("", blank), sample("\U0001f600")]
    strangers += [sample("Read this https://example.org/b"), sample("यह दान है")]
    assert [known.match(each) for each in strangers] == [None] * len(strangers)


def test_copies_with_opposite_labels_go_to_review():
    known = knowing(judgement("fake", CLAIM, id="a"), judgement("real", CLAIM, id="b"))
    assert verdict(known, sample(CLAIM)).reasons == ["conflicting_labels"]
    assert outcome(known, sample(CLAIM)) == ("review", "match")
    assert outcome(known, sample(CLAIM, id="b")) == ("allow", "match")


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.sampled_from(["fake", "real", None]), min_size=1, max_size=5), st.data())
def test_the_latest_label_counts_once_in_any_order(labels, data):
    judgements = [judgement(label, CLAIM, second=n, author="u") for n, label in enumerate(labels)]
    known = knowing(*data.draw(st.permutations(judgements * 2)))
    last = labels[-1]
    record = {"author_fake_posts": int(last == "fake"), "author_real_posts": int(last == "real")}
    assert known.track_record(sample("other", author="u").post) == (record if last else {})
    assert (known.match(sample(CLAIM)) is not None) == (last is not None)
    assert (known.match(sample(f"{CLAIM}?")) is not None) == (last == "fake")


def test_the_largest_post_makes_a_judgement_that_kafka_takes():
    noise = np.random.default_rng(0).integers(0, 256, (KEPT_SIDE, KEPT_SIDE, 3), np.uint8)
    text = "\x01" * limits.TEXT_CHARS
    post = Post(
        id="p", text=text, body=text, quoted=text, images=[{"base64": "x", "alt": text}] * limits.IMAGES
    )
    feedback = Feedback(id="f", at=NOW, post_id="p", label="fake")
    assert (
        len(encode(Judgement.of(feedback, Sample(post, [Picture("", noise)] * limits.IMAGES)))) < RECORD_BYTES
    )


def test_fingerprints_that_users_have_stored_stay_valid():
    """If this fails, stored judgements no longer match: the change needs a new `schema_version`."""
    rows, columns = np.mgrid[:KEPT_SIDE, :KEPT_SIDE]
    grey = ((rows * 3 + columns * rows // 40) % 256).astype(np.uint8)
    post = Post(id="p", text=CLAIM, images=[{"base64": "x"}])
    found = Fingerprint.of(Sample(post, [Picture("", np.dstack([grey] * 3))]))
    assert found.wording == "96071ac7e1a2261fd68ea903e2a9490c"
    assert (int.from_bytes(found.pictures[0][:16]) ^ 0x4616E94BAB095D4583209AAD6BBE6F37).bit_count() < 6


@pytest.mark.parametrize(
    "text",
    [
        *(
            "lol",
            "This is so true",
            "OMG looool hahaha",
            "Thank you so much everyone, have a wonderful weekend",
        ),
        *("I can't believe this @someone", "jajaja es verdad", "это правда", "这是真的", "kkkkk meu Deus"),
    ],
)
@pytest.mark.parametrize("label", ["fake", "real"])
def test_words_that_state_no_claim_match_nothing(text, label):
    known = knowing(judgement(label, text))
    assert known.match(sample(f"{text.upper()}!!!")) is known.match(sample(text)) is None
    assert known.match(sample(text, id="old")).reason == f"known_{label}"


@pytest.mark.parametrize(
    ("judged", "copy"),
    [
        ("The earth is flat", "the EARTH is flat!"),
        ("Towers & 5G kill", "Towers &amp; 5G kill"),
        ("Towers &amp; 5G kill", "Towers & 5G kill"),
        ('Is "milk" poison? Yes', "Is &quot;milk&quot; poison?? Yes"),
        (
            "Arsenic in bread #health",
            '<p>Arsenic in bread <a href="https://a.test/t">#<span>health</span></a></p>',
        ),
        ("自来水停止供应", "自来水停止供应\uff01"),
    ],
)
def test_a_short_claim_is_a_copy_through_markup(judged, copy):
    assert outcome(knowing(judgement("fake", judged)), sample(copy)) == ("flag", "match")


@pytest.mark.parametrize("claim", [CLAIM, "Towers cause covid"])
@pytest.mark.parametrize(
    "doubt",
    ['\u274c "{}" \u274c', "{}? \U0001f923", "{}?", "\u201c{}\u201d", "{} \U0001f921", "'{}'", "{} ;)"],
)
def test_a_doubted_fake_is_only_reviewed(claim, doubt):
    found = verdict(knowing(judgement("fake", claim)), sample(doubt.format(claim)))
    assert (found.decision, found.reasons) == ("review", ["text_of_known_fake"])


@pytest.mark.parametrize(
    "change", ["-1.5%", "\u22121.5%", "1,5%", "1/5%", "1.5% \U0001f4c9", "1.5% <b hoax=1>"]
)
def test_a_real_label_covers_no_other_number_or_sign(change):
    known = knowing(judgement("real", "fake prices rose 1.5% in May"))
    assert outcome(known, sample("fake  PRICES rose 1.5% in May!")) == ("allow", "match")
    assert outcome(known, sample(f"fake prices rose {change} in May")) == ("flag", "model")


@pytest.mark.parametrize("share", [0.06, 0.12, 0.2])
@pytest.mark.parametrize("seed", range(8))
def test_a_caption_added_to_a_real_picture_is_no_copy(seed, share):
    picture = scene(seed)
    strip = int(picture.height * share)
    captioned = ImageOps.expand(picture, (0, strip * (seed % 2), 0, strip * (1 - seed % 2)), "white")
    where = (20, 0 if seed % 2 else picture.height)
    ImageDraw.Draw(captioned).text(
        where, "THEY POISON THE WATER", "black", ImageFont.load_default(strip * 0.7)
    )
    known = knowing(judgement("real", "fake", inline(picture)))
    assert outcome(known, sample("fake", inline(captioned))) == ("flag", "model")


@pytest.mark.parametrize(
    "border",
    [
        lambda image: ImageOps.pad(image, (1280, 720)),
        lambda image: ImageOps.pad(image, (720, 1280), color="white"),
        lambda image: ImageOps.expand(ImageOps.expand(image, 20, "red"), 60, "white"),
    ],
)
def test_bars_and_frames_hide_no_copy_on_either_side(border):
    plain, bordered = inline(scene(1)), inline(border(scene(1)), 70)
    assert outcome(knowing(judgement("fake", "Look", plain)), sample("Look", bordered)) == ("flag", "match")
    assert outcome(knowing(judgement("fake", "Look", bordered)), sample("Look", plain))[1] == "match"
    assert (
        knowing(judgement("fake", "Look", bordered)).match(sample("Look", inline(border(scene(2))))) is None
    )


def test_both_searches_find_the_same_codes():
    known = np.random.default_rng(0).integers(0, 256, (3000, 32), np.uint8)
    found = [
        sorted(zip(*near(known[:7], known, 108), strict=True)) for near in (index._near_by_numpy, index._near)
    ]
    assert found[0] == found[1] and len(found[0]) > 50


def test_both_searches_find_codes_as_near():
    known = np.random.default_rng(0).integers(0, 256, (3000, 48), np.uint8)
    found = [
        np.sort(np.take_along_axis(index._distances(known[:7], known), nearest(known[:7], known, 9), 1))
        for nearest in (index._nearest_by_numpy, index._nearest)
    ]
    assert np.array_equal(*found) and not found[0][:, 0].any()


def test_a_real_label_covers_no_other_quote_or_description():
    known, picture = knowing(judgement("real", "fake snow", inline(scene(1)))), inline(scene(1))
    assert outcome(known, sample("fake snow", picture)) == ("allow", "match")
    assert outcome(known, sample("fake snow", picture | {"alt": CLAIM})) == ("flag", "model")
    quoting = sample("fake snow", picture)
    quoting.post.quoted = CLAIM
    assert outcome(known, quoting) == ("flag", "model")


def test_a_real_screenshot_vouches_only_for_the_same_file():
    words = "The bridge on Mill Lane is {} open from Monday until the end of the year."
    real, changed = (inline(screenshot(words.format(word))) for word in ("now", "not"))
    known = knowing(judgement("real", "fake", real))
    assert outcome(known, sample("fake", real)) == ("allow", "match")
    assert outcome(known, sample("fake", changed)) == ("flag", "model")
