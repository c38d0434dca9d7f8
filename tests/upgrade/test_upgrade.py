"""What users stored with release 0.1.0, and the programs that its manual showed. See write_fixtures.py."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import tiny
from harness import PATIENCE, environment, veristream
from redis import Redis
from scenes import reposted, scene

from veristream.examples import POSTS
from veristream.models.classifier import Classifier
from veristream.pipeline.tasks import run_loop
from veristream.stream.kafka.producer import Producer
from veristream.stream.kafka.records import Record
from veristream.training.fitting.recipe import Recipe
from veristream.training.loaders import Reader
from veristream.training.train import train

ARCHIVE = Path(__file__).with_name("release-0.1.0.tar.xz")
MANUAL = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("release"), filter="data")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["fusion", "clip-lora", "efnd"])
def test_a_bundle_gives_the_verdicts_that_it_gave(stored, monkeypatch, arch):
    monkeypatch.chdir(stored)  # its base model is the folder `base`
    reader, model = Reader(), Classifier.load(arch, engine="reference")
    found = [verdict.model_dump() for *_, verdict in reader.verdicts(reader.rows(Path("posts.jsonl")), model)]
    expected = list(map(json.loads, Path(f"{arch}.jsonl").read_text().splitlines()))
    assert len({round(one["score"], 4) for one in expected}) > 6
    for new, old in zip(found, expected, strict=True):
        assert new.pop("score") == pytest.approx(old.pop("score"), abs=1e-4)
        assert new.pop("signals") == pytest.approx(old.pop("signals"), abs=1e-3)
        del old["scored_at"]
        assert {name: new[name] for name in old} == old


@pytest.mark.slow
def test_a_stored_fusion_bundle_can_be_corrected(stored, monkeypatch, tmp_path):
    """The new rows call the fakes' words real, and the other way round."""
    monkeypatch.chdir(stored)
    file = tiny.labelled(tmp_path / "new.jsonl", 120, pictured=0)
    reader = Reader(fake=["real"], real=["fake"])
    train(reader, [file], tmp_path / "corrected", Recipe(start_from="fusion", engine="reference"))
    unseen = tiny.labelled(tmp_path / "unseen.jsonl", 40, seed=1, pictured=0)
    found = reader.verdicts(
        reader.rows(unseen), Classifier.load(str(tmp_path / "corrected"), engine="reference")
    )
    assert sum((row.label == "fake") == (verdict.score >= 0.5) for row, _, verdict in found) >= 36


def test_judgements_and_a_profile_keep_deciding(stored, settings, client, redis, start_worker, tmp_path):
    async def restore():
        async with Producer(settings) as producer:
            await producer.send(
                Record(settings.topics.judgements, json.loads(line)["post_id"].encode(), line)
                for line in (stored / "judgements.jsonl").read_bytes().splitlines()
            )

    run_loop(restore())
    with Redis(port=redis.port) as cache:
        cache.set(f"{settings.prefix}author:u", (stored / "profile.json").read_bytes())
    start_worker()
    verdicts = client.verdicts(idle=PATIENCE)

    def verdict(text, *images):
        client.send([{"id": "new", "text": text, "images": images, "author": {"id": "u"}}])
        return next(verdicts)

    copy = verdict("LOOK AT THIS", reposted(scene(1)))
    assert (copy.decision, copy.reasons) == ("flag", ["known_fake"])
    counts = [copy.signals[name] for name in ("followers", "author_fake_posts", "author_real_posts")]
    assert counts == [42, 2, 1]
    assert verdict("Sharks are swimming on the flooded motorway outside Houston!").reasons == ["known_fake"]
    assert verdict("A shark swimming on a flooded motorway outside Houston").reasons == ["text_of_known_fake"]
    assert verdict("The fake snow at the festival was made of paper", reposted(scene(2))).decision == "allow"
    assert verdict("The town hall has been sold to a circus for one pound").reasons == []

    assert veristream(settings, "export", tmp_path / "labels.jsonl").returncode == 0
    rows = {
        row.post.id: (row.label, len(row.post.images)) for row in Reader().rows(tmp_path / "labels.jsonl")
    }
    assert rows == {"picture": ("fake", 1), "claim": ("fake", 0), "true": ("real", 1)}

    assert veristream(settings, "feedback", "withdraw", "picture").returncode == 0
    withdrawn = next(verdicts)
    assert (withdrawn.post_id, withdrawn.decision, withdrawn.signals["pictures"]) == ("picture", "allow", 1)


def examples():
    """Today's, and the release's where they differ."""
    with tarfile.open(ARCHIVE) as archive:
        released = json.load(archive.extractfile("examples.json"))
    pages = [*MANUAL.glob("*.md"), MANUAL.parent / "README.md"]
    current = {page.name: re.findall(r"```python\n(.*?)```", page.read_text(), re.S) for page in pages}
    found = {code: name for pages in (released, current) for name in sorted(pages) for code in pages[name]}
    return [pytest.param(code, id=name) for code, name in found.items()]


@pytest.mark.timeout(900)
@pytest.mark.parametrize("code", examples())
def test_a_python_example_of_the_manual_runs(code, settings, client, start_worker, tmp_path):
    shutil.copy(POSTS.with_name("images") / "shark.jpg", tmp_path)
    (tmp_path / "export.csv").write_text("Message,Image\nA shark on the motorway,shark.jpg\n")
    if "Client" in code:
        start_worker()
    if defined := re.search(r"async def (\w+)\(\)", code):  # it follows a topic for ever
        client.send([{"id": "p1", "text": "fake"}])
        code += f"import asyncio, os\nprint = lambda *_: os._exit(0)\nasyncio.run({defined[1]}())\n1 / 0\n"
    (tmp_path / "example.py").write_text(code.replace("127.0.0.1:9092", settings.kafka))
    done = subprocess.run(
        [sys.executable, "example.py"],
        cwd=tmp_path,
        env=environment(settings),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr and "Task was destroyed" not in done.stderr
