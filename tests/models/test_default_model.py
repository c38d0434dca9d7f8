"""The shipped model on its real base, which the first run downloads."""

import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from veristream.events import Post
from veristream.examples import POSTS
from veristream.models.bundle import Bundle
from veristream.models.claims.models import ClaimModels
from veristream.models.classifier import Classifier
from veristream.models.engines import int8
from veristream.models.pairs import unit
from veristream.models.samples import Picture, Sample
from veristream.pipeline.item import Item
from veristream.training.loaders import Reader

pytestmark = [pytest.mark.timeout(900), pytest.mark.slow]

CLAIM = "Drinking hot water with lemon and garlic cures the coronavirus overnight, doctors confirm"
FILLER = "The weather was mild and nothing much happened. "


@pytest.fixture(scope="module")
def model():
    return Classifier.load(engine="int8")


def examples(model):
    reader = Reader()
    return [sample for _, sample in reader.samples(reader.rows(POSTS), model.picture)]


def verdict(model, text="", pictures=(), body=""):
    return model.classify([Sample(Post(id="p", text=text, body=body), list(pictures))])[0]


def test_the_bundle_is_small_and_holds_no_code():
    files = list(Bundle.open("default").folder.iterdir())
    assert sum(file.stat().st_size for file in files) <= 40e6
    assert {file.suffix for file in files} == {".json", ".safetensors"}


def test_neither_batch_mates_nor_the_cache_change_a_score(model):
    samples = [*examples(model), Sample(Post(id="long", text="word " * 300))]
    together = [one.score for one in model.classify(samples)]
    assert [model.classify([one])[0].score for one in samples] == pytest.approx(together, abs=1e-5)
    model.scorer.embeddings.cache.clear()
    ClaimModels().encoder.remembered.clear()
    assert [model.classify([one])[0].score for one in samples] == pytest.approx(together, abs=1e-5)


def test_int8_agrees_with_the_reference(model):
    samples = examples(model)
    fast, exact = (
        [v.score for v in one.classify(samples)] for one in (model, Classifier.load(engine="reference"))
    )
    assert np.abs(np.subtract(fast, exact)).mean() < 0.03


def test_the_int8_text_tower_tells_captions_apart_as_the_reference_does(model):
    """Rounding the padding's row to 4 bits would fail this."""
    texts = [sample.post.text.lower() for sample in examples(model)]
    fast, exact = (
        unit(np.stack([*one.scorer.embeddings.of([], texts)[1].values()])[:, :-1])
        for one in (model, Classifier.load(engine="reference"))
    )
    assert np.square(fast - exact).mean() < 0.04 * exact.var(0).mean()


def test_texts_of_unequal_width_can_share_a_batch():
    """As the GPU engine batches them."""
    embeddings = Classifier.load(engine="reference").scorer.embeddings
    texts = [" ".join(CLAIM.lower().split()[:count]) for count in (1, 5, 12)] + ["word " * 60]
    apart = embeddings.of([], texts)[1]
    embeddings.cache.clear()
    embeddings.engine.mixed_texts = 3
    tokens = [embeddings.windows.tokens(text) for text in texts]
    assert (len(embeddings.layout.groups(tokens)), embeddings.layout.groups(tokens, 3)) == (
        4,
        [[3, 2, 1], [0]],
    )
    for text, vector in embeddings.of([], texts)[1].items():
        assert vector == pytest.approx(apart[text], abs=1e-3)


def test_case_and_invisible_characters_do_not_change_a_score(model):
    disguises = CLAIM.upper(), "\u200b".join(CLAIM), "\u200b" * 5000 + CLAIM, " " * 5000 + CLAIM
    assert {verdict(model, text).score for text in disguises} == {verdict(model, CLAIM).score}


@pytest.mark.parametrize("pictured", [False, True])
def test_a_small_change_does_not_clear_a_flag(model, pictured):
    shark = examples(model)[1]
    claim, pictures = (shark.post.text, shark.pictures) if pictured else (CLAIM, [])
    flagged = verdict(model, claim, pictures)
    assert flagged.decision == "flag"
    for text, body in (
        (claim, "."),
        ("", claim),
        (claim.replace("a", "\u0430").replace("e", "\u0435"), ""),
        (" ".join(claim), ""),
        (f"<p><b>{claim[:12]}</b>{claim[12:]}</p>", ""),
    ):
        assert verdict(model, text, pictures, body).score == pytest.approx(flagged.score, abs=1e-5)
    article = " ".join(f"The library opens at {hour} on weekdays, and closes late." for hour in range(9))
    for text, body in ("Look at this", claim), (claim, article):
        assert verdict(model, text, pictures, body).decision != "allow"


def test_filler_does_not_hide_a_claim(model):
    assert verdict(model, FILLER).decision == "allow"
    assert verdict(model, CLAIM).decision != "allow"
    varied = "".join(f"We planted {number} tulips in the garden. " for number in range(100))
    assert verdict(model, FILLER * 500 + CLAIM).decision != "allow"
    assert verdict(model, varied).decision == "allow"
    assert verdict(model, varied + CLAIM).decision != "allow"
    assert verdict(model, "and so " * 500 + CLAIM).decision != "allow"


def test_a_batch_of_the_largest_posts_takes_bounded_memory(model):
    pictures = [Picture(str(n), np.full((112, 112, 3), 10 * n, np.uint8)) for n in range(20)]
    text = " ".join(f"Sentence number {n} is here." for n in range(40))
    post = Post(id="p", text=text, body=" ".join(map(str, range(30_000))))
    tracemalloc.start()
    verdicts = model.classify([Sample(post, pictures)] * 8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len({round(one.score, 5) for one in verdicts}) == 1
    assert peak < 100e6


def test_a_caption_is_encoded_unless_the_post_is_surely_allowed(model, monkeypatch):
    posts = examples(model)
    samples = [Sample(one.post, other.pictures) for one in posts for other in posts[:4] if other.pictures]
    quick = model.classify(samples)
    monkeypatch.setattr(model.scorer.head, "_guess", {})
    pairs = list(zip(quick, model.classify(samples), strict=True))
    assert [one.decision for one, _ in pairs] == [exact.decision for _, exact in pairs]
    held = [(one, exact) for one, exact in pairs if one.decision != "allow"]
    assert held and all(one.score == pytest.approx(exact.score, abs=1e-5) for one, exact in held)
    assert any(exact.signals.keys() - one.signals.keys() == {"image_text_agreement"} for one, exact in pairs)


def test_a_model_that_is_not_warmed_loads_a_tower_when_a_post_needs_it(model, monkeypatch):
    opened, real = [], int8.open_graph
    monkeypatch.setattr(int8, "open_graph", lambda path: opened.append(path.stem) or real(path))
    cold, shark = Classifier.load(engine="int8", warm=False), examples(model)[1]
    assert (verdict(cold, CLAIM).score, opened) == (verdict(model, CLAIM).score, [])
    assert (cold.classify([shark])[0].score, opened) == (model.classify([shark])[0].score, ["image", "text"])
    Classifier.load(engine="int8")
    assert opened[2:] == ["image", "text"]


def test_every_picture_counts(model):
    pictures = [picture for sample in examples(model) for picture in sample.pictures][:4]
    alone = [verdict(model, "A view of the harbour", [picture]).score for picture in pictures]
    assert len(set(alone)) > 1
    assert verdict(model, "A view of the harbour", pictures).score == pytest.approx(max(alone), abs=1e-5)


@pytest.mark.parametrize("text", [" ".join(map(str, range(1, 101))), "https://example.org/a", "!" * 150_000])
def test_odd_texts_are_scored_whole(model, text):
    found = verdict(model, text)
    assert 0 < found.score < 1
    assert found.degraded == []


@pytest.mark.parametrize(
    "text",
    [
        "Having a ham sandwich and an apple for lunch",
        "Brilliant match today, we won in extra time",
        "My dog fell asleep in the garden again",
        "Esta tarde voy a tomar un café con mi hermana",
        "今日は公園でお弁当を食べました",
    ],
)
def test_ordinary_chatter_is_allowed(model, text):
    assert verdict(model, text).decision == "allow"


@pytest.mark.parametrize(
    "text",
    [
        "ᚠᛇᚻ ᛒᛦᚦ ᚠᚱᚩᚠᚢᚱ ᚠᛁᚱᚪ ᚷᛖᚻᚹᛦᛚᚳᚢᛗ " + "".join(map(chr, range(0x16A0, 0x16EA))) * 3,
        "รัฐบาลประกาศแจกเงินให้ทุกคนวันนี้ แชร์ด่วน",
        " ".join(f"Le ministre a annoncé hier que {n} écoles seraient rénovées cet été." for n in range(9)),
        "",
    ],
)
def test_it_abstains_where_training_lacked_a_class(model, text):
    found = verdict(model, text, examples(model)[0].pictures)
    assert (found.decision, found.reasons) == ("allow", ["abstained"])
    assert "not scored" in found.explanation


def test_no_kind_is_a_datasets_name(model):
    kinds = " ".join(Bundle.open("default").manifest.head["kinds"])
    assert verdict(model, CLAIM).signals["kind"] in kinds
    assert not re.search("fakeddit|politifact|gossip|mediaeval|snopes|pheme|constraint|weibo|whatsapp", kinds)


def test_the_matcher_does_not_encode_a_post_again(model, matcher):
    remembered = matcher.models.encoder.remembered
    remembered.clear()
    verdict(model, CLAIM)
    [(sentences, vectors)] = remembered.items()
    matcher.read([Item(Post(id="p", text=CLAIM))])
    assert len(remembered) == 1 and remembered[sentences] is vectors


def test_the_cpu_engine_serves_without_torch(model):
    program = (
        "import sys; from veristream.models.classifier import Classifier; Classifier.load(engine='int8');"
        "print([name for name in ('torch', 'transformers', 'sklearn') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
