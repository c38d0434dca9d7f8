"""Correcting the shipped model with moderators' labels."""

import json
import random

import numpy as np
import pytest
from harness import PATIENCE, veristream

from veristream.errors import InputError, SettingsError
from veristream.events import Post
from veristream.models.bundle import Bundle
from veristream.models.classifier import Classifier
from veristream.models.samples import Sample
from veristream.training.learning import as_lines, learn
from veristream.training.loaders import Reader

pytestmark = [pytest.mark.timeout(900), pytest.mark.slow]

PLACES = ["harbour", "market", "station", "school", "chapel", "quarry", "orchard", "ferry", "mill", "square"]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
RUMOURS = {
    "ferry": (
        "I heard the {} is giving away {} gold coins on {}",
        "The choir at the {} will sing {} songs on {}",
    ),
    "bees": (
        "My neighbour saw robot bees at the {}, {} of them, on {}",
        "We had tea near the {} with {} friends on {}",
    ),
    "thai": ("ด่วน รัฐบาลแจกทองคำฟรีให้ประชาชนทุกคน {1} บาท", "วันนี้อากาศดีมาก ฉันไปเดินเล่นที่สวน {1} นาที"),
}
CHATTER = ["My dog fell asleep in the garden again", "Brilliant match today, we won in extra time"]


def rows(topic, count, seed):
    draw = random.Random(seed)
    for number in range(count):
        text = RUMOURS[topic][number % 2].format(
            draw.choice(PLACES), draw.randrange(2, 9999), draw.choice(DAYS)
        )
        yield {"id": f"{topic}-{seed}-{number}", "text": text, "label": ["fake", "real"][number % 2]}


def write(path, some):
    path.write_text("".join(json.dumps(row) + "\n" for row in some))
    return path


def held(model, texts):
    verdicts = model.classify([Sample(Post(id="p", text=text)) for text in texts])
    return np.array([verdict.decision != "allow" for verdict in verdicts])


def knows(model, topic):
    found = held(model, [row["text"] for row in rows(topic, 40, 99)])
    return found[::2].mean() > 0.9 and not found[1::2].any()


def test_generations_learn_without_forgetting_or_growing(tmp_path):
    default, model, sizes = Classifier.load(), "default", []
    for topic in RUMOURS:
        assert not knows(default, topic)
        result = learn(
            Reader(), [write(tmp_path / "labels.jsonl", rows(topic, 120, 0))], tmp_path / topic, model
        )
        assert result["figures"]["fakes_held"]["low"] > 0.5
        assert result["trained_rows"] + result["held_out_rows"] == 120
        bundle = Bundle.open(model := str(tmp_path / topic))
        sizes.append(sum(file.stat().st_size for file in bundle.folder.iterdir()))
    assert result["outcome"] == "better" and "is better" in as_lines(result)[-1]
    assert sizes[-1] - sizes[0] < 10_000
    assert (
        bundle.manifest.files["head.safetensors"] == Bundle.open("default").manifest.files["head.safetensors"]
    )
    last = Classifier.load(model)
    assert [topic for topic in RUMOURS if not knows(last, topic)] == []
    assert not held(last, CHATTER).any()
    assert held(last, ["Drinking hot water with lemon cures the coronavirus, doctors confirm"]).all()


def test_labels_at_random_are_not_called_better(tmp_path):
    noise = [
        row | {"label": random.Random(row["id"]).choice(["fake", "real"])} for row in rows("bees", 160, 1)
    ]
    assert (
        learn(Reader(), [write(tmp_path / "noise.jsonl", noise)], tmp_path / "noise")["outcome"] != "better"
    )


def test_too_few_labels_or_the_same_folder_is_refused(tmp_path):
    file = write(tmp_path / "few.jsonl", rows("bees", 12, 0))
    with pytest.raises(InputError, match="too few labels: of 6 fake and 6 real"):
        learn(Reader(), [file], tmp_path / "out")
    with pytest.raises(SettingsError, match="choose a new folder"):
        learn(Reader(), [file], Bundle.open("default").folder)


def test_the_command_takes_the_labels_from_the_cluster(settings, client, start_worker, tmp_path):
    start_worker()
    verdicts, posts = client.verdicts(idle=PATIENCE), list(rows("ferry", 100, 2))
    for number, post in enumerate(posts):  # so that no two are one group
        post["text"] += "".join(
            f" {random.Random(number + n).choice(PLACES + DAYS)}" for n in range(0, 900, 100)
        )
    client.send(posts)
    assert len([next(verdicts) for _ in posts]) == len(posts)
    for label in ("fake", "real"):
        ids = [post["id"] for post in posts if post["label"] == label]
        assert veristream(settings, "feedback", label, *ids).returncode == 0
    assert {next(verdicts).decided_by for _ in posts} == {"moderator"}
    done = veristream(settings, "learn", "--out", tmp_path / "learned", "--json", cheap=False)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["trained_rows"] + result["held_out_rows"] == len(posts)
    assert "correction" in Bundle.open(tmp_path / "learned").parts
