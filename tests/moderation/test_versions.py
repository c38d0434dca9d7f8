"""Edits: which version stands, which one a label is about, and what the queues are told."""

import json
import time
from datetime import UTC, datetime

import pytest
from drawn import serving
from harness import produce, read_json, veristream, wait_for
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from scenes import inline, jpeg, reposted, scene
from test_feedback import CLAIM, Platform

from veristream.events import Verdict
from veristream.versions import standing


@pytest.fixture
def platform(client):
    return Platform(client)


def verdict(partition, offset, received, scored=0, by="model"):
    return Verdict(
        verdict_id=f"{partition} {offset} {scored} {by}",
        post_id="p",
        content_hash="h",
        score=None,
        decision="allow",
        decided_by=by,
        model={"name": "m", "version": "1"},
        source={"topic": "posts", "partition": partition, "offset": offset},
        received_at=received and datetime.fromtimestamp(received, UTC),
        scored_at=datetime.fromtimestamp(scored, UTC),
    )


@examples(derandomize=True, deadline=None)
@given(st.data())
def test_the_last_version_stands_in_any_order(data):
    losers = [
        verdict(0, 900, 10, scored=99, by="moderator"),  # a higher offset, but earlier
        verdict(2, 950, None, scored=15),  # from release 0.1.0
        verdict(1, 4, 50),  # its producer's clock was ahead
        verdict(1, 5, 20, scored=90),
        verdict(1, 5, 20, scored=30, by="moderator"),
    ]
    winner = verdict(1, 5, 20, scored=31, by="moderator")
    assert standing(data.draw(st.permutations([*losers, winner]))) is winner


def test_a_label_by_id_goes_to_the_edit_on_another_partition(platform, settings, start_worker):
    start_worker()
    now = int(time.time() * 1000)
    produce(
        settings,
        [{"id": "other", "text": "x"}] * 5 + [{"id": "p", "text": "fake first"}],
        timestamp_ms=now - 9,
    )
    produce(
        settings, [{"id": "other", "text": "x"}, {"id": "p", "text": "fake edit"}], spread=2, timestamp_ms=now
    )
    edit = [one for one in (platform.next() for _ in range(8)) if one.source.partition == 1]
    assert veristream(settings, "feedback", "real", "p").returncode == 0
    assert platform.next().source == edit[0].source
    platform.client.send_feedback([{"id": "f", "at": datetime.now(UTC), "post_id": "p", "label": "fake"}])
    assert platform.next().source == edit[0].source


def test_a_fake_stays_known_when_its_edit_is_real(platform, settings, start_worker):
    worker = start_worker()
    first = platform.post(CLAIM, id="p")
    platform.label(first, "fake")
    platform.label(platform.post("Correction: the fake sharks were drawn", id="p"), "real")
    assert worker.terminate() == 0
    start_worker()
    assert platform.post(CLAIM).reasons == ["known_fake"]
    assert platform.post("Correction: the fake sharks were drawn").decision == "allow"

    platform.label(first, None)
    assert platform.post(CLAIM).decided_by == "model"
    platform.label(first, "fake")
    assert "Deleted 2 judgements" in veristream(settings, "forget", "--post", "p").stderr
    wait_for(lambda: platform.post(CLAIM).decided_by == "model")


def test_withdrawing_on_an_unlabelled_edit_withdraws_the_posts_label(platform, start_worker):
    start_worker()
    platform.label(platform.post(CLAIM, id="p"), "fake")
    platform.label(platform.post("an edit", id="p"), None)
    assert platform.post(CLAIM).decided_by == "model"


def test_the_queues_hear_when_a_held_post_is_released_or_moved(platform, settings, start_worker):
    worker = start_worker()
    for text in ("fake", "dubious", "plain", "plain again"):
        platform.post(text, id="p")
    platform.post("fake", id="q")
    assert worker.terminate() == 0
    start_worker()
    platform.post("plain", id="q")
    flagged = [("p", "flag"), ("p", "review"), ("q", "flag"), ("q", "allow")]
    assert platform.queue(settings.topics.flagged, 4) == flagged
    assert platform.queue(settings.topics.review, 2) == [("p", "review"), ("p", "allow")]


def test_rescoring_releases_a_hold_but_an_old_version_does_not(platform, settings, start_worker):
    start_worker()
    platform.client.send([{"id": "p", "text": "fake", "fixed": "plain"}])
    platform.next()
    platform.post("plain", id="q")
    platform.post("fake", id="q")
    platform.post("fake", id="r")
    platform.post("plain", id="r")
    assert veristream(settings, "rescore", "--start", "1h", "--field", "text=fixed").returncode == 0
    records = platform.queue(settings.topics.flagged, None)
    assert (records.count(("p", "allow")), records.count(("q", "allow"))) == (1, 0)
    assert [decision for name, decision in records if name == "r"] == ["flag", "allow"]


def test_an_edit_that_passes_its_slow_first_version_still_releases_it(platform, settings, start_worker):
    with serving() as server:
        server.routes["/a"] = lambda handler: (server.release.wait(60), handler.answer(jpeg(scene(1))))
        start_worker(image_hosts=["127.0.0.1"])
        platform.client.send(
            [{"id": "p", "text": "fake", "images": [server.url("/a")]}, {"id": "p", "text": "fine"}]
        )
        assert platform.next().decision == "allow"
    assert platform.queue(settings.topics.flagged, 2) == [("p", "flag"), ("p", "allow")]


@pytest.mark.parametrize("text", ["fake news", "plain news"], ids=["held", "allowed"])
def test_a_label_never_reaches_a_picture_that_was_swapped_in(platform, start_worker, text):
    with serving() as server:
        server.routes["/a"] = [jpeg(scene(1)), jpeg(scene(2))]
        worker = start_worker(image_hosts=["127.0.0.1"])
        scored = platform.post(text, server.url("/a"))
        assert worker.terminate() == 0  # with its cache
        start_worker(image_hosts=["127.0.0.1"])
        labelled = platform.label(scored, "fake")
    assert (labelled.decision, labelled.degraded) == ("flag", ["image_changed"])
    assert platform.post("my holiday", inline(scene(2))).decision == "allow"


def test_an_export_joins_the_groups_of_a_shared_text_and_a_shared_picture(
    platform, settings, start_worker, tmp_path
):
    start_worker()
    rows = {
        "a": (CLAIM, inline(scene(1))),
        "b": ("Other words", inline(scene(2))),
        "d": ("Alone", inline(scene(3))),
    }
    for name, (text, image) in (rows | {"c": (CLAIM, reposted(scene(2)))}).items():
        platform.label(platform.post(text, image, id=name), "fake")
    veristream(settings, "export", tmp_path / "labels.jsonl")
    groups = {
        row["id"]: row["group"]
        for row in map(json.loads, (tmp_path / "labels.jsonl").read_text().splitlines())
    }
    assert groups["a"] == groups["b"] == groups["c"] != groups["d"]
    assert len(read_json(settings, settings.topics.judgements)) == 4
