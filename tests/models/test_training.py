import json
import random
import shutil
import subprocess
import sys
from base64 import b64encode
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from drawn import encoded

from veristream.errors import BundleError, InputError, SettingsError
from veristream.events import Post
from veristream.models.bundle import Bundle
from veristream.models.classifier import Classifier
from veristream.models.samples import Sample
from veristream.models.tensors import Hardware
from veristream.pipeline.in_order import in_order
from veristream.pipeline.item import Access, Item
from veristream.pipeline.media.loader import MediaLoader
from veristream.pipeline.stage import Resources
from veristream.training import distil
from veristream.training.calibrate import calibrate
from veristream.training.evaluation import scored
from veristream.training.fitting import guess, loop
from veristream.training.fitting.recipe import Recipe
from veristream.training.fitting.thresholds import Budgets
from veristream.training.loaders import Reader
from veristream.training.train import train

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VERISTREAM_CACHE", str(folder / "cache"))
        tiny.labelled(folder / "train.jsonl", 240)
        tiny.labelled(folder / "unseen.jsonl", 220, seed=1)
        yield folder


@pytest.fixture(scope="module")
def siglip(folder):
    return tiny.checkpoint(folder / "siglip", "siglip")


@pytest.fixture(scope="module")
def recipe(siglip):
    return Recipe(backbone=siglip, engine="reference")


@pytest.fixture(scope="module")
def fusion(folder, recipe):
    return train(Reader(), [folder / "train.jsonl"], folder / "fusion", recipe)


def results(bundle, file, engine="reference"):
    reader, model = Reader(), Classifier.load(str(bundle.folder), engine=engine)
    pairs = list(scored(reader.samples(reader.rows(file), model.picture), model))
    return np.array([row.label == "fake" for row, _ in pairs]), [verdict for _, verdict in pairs]


def scores(bundle, file, engine="reference"):
    return np.array([verdict.score for verdict in results(bundle, file, engine)[1]])


def accuracy(bundle, file, engine="reference"):
    fake, verdicts = results(bundle, file, engine)
    return np.mean(fake == [verdict.score >= 0.5 for verdict in verdicts])


def veristream(*arguments):
    command = [sys.executable, "-m", "veristream.cli.main", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_fusion_learns_and_a_new_process_gives_the_same_scores(folder, fusion):
    assert accuracy(fusion, folder / "unseen.jsonl") > 0.95
    done = veristream("classify", folder / "unseen.jsonl", "--model", fusion.folder, "--engine", "reference")
    again = [json.loads(line)["score"] for line in done.stdout.splitlines()]
    assert again == pytest.approx(scores(fusion, folder / "unseen.jsonl"), abs=1e-6)


def test_with_enough_pictures_fusion_learns_to_guess_captions(folder, recipe, fusion, monkeypatch):
    monkeypatch.setattr(guess, "FEWEST", 50)
    guessing = train(Reader(), [folder / "train.jsonl"], folder / "guessing", recipe)
    (_, quick), (_, exact) = (results(one, folder / "unseen.jsonl") for one in (guessing, fusion))
    assert [one.decision for one in quick] == [one.decision for one in exact]
    read = [sum("image_text_agreement" in one.signals for one in some) for some in (quick, exact)]
    assert 0 < read[0] < read[1]


def test_the_same_seed_gives_the_same_bundle(folder, recipe, fusion):
    assert train(Reader(), [folder / "train.jsonl"], folder / "twin", recipe).id.version == fusion.id.version


@pytest.mark.parametrize("family", ["siglip", "clip", "align"])
def test_clip_lora_learns_on_each_backbone_and_its_engines_agree(folder, family):
    backbone = tiny.checkpoint(folder / f"base-{family}", family)
    recipe = Recipe("clip-lora", backbone, epochs=4, rank=4, engine="reference")
    bundle = train(Reader(), [folder / "train.jsonl"], folder / f"lora-{family}", recipe)
    assert any(value.any() for name, value in bundle.weights("encoder").items() if "lora_B" in name)
    assert accuracy(bundle, folder / "unseen.jsonl") > 0.8
    if family != "siglip":  # whose int8 engine the default model's tests cover
        gap = scores(bundle, folder / "unseen.jsonl", "auto") - scores(bundle, folder / "unseen.jsonl")
        assert np.abs(gap).mean() < 0.03
    if family == "clip":
        before = scores(bundle, folder / "unseen.jsonl", "int8")
        weights = max((folder / "cache/engines").glob("*/image.onnx*"), key=lambda file: file.stat().st_size)
        with weights.open("r+b") as file:
            file.seek(weights.stat().st_size // 2)
            file.write(bytes(weights.stat().st_size // 2))
        assert scores(bundle, folder / "unseen.jsonl", "int8") == pytest.approx(before)


def test_efnd_learns_through_the_command_and_reports_its_signals(folder):
    file = tiny.labelled(folder / "few-pictures.jsonl", 200, pictured=0.03)
    done = veristream("train", file, "--arch", "efnd", "--epochs", 3, "--out", folder / "efnd")
    assert done.returncode == 0, done.stderr
    unseen = tiny.labelled(folder / "few-unseen.jsonl", 60, seed=2, pictured=0.1)
    fake, verdicts = results(Bundle.open(folder / "efnd"), unseen)
    assert np.mean(fake == [verdict.score >= 0.5 for verdict in verdicts]) > 0.85
    assert set(verdicts[0].signals) == {"author_credibility", "headline_body_similarity"}


def test_a_distilled_encoder_serves_and_its_wording_rows_count_as_seen(folder, recipe, monkeypatch):
    monkeypatch.setattr(distil, "IMAGE_SIZE", 16)
    wording = tiny.labelled(folder / "wording.jsonl", 100, seed=3, pictured=0)
    encoder = distil.distil(Reader(), [folder / "train.jsonl"], wording, recipe)
    bundle = train(Reader(), [folder / "train.jsonl", wording], folder / "compact", recipe, encoder=encoder)
    assert bundle.manifest.encoder.image_size == 16
    assert "wording" not in bundle.manifest.training["rows"]
    assert len(bundle.hashes("encoder")) == 100
    assert accuracy(bundle, folder / "unseen.jsonl") > 0.95


def test_starting_from_a_model_keeps_what_it_knew(folder, recipe, fusion):
    """The new rows say nothing, so alone they give chance."""
    rows = ({"id": n, "text": f"river town {n}", "label": ["fake", "real"][n % 2]} for n in range(20))
    (file := folder / "mute.jsonl").write_text("\n".join(map(json.dumps, rows)))
    built = train(
        Reader(), [file], folder / "built", replace(recipe, backbone=None, start_from=str(fusion.folder))
    )
    fake, verdicts = results(built, folder / "unseen.jsonl")
    found = np.array([verdict.score for verdict in verdicts])
    assert np.quantile(found[fake], 0.1) > np.quantile(found[~fake], 0.9)
    assert fusion.trained_on < built.trained_on


def test_unlike_files_become_kinds_and_one_class_files_are_pooled(folder, recipe):
    other = tiny.labelled(folder / "other.jsonl", 80, seed=4, plain=list("abcdefgh"))
    kinds = train(Reader(), [folder / "train.jsonl", other], folder / "kinds", recipe)
    assert sorted(kinds.manifest.head["kinds"]) == sorted(["other", folder.name])
    assert np.mean([one.signals.get("kind") == "other" for one in results(kinds, other)[1]]) > 0.9
    lines = (folder / "train.jsonl").read_text().splitlines()
    (folder / "fake.jsonl").write_text("\n".join(lines[::2]))
    (folder / "real.jsonl").write_text("\n".join(lines[1::2]))
    pooled = train(Reader(), [folder / "fake.jsonl", folder / "real.jsonl"], folder / "pooled", recipe)
    assert len(pooled.manifest.head["kinds"]) == 1
    assert accuracy(pooled, folder / "unseen.jsonl") > 0.95


def test_a_length_with_one_class_is_not_learned_and_the_model_abstains_there(folder, recipe):
    """The long rows are all fakes, in the words of real posts."""
    long = [" ".join(random.Random(n).choices(tiny.REAL + tiny.PLAIN, k=90)) for n in range(41)]
    rows = ({"id": n, "text": text, "label": "fake"} for n, text in enumerate(long[1:]))
    (file := folder / "long.jsonl").write_text("\n".join(map(json.dumps, rows)))
    bundle = train(Reader(), [folder / "train.jsonl", file], folder / "lengths", recipe)
    assert accuracy(bundle, folder / "unseen.jsonl") > 0.95
    model = Classifier.load(str(bundle.folder), engine="reference")
    [verdict] = model.classify([Sample(Post(id="p", text=long[0]))])
    assert (verdict.decision, verdict.reasons) == ("allow", ["abstained"])
    (folder / "short.jsonl").write_text("\n".join((folder / "train.jsonl").read_text().splitlines()[1::2]))
    with pytest.raises(InputError, match="differ in language or length"):
        train(Reader(), [folder / "short.jsonl", file], folder / "no", recipe)


def test_calibrate_keeps_the_weights_and_meets_a_share_of_traffic(folder, fusion):
    unseen, model = folder / "unseen.jsonl", str(fusion.folder)
    labelled = calibrate(Reader(), [unseen], model, folder / "labelled", Budgets(0.02, 0.2), "reference")
    fake, verdicts = results(labelled, unseen)
    assert np.mean([one.decision != "allow" for one in np.array(verdicts)[~fake]]) == pytest.approx(
        0.2, abs=0.01
    )
    assert (labelled.id.name, labelled.manifest.files) == ("labelled", fusion.manifest.files)
    traffic = calibrate(Reader(), [unseen], model, folder / "traffic", 0.1, "reference")
    assert np.mean([one.decision != "allow" for one in results(traffic, unseen)[1]]) == pytest.approx(
        0.1, abs=0.01
    )
    assert len({one.id.version for one in (fusion, labelled, traffic)}) == 3
    with pytest.raises(InputError, match="too few rows"):
        calibrate(Reader(), [unseen], model, folder / "few", Budgets(0.001, 0.1), "reference")


def test_a_live_post_whose_export_was_trained_on_is_marked(folder, fusion):
    """An export has the post's id and text, but its pictures are other files."""
    trained, other = (
        next(iter(Reader().rows(folder / name))).post for name in ("train.jsonl", "unseen.jsonl")
    )
    images = [{"base64": b64encode(encoded()).decode()}] * len(trained.images)
    items = [
        Item(post, access=Access.WRITE)
        for post in (Post(id=trained.id, text=trained.text, images=images), other)
    ]
    resources = Resources(MediaLoader(), Classifier.load(str(fusion.folder), engine="reference"))
    assert ["seen_in_training" in item.verdict.signals for item in in_order(items, resources)] == [
        True,
        False,
    ]


def test_bad_requests_name_their_cause(folder, recipe):
    with pytest.raises(InputError, match="at least 5 rows of each class"):
        train(Reader(), [tiny.labelled(folder / "six.jsonl", 6)], folder / "no", recipe)
    with pytest.raises(InputError, match="needs created_at"):
        train(Reader(), [folder / "train.jsonl"], folder / "no", replace(recipe, split="time"))
    with pytest.raises(SettingsError, match="cannot start from"):
        train(Reader(), [folder / "train.jsonl"], folder / "no", Recipe("efnd", start_from="default"))


def test_a_damaged_or_incomplete_bundle_is_refused(folder, fusion):
    copy = shutil.copytree(fusion.folder, folder / "damaged")
    (copy / "head.safetensors").write_bytes(b"\x80\x04 a pickle")
    with pytest.raises(BundleError, match="checksum"):
        Classifier.load(str(copy), engine="reference")
    parts = {part: fusion.weights(part) for part in fusion.parts}
    del parts["head"]["view.words"]
    with pytest.raises(BundleError, match=r"view\.words"):
        Classifier.load(str(Bundle.write(copy, fusion.manifest, parts).folder), engine="reference")
    (copy / "manifest.json").write_text('{"format_version": 3}')
    with pytest.raises(BundleError, match="newer"):
        Bundle.open(copy)


def regression(checkpoint, *, stop_after=None, epochs=3, validate=None):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(4, 1))
    x, steps, weights = torch.randn(40, 4), [], []

    def loss(rows):
        steps.append(rows)
        if len(steps) == stop_after:
            raise KeyboardInterrupt
        return (network(x[rows])[:, 0] - x[rows, 0]).square().mean()

    def validation():
        weights.append(network[1].weight.clone())
        return validate.pop(0) if validate else (network(x)[:, 0] - x[:, 0]).square().mean().item()

    def batches(random):
        return loop.shuffled(range(40), 8, random)

    loop.Loop(
        network, Hardware.choose("reference"), batches, loss, validation, epochs, 0.05, checkpoint=checkpoint
    ).run()
    return network[1].weight, len(steps), weights


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_SECONDS", -1)
    whole, steps, _ = regression(None)
    with pytest.raises(KeyboardInterrupt):
        regression(tmp_path / "run", stop_after=8)
    resumed, rest, _ = regression(tmp_path / "run")
    assert rest == steps - 7
    assert torch.equal(resumed, whole)


def test_training_stops_early_and_keeps_the_best_epoch():
    kept, _, weights = regression(None, epochs=10, validate=[3.0, 1.0, 2.0, 2.0, 0.0])
    assert len(weights) == 4
    assert torch.equal(kept, weights[1])
