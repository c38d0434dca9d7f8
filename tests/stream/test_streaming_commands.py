import json
import re
import socket
import sys
import time
from contextlib import suppress

import numpy as np
import pytest
from aiokafka.admin import NewTopic
from harness import (
    CHEAP,
    administer,
    caught_up,
    committed,
    environment,
    fetched,
    posts,
    produce,
    read,
    read_json,
    veristream,
    wait_for,
)
from PIL import Image
from redis import Redis

from veristream.settings.parts import DEFAULT_HTTP
from veristream.settings.values import split_address
from veristream.stream.local import Process, free_port


def failure(settings, *arguments, **options):
    """The one line with which a command fails."""
    done = veristream(settings, *arguments, **options)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    return line


def test_a_wrong_broker_address_is_one_line(settings):
    closed = f"127.0.0.1:{free_port()}"
    assert f"Kafka at {closed}: connection refused" in failure(settings, "worker", "--kafka", closed)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        assert "no answer in 8 seconds" in failure(settings, "worker", "--kafka", address)


def test_a_missing_topic_or_bundle_or_a_taken_port_is_one_line(settings, tmp_path):
    assert "has no topic typo" in failure(settings, "worker", "--posts-topic", "typo")
    assert "nowhere" in failure(settings, "worker", "--model", tmp_path / "nowhere", cheap=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"health and metrics at {address}" in failure(settings, "worker", "--http", address)


def test_a_second_worker_takes_a_free_port_on_loopback_and_logs_json(settings, tmp_path, request):
    with suppress(OSError):  # if something else holds the default port, that serves as well
        request.addfinalizer(socket.create_server(split_address(DEFAULT_HTTP)).close)
    env = environment(settings.replace(http=None))
    worker = Process("worker", [sys.executable, CHEAP, "worker"], tmp_path / "log", env=env)
    request.addfinalizer(worker.kill)
    worker.launch()
    worker.wait_until(lambda: "Reading partitions" in worker.log.read_text())
    lines = [json.loads(line) for line in worker.log.read_text().splitlines()]
    [address] = re.findall(r"metrics: (\S+)", lines[0]["message"])
    assert address.startswith("127.0.0.1:") and address != DEFAULT_HTTP
    assert fetched(f"http://{address}/healthz") is not None


def test_topics_creates_only_what_is_missing(bare_settings):
    administer(bare_settings, lambda admin: admin.create_topics([NewTopic(bare_settings.topics.posts, 1, 1)]))
    lines = veristream(bare_settings, "topics", "--set", "review_topic=off").stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["exists", *["created"] * 8]


def test_check_names_the_fields_that_it_finds_and_changes_nothing(settings, redis):
    produce(
        settings, [{"key": n, "payload": {"message": "hi"}, "user": {"id": 1, "fans": 2}} for n in range(3)]
    )
    unmapped = veristream(settings, "check")
    assert unmapped.returncode == 1
    assert re.search(r"FAILED posts .*missing_id \(3\).*key, payload\.message, user\.id", unmapped.stdout)

    half_right = veristream(settings, "check", "--field", "id=key", "--field", "text=payload.typo")
    assert "found nothing for text. " in half_right.stdout

    fields = (
        "id=key",
        "text=payload.message",
        "author.id=user.id",
        "author.followers=user.fans",
        "body=typo",
    )
    mapped = veristream(settings, "check", *(f"--field={field}" for field in fields))
    assert mapped.returncode == 0
    assert "text (3), author (3), author.id (3), author.followers (3)" in mapped.stdout
    assert "found nothing for body" in mapped.stdout
    assert (committed(settings), Redis(port=redis.port).keys(f"{settings.prefix}*")) == ({}, [])


def test_send_shrinks_a_photo_to_fit_and_goes_on_past_a_bad_line(settings, start_worker, tmp_path):
    limit = {"max.message.bytes": "1048588"}  # Kafka's default
    settings = settings.replace(posts_topic=f"{settings.prefix}theirs")
    administer(
        settings, lambda admin: admin.create_topics([NewTopic(settings.topics.posts, 1, 1, None, limit)])
    )
    noise = np.random.default_rng(0).integers(0, 255, (1200, 1600, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "photo.jpg", quality=98)
    assert (tmp_path / "photo.jpg").stat().st_size > 2 * 2**20
    too_long = json.dumps({"id": "long", "text": "😀" * 150_000, "body": "😀" * 150_000})
    lines = [
        '{"id": "photo", "images": [{"path": "photo.jpg"}]}',
        "{oops",
        too_long,
        '{"id": "last", "text": "x"}',
    ]
    (tmp_path / "posts.jsonl").write_text("\n".join(lines))

    done = veristream(settings, "send", tmp_path / "posts.jsonl")
    assert (done.returncode, done.stdout.split()[:3]) == (3, ["Sent", "2", "posts"])
    assert "line 2" in done.stderr and "id long" in done.stderr
    start_worker(settings)
    verdicts = {each["post_id"]: each for each in read_json(settings, settings.topics.verdicts, 2)}
    assert (verdicts["photo"]["signals"]["pictures"], verdicts["photo"]["degraded"]) == (1, [])


@pytest.mark.parametrize("arguments", [(), ("--json",)])
def test_watch_lets_no_escape_reach_the_terminal(settings, start_worker, arguments):
    start_worker()
    hostile = "\x1b]0;title\x07 \x9b2J \u202e \r\n"
    produce(settings, [{"id": f"id{hostile}!", "text": f"fake {hostile} end"}])
    [line] = veristream(settings, "watch", "--count", "1", *arguments).stdout.splitlines()
    assert line.isprintable() and "fake" in line and "end" in line


def test_a_shadow_scores_live_traffic_into_its_own_topics(settings, client, start_worker, redis):
    live = start_worker()
    client.send([{"id": "past", "text": "x", "author": {"id": "known", "followers": 7}}])
    wait_for(lambda: caught_up(settings))
    assert live.terminate() == 0
    shadow = settings.replace(shadow="next", model="2")
    assert "topics --shadow next" in failure(shadow, "worker")
    veristream(shadow, "topics")
    start_worker(shadow)
    client.send(posts(1, "replayed"), run="a")
    authors = [{"id": "known"}, {"id": "new", "followers": 9}]
    client.send([{"id": "bad"}, *({"id": n, "text": "fake", "author": a} for n, a in enumerate(authors))])
    wait_for(lambda: caught_up(shadow))

    verdicts = read_json(shadow, shadow.topics.verdicts)
    assert {(v["post_id"], v["model"]["version"], v["signals"]["followers"]) for v in verdicts} == {
        ("0", "2", 7),
        ("1", "2", 9),
    }
    assert [letter["post_id"] for letter in read_json(shadow, shadow.topics.dead_letters)] == ["bad"]
    assert [len(read(settings, topic)) for topic in settings.topics[1:]] == [1, 0, 0, 0, 0, 0, 0, 0, 0]
    assert sum(committed(settings).values()) == len(Redis(port=redis.port).keys(f"{settings.prefix}*")) == 1


def test_a_shadow_and_rescore_take_a_range_of_time(settings):
    for name, hours in (("older", 5), ("within", 3), ("newer", 1)):
        produce(settings, posts(4, name), spread=4, timestamp_ms=int((time.time() - hours * 3600) * 1000))
    shadow = settings.replace(shadow="past")
    veristream(shadow, "topics")
    for each, command in ((shadow, "worker"), (settings, "rescore")):
        assert read(settings, settings.topics.flagged) == []
        done = veristream(each, command, "--start", "4h", "--until", "2h")
        assert (done.returncode, done.stdout) == (0, "4 verdicts (0 degraded) and 0 dead letters\n")
        assert {v["post_id"][:-1] for v in read_json(each, each.topics.verdicts)} == {"within"}
    assert (len(read(settings, settings.topics.flagged)), committed(settings)) == (1, {})
    assert "--start" in failure(settings, "rescore")


def test_rescore_answers_dead_letters_once_their_cause_is_mended(settings, start_worker):
    start_worker()
    produce(settings, [{"id": "fine", "text": "x", "message": "x"}, {"id": "theirs", "message": "x"}])
    wait_for(lambda: caught_up(settings))
    command = ("rescore", "--start", "earliest", "--only", "dead-letters", "--field", "text=message")
    assert [veristream(settings, *command).stdout[:10] for _ in range(2)] == ["1 verdicts", "0 verdicts"]
    assert sorted(v["post_id"] for v in read_json(settings, settings.topics.verdicts)) == ["fine", "theirs"]
