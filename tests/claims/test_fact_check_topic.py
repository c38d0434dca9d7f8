import asyncio
import json
import subprocess
import sys
import time

import pytest
from feeds import FERRY, MAYOR, WATER, feed, review, serving
from harness import CHEAP, produce, read, read_json, veristream, wait_for

from veristream.stream.fact_checks import stored
from veristream.stream.kafka.topics import create_topics, topic_config
from veristream.stream.local.disk import delete_oldest
from veristream.stream.local.stack import environment

PROMISE_SECONDS = 5


def command(settings, *arguments, status=0, **options):
    done = veristream(settings, "fact-checks", *arguments, **options)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def add(settings, rating):
    return command(settings, "add", "-", input=json.dumps({"id": "w", "claim": WATER, "rating": rating}))


def decisions(settings):
    """Of one post on each partition, so that every worker answers."""
    before = len(read(settings, settings.topics.verdicts))
    name = f"p{before}"
    produce(settings, [{"id": f"{name}-{n}", "text": f"Read this! {WATER}"} for n in range(4)], spread=4)
    verdicts = read_json(settings, settings.topics.verdicts, before + 4)
    return {one["decision"] for one in verdicts if one["post_id"].startswith(f"{name}-")}


def claims(settings):
    return {one.check.claim: one.check.truth for one in asyncio.run(stored(settings)).values()}


def test_a_change_counts_on_every_worker_and_rescore_applies_it_to_the_past(settings, start_worker):
    workers = [start_worker(), start_worker()]
    assert decisions(settings) == {"allow"}
    assert "1 added" in add(settings, "Falso")
    time.sleep(PROMISE_SECONDS)
    assert [worker.metric("fact_checks") for worker in workers] == [1, 1]
    assert decisions(settings) == {"flag"}
    assert "which a fact-checker rated “Falso”" in veristream(settings, "watch", "--count", "1").stdout

    assert veristream(settings, "rescore", "--start", "earliest").returncode == 0
    assert len({one["post_id"] for one in read_json(settings, settings.topics.flagged)}) == 8

    assert "1 corrected" in add(settings, "Missing context")
    assert "0 added, 0 corrected" in add(settings, "Missing context")
    assert decisions(settings) == {"review"}
    assert command(settings, "list").split()[:3] == ["w", "misleading", "The"]
    assert "No fact-check has the id x" in command(settings, "remove", "w", "x", status=1)
    command(settings, "remove", "w")
    assert veristream(settings, "rescore", "--start", "earliest").returncode == 0
    last = {one["post_id"]: one["decision"] for one in read_json(settings, settings.topics.flagged)}
    assert set(last.values()) == decisions(settings) == {"allow"}


def test_any_producer_may_write_the_list_and_a_bad_record_stops_nothing(settings, start_worker):
    records = [
        b"\xff",
        {"rating": "False"},
        {"claim": WATER, "rating": "Pants on Fire", "date": "soon", "extra": 1},
    ]
    produce(settings, records, topic=settings.topics.fact_checks)
    worker = start_worker()
    assert decisions(settings) == {"flag"}
    assert worker.output.count("Skipped the fact-check") == 2
    assert json.loads(command(settings, "list", "--json"))["id"] == "key"
    found = command(settings, "search", "-", input=json.dumps({"id": "p", "text": "poisoned water"}))
    assert json.loads(found.splitlines()[0]) == {"post_id": "p", "ids": ["key"]}


def test_a_worker_runs_without_the_topic_and_takes_it_up(bare_settings, start_worker):
    asyncio.run(create_topics(bare_settings.replace(fact_checks_topic="off"), partitions=4))
    worker = start_worker(bare_settings)
    assert decisions(bare_settings) == {"allow"}
    assert "`veristream topics` creates" in command(bare_settings, "add", "-", input="", status=1)
    assert "fact-checks are off" in veristream(bare_settings, "check").stdout
    assert veristream(bare_settings, "topics").returncode == 0
    add(bare_settings, "False")
    wait_for(lambda: worker.metric("fact_checks"))
    assert decisions(bare_settings) == {"flag"}
    assert worker.output.count("Fact-checks are off") == 1


def test_the_list_never_expires(settings):
    produce(settings, [{"claim": WATER}] * 8, topic=settings.topics.fact_checks)
    asyncio.run(delete_oldest(settings))
    assert len(read(settings, settings.topics.fact_checks)) == 8
    assert asyncio.run(topic_config(settings, settings.topics.fact_checks, "cleanup.policy")) == "compact"


@pytest.mark.parametrize("prune", [[], ["--prune"]])
def test_a_feed_is_followed_through_corrections_and_an_outage(settings, prune):
    ferry = review(FERRY, "True", "https://checks.test/ferry")
    reply, asked = [feed(review(), review(MAYOR, url="https://checks.test/mayor"), ferry)], []

    def serve(value):
        reply[0] = value
        asked.clear()
        wait_for(lambda: len(asked) >= 2)

    add(settings, "Unproven")  # from another source, so no round may remove it
    with serving(lambda path: asked.append(path) or reply[0]) as url:
        arguments = [sys.executable, CHEAP, "fact-checks", "add", url, "--every", "0.1s", *prune]
        with subprocess.Popen(arguments, env=environment(settings)) as follower:
            try:
                serve(reply[0])
                [removed] = [
                    key for key, one in asyncio.run(stored(settings)).items() if one.check.claim == FERRY
                ]
                command(settings, "remove", removed)
                serve(503)
                serve(feed(review("The tap water is full of lead.", "Half true"), ferry))
            finally:
                follower.kill()
    kept = {} if prune else {MAYOR: "false"}
    assert claims(settings) == {WATER: "unrated", "The tap water is full of lead.": "misleading"} | kept
