"""Live streams, from our own loopback servers."""

import signal
import sys
import time

import orjson
import pytest
from harness import environment, read, veristream, wait_for
from live import Jetstream, Mastodon
from shapes import skeet, streamed, toot, uri

from veristream.stream.local import Process

START = 1_798_902_000_000_000


def skeets(count, first=0):
    """One a second, so that a rewind repeats only a few."""
    return [skeet(str(n), f"post {n}", time_us=START + n * 10**6) for n in range(first, first + count)]


@pytest.fixture
def start_ingest(settings, tmp_path):
    started = []

    def start(*arguments, **overrides):
        command = [sys.executable, "-m", "veristream.cli.main", "ingest", *arguments]
        env = environment(settings.replace(**overrides)) | {"NO_PROXY": "*", "no_proxy": "*"}
        started.append(process := Process("ingest", command, tmp_path / f"{len(started)}.log", env=env))
        process.launch()
        return process

    yield start
    for process in started:
        process.kill()
        print(process.log.read_text())


def keys(settings):
    return [record.key and record.key.decode() for record in read(settings, settings.topics.posts)]


def stopped(process):
    process.signal(signal.SIGTERM)
    wait_for(lambda: not process.running)
    assert process.status == 0
    return process.log.read_text()


def test_jetstream_loses_nothing_through_drops_and_a_kill(settings, start_ingest):
    like = skeet("0", "", kind="like", time_us=START)
    with Jetstream([like, *skeets(200)], drop_after=80, pause=0.002) as stream:
        first = start_ingest("bluesky", stream.url)
        wait_for(lambda: len(keys(settings)) >= 200)
        assert sorted(keys(settings)) == sorted(uri(n) for n in range(200))  # no repeat after a drop
        stream.drop_after, stream.pause = None, 0.01
        stream.events += skeets(400, 200)
        wait_for(lambda: stream.position > 400)
        first.signal(signal.SIGKILL)
        second = start_ingest("bluesky", stream.url)
        wait_for(lambda: set(keys(settings)) == {uri(n) for n in range(600)})
        assert "Resuming from 2027" in stopped(second)
    assert len(stream.requests) >= 4 and int(stream.requests[-1].query["cursor"]) > START + 100 * 10**6
    assert stream.requests[0].query["wantedCollections"] == "app.bsky.feed.post"
    assert orjson.loads(read(settings, settings.topics.posts)[0].value) in stream.events


def test_a_sample_keeps_the_deletions_of_its_posts(settings, start_ingest):
    deletions = [skeet(str(n), "", operation="delete", time_us=START + 10**9) for n in range(200)]
    with Jetstream([*skeets(200), *deletions]) as stream:
        process = start_ingest("bluesky", f"ws://{stream.host}", "--sample", "0.25")
        wait_for(lambda: (found := keys(settings)) and {*map(found.count, found)} == {2})
        assert 30 < len(set(keys(settings))) < 70
        assert "outside the sample" in stopped(process)


def test_the_stream_waits_while_the_workers_are_behind(settings, start_ingest, start_worker):
    with Jetstream(skeets(50)) as stream:
        process = start_ingest("bluesky", stream.url, "--max-lag", "20")
        wait_for(lambda: "so the stream waits" in process.log.read_text())
        stream.events += skeets(10, 50)
        time.sleep(1)
        assert len(keys(settings)) == 50
        start_worker(platform="bluesky")
        assert len(read(settings, settings.topics.verdicts, 60)) == 60


@pytest.mark.parametrize("url", ["http://{}", "http://{}/api/v1/streaming/public"])
def test_mastodon_is_followed_through_drops(url, settings, start_ingest):
    events = [streamed("update", toot(str(n), "long " * 30_000 * (n == 3) + "é")) for n in range(6)]
    events += [streamed("notification", {}), streamed("delete", "2")]
    with Mastodon(events, drop_after=5, pause=0.01) as server:
        process = start_ingest("mastodon", url.format(server.host), mastodon_token=Mastodon.TOKEN)
        records = read(settings, settings.topics.posts, 7)
        assert Mastodon.TOKEN not in stopped(process)
    assert len(server.requests) == 2
    copied = [(record.key, orjson.loads(record.value)) for record in records]
    assert [event["event"] for key, event in copied if key == b"2"] == ["update", "delete"]
    assert {event["payload"] for _, event in copied} == {event["payload"] for event in events} - {"{}"}


def test_a_refusal_ends_it_with_the_cause(settings, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Mastodon([]) as server:
        refused = veristream(settings, "ingest", "mastodon", f"ws://{server.host}?access_token=wrong")
    assert refused.returncode == 1
    assert "set VERISTREAM_MASTODON_TOKEN" in refused.stderr and "wrong" not in refused.stderr
    assert "Give the Mastodon server's URL" in veristream(settings, "ingest", "mastodon").stderr
