"""The contract, from a producer's bytes to the topics."""

import base64
import io

import pytest
from harness import committed, posts, produce, read, read_json, wait_for
from PIL import Image

from veristream import limits
from veristream.stream.kafka.records import RECORD_BYTES


def picture():
    data = io.BytesIO()
    Image.new("RGB", (40, 30), "red").save(data, "PNG")
    return {"base64": base64.b64encode(data.getvalue()).decode()}


def test_each_decision_reaches_its_topics_and_is_committed(settings, client, start_worker):
    worker = start_worker()
    client.send(
        [
            {"id": 1, "text": "fake", "images": [picture(), picture()]},
            {"id": "two", "text": "dubious"},
            {"id": "three", "images": [picture()]},
        ]
    )
    records = read(settings, settings.topics.verdicts, 3)
    verdicts = {verdict.post_id: verdict for verdict in client.verdicts(until="end")}
    assert {record.key for record in records} == {b"1", b"two", b"three"}
    assert {name: v.decision for name, v in verdicts.items()} == {
        "1": "flag",
        "two": "review",
        "three": "allow",
    }
    assert verdicts["1"].signals["pictures"] == 2
    assert verdicts["1"].source.topic == settings.topics.posts
    wait_for(lambda: sum(committed(settings).values()) == 3)
    [flagged], [review] = client.flagged(until="end"), client.review(until="end")
    assert (flagged.verdict_id, flagged.post.text) == (verdicts["1"].verdict_id, "fake")
    assert [image.base64 for image in flagged.post.images] == [None, None]
    assert review.post_id == "two"

    assert worker.get("/healthz")
    assert worker.metric("verdicts_total", decision="flag", decided_by="model") == 1
    assert worker.metric("score_count") == worker.metric("batch_size_sum") == 3
    for stage in ("parse", "images", "queue", "model", "publish", "total"):
        assert worker.metric("stage_seconds_count", stage=stage) > 0
    assert worker.terminate() == 0


def test_bad_messages_are_dead_letters_and_the_posts_after_them_are_scored(settings, start_worker):
    broken = {"base64": base64.b64encode(b"<html>").decode()}
    bad = {
        b"{not json": "invalid_json",
        b"\xff\xfe\x00": "invalid_json",
        b"": "invalid_json",
        b"[1, 2]": "not_an_object",
        b'{"id": {"a": 1}, "text": "x"}': "invalid_id",
        b'{"id": "empty"}': "empty_post",
        b'{"id": "poison", "text": "raises"}': "model_failed",
        b'{"id": "blank", "images": [{"base64": "AAAA"}]}': "nothing_to_score",
        b'{"id": "huge", "text": "%s"}' % (b"x" * limits.MESSAGE_BYTES): "message_too_large",
    }
    degraded = {"id": "degraded", "text": "plain", "images": [broken, {"path": __file__}]}
    produce(settings, [*posts(5, "before"), *bad, None, degraded, *posts(5, "after")])
    worker = start_worker()

    wait_for(lambda: committed(settings).get(0) == 12 + len(bad))
    letters = sorted(
        read_json(settings, settings.topics.dead_letters), key=lambda each: each["source"]["offset"]
    )
    assert [letter["reason"] for letter in letters] == list(bad.values())
    assert [letter["source"]["offset"] for letter in letters] == list(range(5, 5 + len(bad)))
    assert letters[0]["excerpt"] == "{not json"
    assert [letter["post_id"] for letter in letters[5:8]] == ["empty", "poison", "blank"]
    verdicts = {verdict["post_id"]: verdict for verdict in read_json(settings, settings.topics.verdicts)}
    assert len(verdicts) == 11
    assert set(verdicts["degraded"]["degraded"]) == {"image_undecodable", "image_path_refused"}
    assert worker.metric("tombstones_total") == worker.metric("degraded_verdicts_total") == 1
    assert worker.metric("dead_letters_total") == len(bad)


def test_a_flagged_post_that_would_not_fit_is_cut(settings, client, start_worker):
    start_worker()
    swelling = "\x01" * limits.TEXT_CHARS  # six bytes each in JSON
    client.send(
        [{"id": "long", "text": "fake" + swelling, "body": "x" + swelling}, {"id": "short", "text": "fake"}]
    )
    assert max(len(record.value) for record in read(settings, settings.topics.flagged, 2)) <= RECORD_BYTES
    assert {each.post_id: each.post_cut for each in client.flagged(until="end")} == {
        "long": True,
        "short": False,
    }


def test_a_lone_post_is_scored_alone_and_batches_grow_under_load(settings, client, start_worker):
    start_worker(delay=0.002)
    client.send(posts(1, "lone"))
    [lone] = read_json(settings, settings.topics.verdicts, 1)
    client.send(posts(200))
    batches = [verdict["signals"]["batch"] for verdict in read_json(settings, settings.topics.verdicts, 201)]
    assert (lone["signals"]["batch"], max(batches)) == (1, 16)


def test_a_replay_is_answered_apart_and_touches_no_shared_state(settings, client, start_worker):
    worker = start_worker()
    client.send([{"id": "live", "text": "plain", "author": {"id": "known", "followers": 7}}])
    read(settings, settings.topics.verdicts, 1)
    answers = client.answers("mine")
    client.send(posts(3, "other"), run="theirs")
    replayed = [
        {"id": "own", "text": "fake", "author": {"id": "new", "followers": 9}},
        {"id": "bare", "text": "dubious", "author": {"id": "known"}},
        {"id": "empty"},
    ]
    client.send(replayed, run="mine")
    got = {answer.post_id: answer for answer in (next(answers) for _ in replayed)}
    assert got["own"].signals["followers"] == 9
    assert "followers" not in got["bare"].signals
    assert got["empty"].reason == "empty_post"

    client.send([{"id": "later", "text": "plain", "author": {"id": "new"}}])
    wait_for(lambda: sum(committed(settings).values()) == 8)
    live = {verdict.post_id: verdict.signals.get("followers") for verdict in client.verdicts(until="end")}
    assert live == {"live": 7, "later": None}
    for topic in (settings.topics.flagged, settings.topics.review, settings.topics.dead_letters):
        assert read(settings, topic) == []
    assert (worker.metric("replayed_total"), worker.metric("verdicts_total")) == (6, 2)


@pytest.mark.usefixtures("settings")
def test_it_fits_a_platforms_topics_and_events_and_starts_at_the_latest(bare_settings, start_worker):
    theirs = bare_settings.replace(
        posts_topic=bare_settings.topics.replay,  # any topic but ours
        group=f"{bare_settings.prefix}theirs",
        fields="id=key,text=payload.message",
        start="latest",
        redis="off",
        may_flag=False,
        **{f"{side}_topic": "off" for side in ("flagged", "authors", "feedback", "judgements", "replay")},
    )
    produce(theirs, [{"key": "old", "payload": {"message": "fake"}}])
    assert start_worker(theirs).terminate() == 0
    produce(
        theirs, [{"key": "new", "payload": {"message": "fake"}, "author": {"id": "u"}}]
    )  # while none runs
    start_worker(theirs)
    wait_for(lambda: committed(theirs) == {0: 2})
    [verdict] = read_json(theirs, theirs.topics.review)
    assert (verdict["post_id"], verdict["decision"], verdict["degraded"]) == ("new", "review", [])
