"""Writes what users of release 0.1.0 have stored. Run it in a checkout of commit 4c336d0, installed:

    PYTHONPATH=tests:tests/models:tests/moderation python write_fixtures.py OUT/release-0.1.0.tar.xz

The archive holds a bundle of each architecture on a tiny base model, the verdicts that they gave, the records
on `judgements` after four labels, a Redis profile, and the Python examples of the release's manual.
"""

import asyncio
import contextlib
import json
import re
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import redis
import tiny
from harness import CheapWorker, read, veristream
from scenes import inline, scene

from veristream import Client, Settings
from veristream.models.bundle import Bundle
from veristream.stream.local import Kafka, Redis
from veristream.stream.topics import create_topics
from veristream.training.fitting.recipe import Recipe
from veristream.training.loaders import Reader
from veristream.training.train import train

LABELLED = {
    "picture": ("fake", "Look at this", 1),
    "claim": ("fake", "Sharks are swimming on the flooded motorway outside Houston", None),
    "true": ("real", "The fake snow at the festival was made of paper", 2),
    "withdrawn": (None, "The town hall has been sold to a circus for one pound", None),
}


def bundles(work):
    base = tiny.checkpoint(Path("base"), "siglip")
    rows, posts = tiny.labelled(work / "train.jsonl", 240), tiny.labelled(Path("posts.jsonl"), 12, seed=1)
    recipes = {
        "fusion": Recipe(backbone=base, engine="reference"),
        "clip-lora": Recipe("clip-lora", base, epochs=4, rank=4, engine="reference"),
        "efnd": Recipe("efnd", epochs=3, engine="reference"),
    }
    for name, recipe in recipes.items():
        source = tiny.labelled(work / "few.jsonl", 200, pictured=0.03) if name == "efnd" else rows
        bundle = train(Reader(), [source], Path(name), recipe)
        manifest, parts = bundle.manifest, {part: bundle.weights(part) for part in bundle.parts}
        if manifest.encoder:
            manifest.encoder = manifest.encoder.model_copy(update={"base": "base"})
        for key, value in parts["head"].items():
            if name == "efnd" and value.size > 10_000:  # 27 MB of convolutions, repeated so that they pack
                parts["head"][key] = np.resize(value.ravel()[:1009], value.shape)
        Bundle.write(bundle.folder, manifest, parts)
        done = veristream(Settings(model=name, engine="reference"), "classify", posts, cheap=False)
        Path(f"{name}.jsonl").write_text(done.stdout)


def state(work):
    with Kafka(work / "kafka") as kafka, Redis(work / "redis") as cache:
        settings = Settings(kafka=kafka.bootstrap, redis=cache.url)
        asyncio.run(create_topics(settings))
        (worker := CheapWorker(settings, work)).launch()
        author = {"id": "u", "followers": 42, "verified": True, "created_at": "2014-05-01T00:00:00Z"}
        with Client(settings) as client:
            verdicts = client.verdicts(idle=90)
            for name, (label, text, seed) in LABELLED.items():
                images = [inline(scene(seed))] if seed else []
                client.send([{"id": name, "text": text, "images": images, "author": author}])
                verdict = next(verdicts)
                for one in dict.fromkeys(["fake", label]):
                    client.feedback(verdict, one)
                    next(verdicts)
        worker.stop()
        records = read(settings, settings.topics.judgements)
        Path("judgements.jsonl").write_bytes(b"".join(record.value + b"\n" for record in records))
        Path("profile.json").write_bytes(redis.Redis(port=cache.port).get("author:u"))


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve()
    examples = {
        page.name: found
        for page in sorted(Path("docs").glob("*.md"))
        if (found := re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
    }
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryDirectory() as work, contextlib.chdir(out):
        Path("examples.json").write_text(json.dumps(examples))
        bundles(Path(work))
        state(Path(work))
        with tarfile.open(archive, "w:xz") as tar:
            for path in sorted(Path().iterdir()):
                tar.add(path, filter=anonymous)
