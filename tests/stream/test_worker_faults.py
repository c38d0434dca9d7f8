"""Faults on a real broker. A report in a docstring is the public one that the test replays."""

import asyncio
import io
import signal
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import orjson
import psutil
import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from audit import audit
from chaos import QUICK_BROKERS
from harness import (
    CheapWorker,
    administer,
    caught_up,
    committed,
    posts,
    produce,
    read,
    read_json,
    veristream,
    wait_for,
)
from PIL import Image

from veristream.errors import ServiceError
from veristream.pipeline.backlog import POSTS as BACKLOG
from veristream.stream.kafka.connections import kafka_options
from veristream.stream.kafka.ledger import CommitMetadata, Ledger
from veristream.stream.kafka.reader import new_consumer
from veristream.stream.kafka.topics import create_topics, describe
from veristream.stream.local import Kafka
from veristream.stream.worker.metrics import Metrics
from veristream.stream.worker.parts import load_model, open_parts

QUICK = {"session_timeout": 3}  # so that a dead worker's partitions move soon
OWN_HOST = {"image_hosts": ["127.0.0.1"]}


@pytest.fixture
def slow_host():
    """A loopback server that holds every picture back until `release` is set."""
    data = io.BytesIO()
    Image.new("RGB", (8, 8)).save(data, "PNG")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.release.wait()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(data.getvalue())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None  # a killed worker has hung up
    server.release = threading.Event()
    server.image = {"url": f"http://127.0.0.1:{server.server_port}/a.png"}
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.release.set()
    server.shutdown()
    server.server_close()


def answered(settings):
    return Counter(verdict["post_id"] for verdict in read_json(settings, settings.topics.verdicts))


def resident_mb(worker):
    return psutil.Process(worker.pid).memory_info().rss / 2**20


def recreate(settings, topic, **configs):
    administer(settings, lambda admin: admin.delete_topics([topic]))
    wait_for(lambda: not asyncio.run(describe(settings, [topic])))
    administer(settings, lambda admin: admin.create_topics([NewTopic(topic, 4, 1, topic_configs=configs)]))
    wait_for(lambda: asyncio.run(describe(settings, [topic])))


def test_killing_one_of_two_workers_leaves_no_post_without_a_verdict(settings, client, start_worker):
    """faust#517: any duplicate carries the same verdict id."""
    workers = [start_worker(delay=0.003, wait=False, **QUICK) for _ in range(2)]
    for worker in workers:
        worker.wait_ready()
    client.send(posts(2000))
    wait_for(lambda: workers[0].metric("verdicts_total") > 100)
    workers[0].kill()
    assert sum(committed(settings).values()) < 2000
    wait_for(lambda: caught_up(settings))
    result = audit(settings)
    assert (result.violations, result.verdicts, result.flagged) == ([], 2000, 200)


@pytest.mark.parametrize("program", ["cheap.py", "early_commit.py"])
def test_a_slow_post_survives_a_kill_unless_offsets_are_committed_early(
    settings, start_worker, slow_host, tmp_path, request, program
):
    """faust#606. The second case shows that the audit can fail."""
    own = settings.replace(**QUICK, **OWN_HOST)
    worker = CheapWorker(own, tmp_path, program=Path(__file__).parents[1] / program)
    request.addfinalizer(worker.kill)
    worker.launch()
    produce(settings, [*posts(3, "before"), {"id": "slow", "images": [slow_host.image]}, *posts(50)])
    read(settings, settings.topics.verdicts, 53)
    wait_for(lambda: committed(settings)[0] == (3 if program == "cheap.py" else 54))
    worker.kill()
    slow_host.release.set()
    start_worker(own)
    wait_for(lambda: caught_up(settings))
    lost = ["1 messages have no verdict and no dead letter, such as (0, 3)"]
    assert audit(settings).violations == ([] if program == "cheap.py" else lost)


def test_joining_and_sigterm_repeat_no_verdict(settings, client, start_worker):
    """faust#318: partitions come back after two rebalances, and their commits resume."""
    first = start_worker(delay=0.02)
    client.send(posts(3000))
    second = start_worker(delay=0.02)
    wait_for(lambda: second.metric("verdicts_total"))
    assert second.terminate() == 0
    wait_for(lambda: first.output.count("Reading partitions [0, 1, 2, 3]") >= 2)
    before = first.metric("verdicts_total")
    wait_for(lambda: first.metric("verdicts_total") > before)
    assert first.terminate() == 0
    assert len(answered(settings)) == sum(committed(settings).values()) < 3000
    start_worker()
    wait_for(lambda: caught_up(settings))
    assert answered(settings) == Counter(post["id"] for post in posts(3000))


def test_sigterm_waits_for_a_slow_post_behind_finished_ones(settings, start_worker, slow_host):
    worker = start_worker(**OWN_HOST)
    slow = [{"id": name, "images": [slow_host.image]} for name in ("behind", "ahead")]
    produce(settings, [slow[0], *posts(5), slow[1]])
    read(settings, settings.topics.verdicts, 5)
    worker.signal(signal.SIGTERM)
    wait_for(lambda: "Stopping" in worker.output)
    assert not worker.get("/readyz")
    slow_host.release.set()
    assert worker.exit_code(30) == 0
    assert (committed(settings)[0], len(answered(settings))) == (6, 6)


def test_posts_waiting_for_a_slow_host_do_not_hold_up_others(settings, start_worker, slow_host):
    worker = start_worker(**OWN_HOST)
    slow = [{"id": f"slow{n}", "images": [slow_host.image]} for n in range(2 * BACKLOG)]
    produce(settings, [*slow, *posts(5)])
    assert {each["post_id"][0] for each in read_json(settings, settings.topics.verdicts, 5)} == {"p"}
    wait_for(lambda: worker.metric("lag") == worker.metric("in_flight") == len(slow))
    assert worker.metric("oldest_in_flight_seconds") > 0


def test_a_crash_during_a_rebalance_ends_the_process_and_skips_nothing(settings, start_worker, slow_host):
    """robinhood/faust#684 and #604. A model that fails on everything makes no dead letters."""
    first = start_worker(**OWN_HOST)
    produce(settings, [{"id": "slow", "text": "breaks", "images": [slow_host.image]}, *posts(5)])
    read(settings, settings.topics.verdicts, 5)

    async def join():
        async with new_consumer(settings, group_id=settings.group_id) as other:
            other.subscribe([settings.topics.posts])
            await asyncio.to_thread(wait_for, lambda: not first.get("/readyz"))
            slow_host.release.set()
            return await asyncio.to_thread(first.exit_code, 30)

    assert asyncio.run(join()) == 1
    assert "The model stage fails even on a plain post" in first.output.splitlines()[-1]
    assert (committed(settings)[0], read(settings, settings.topics.dead_letters)) == (0, [])


def test_a_refused_delivery_ends_the_worker_without_a_commit(settings, start_worker):
    recreate(settings, settings.topics.flagged, **{"max.message.bytes": "100"})
    worker = start_worker()
    produce(settings, posts(5))
    assert worker.exit_code(30) == 1
    assert settings.topics.flagged in worker.output.splitlines()[-1]
    assert committed(settings)[0] == 0


def test_aborted_posts_get_no_verdict_and_commits_keep_up_over_gaps(settings, start_worker):
    """robinhood/faust#401 and faust#86: many small gaps, and a huge one."""
    topic = settings.topics.posts

    async def write():
        async with AIOKafkaProducer(**kafka_options(settings), transactional_id=topic) as producer:
            for number in range(21):
                await producer.begin_transaction()
                for post in posts(50_000 if number == 0 else 2, "kept" if number % 2 else "aborted"):
                    await producer.send(topic, orjson.dumps(post), partition=0)
                await producer.flush()
                await (producer.commit_transaction() if number % 2 else producer.abort_transaction())

    worker = start_worker()
    before = resident_mb(worker)
    asyncio.run(write())
    wait_for(lambda: committed(settings)[0] == 50_000 + 20 * 2 + 21)  # each transaction ends in a marker
    assert answered(settings) == {"kept0": 10, "kept1": 10}
    assert resident_mb(worker) < before + 30


def test_every_codec_is_read(settings, start_worker):
    """aiokafka#1112: from the producer, and zstd from the topic's own setting."""
    codecs = ("gzip", "snappy", "lz4", "zstd")
    for codec in codecs:
        produce(settings, posts(20, codec), compression_type=codec)
    config = ConfigResource(ConfigResourceType.TOPIC, settings.topics.posts, {"compression.type": "zstd"})
    [answer] = administer(settings, lambda admin: admin.alter_configs([config]))
    assert answer.resources[0][0] == 0
    start_worker()
    produce(settings, posts(20, "topic"))
    wait_for(lambda: caught_up(settings))
    assert len(answered(settings)) == 100


def test_memory_is_flat_under_a_backlog_and_under_a_trickle(settings, client, start_worker):
    """faust#88 and #247. Holding the backlog would take 120 MB."""
    worker = start_worker()
    client.send({"id": f"warm{n}", "text": "x" * 4000} for n in range(3000))
    wait_for(lambda: caught_up(settings))
    warm = resident_mb(worker)
    worker.signal(signal.SIGSTOP)
    client.send({"id": n, "text": "x" * 4000} for n in range(30_000))
    worker.signal(signal.SIGCONT)
    seen = []

    def watched():
        seen.append((resident_mb(worker), worker.metric("in_flight")))
        return worker.metric("verdicts_total") == 33_000

    wait_for(watched)
    assert max(memory for memory, _ in seen) < warm + 50
    assert max(in_flight for _, in_flight in seen) <= BACKLOG

    before, verdicts = resident_mb(worker), client.verdicts(start="latest")
    for post in posts(500):
        client.send([post])
        assert next(verdicts).post_id == post["id"]
    assert resident_mb(worker) < before + 5


def test_offsets_lost_to_retention_are_reported(settings, start_worker):
    """faust#318: the committed offset is out of range."""
    produce(settings, posts(5))
    worker = start_worker()
    wait_for(lambda: caught_up(settings))
    assert worker.terminate() == 0
    produce(settings, posts(10, "later"))
    doomed = {TopicPartition(settings.topics.posts, 0): RecordsToDelete(before_offset=12)}
    administer(settings, lambda admin: admin.delete_records(doomed))
    worker = start_worker()
    wait_for(lambda: caught_up(settings))
    [letter] = read_json(settings, settings.topics.dead_letters)
    assert (letter["reason"], letter["source"]["offset"]) == ("input_expired", 5)
    assert "offsets 5 to 11" in letter["detail"] and letter["detail"] in worker.output
    assert worker.metric("input_gaps_total", cause="expired") == 1
    assert len(answered(settings)) == 8


def test_a_recreated_topic_is_reported_and_read_from_its_beginning(settings, start_worker):
    """The new topic is longer than the old one, so the old offsets would be valid in it."""
    worker = start_worker()
    produce(settings, posts(5, "old"))
    wait_for(lambda: caught_up(settings))
    worker.signal(signal.SIGSTOP)
    recreate(settings, settings.topics.posts)
    produce(settings, posts(20, "new"))
    wait_for(lambda: not committed(settings))
    worker.signal(signal.SIGCONT)
    wait_for(lambda: len(answered(settings)) == 25 and caught_up(settings))
    assert {letter["reason"] for letter in read_json(settings, settings.topics.dead_letters)} == {
        "input_recreated"
    }

    administer(settings, lambda admin: admin.delete_topics([settings.topics.posts]))
    assert worker.exit_code() == 1
    assert f"no topic {settings.topics.posts}" in worker.output.splitlines()[-1]


def test_a_post_that_keeps_killing_the_process_becomes_a_dead_letter(settings, start_worker):
    produce(settings, [*posts(40), {"id": "killer", "text": "kills"}, *posts(40, "after")], spread=2)
    worker = start_worker(wait=False, session_timeout=2, redis="off")
    deaths = 0

    def supervised():
        nonlocal deaths
        if not worker.running:
            deaths += 1
            worker.launch()
        return caught_up(settings)

    wait_for(supervised, 180)
    [letter] = read_json(settings, settings.topics.dead_letters)
    assert (letter["reason"], orjson.loads(letter["excerpt"])["id"], deaths) == ("kills_worker", "killer", 4)
    assert len(answered(settings)) == 80

    assert (
        "1 posts that killed workers were left out" in veristream(settings, "rescore", "--start", "1h").stdout
    )


def test_a_stuck_model_fails_liveness_then_ends_the_worker_and_counts_as_a_death(settings, start_worker):
    worker = start_worker(stall_timeout=6)
    produce(settings, [{"id": "stuck", "text": "hangs"}])
    wait_for(lambda: not worker.get("/healthz"))
    assert worker.running
    assert worker.exit_code(30) == 1
    assert "none has finished for 6 seconds" in worker.output.splitlines()[-1]
    offsets = administer(settings, lambda admin: admin.list_consumer_group_offsets(settings.group_id))
    offset, metadata = offsets[TopicPartition(settings.topics.posts, 0)]
    assert (offset, CommitMetadata.inherit(metadata, offset).deaths) == (0, 1)


def test_a_worker_rides_out_a_broker_restart_and_never_hangs_without_one(
    bare_settings, start_worker, tmp_path
):
    """robinhood/faust#596 and aiokafka#1017."""
    with Kafka(tmp_path / "kafka", properties=QUICK_BROKERS) as kafka:
        settings = bare_settings.replace(kafka=kafka.bootstrap)
        asyncio.run(create_topics(settings, partitions=4))
        worker = start_worker(settings, delay=0.002)
        produce(settings, posts(2000), spread=4)
        wait_for(lambda: worker.metric("verdicts_total"))
        kafka.brokers[0].kill()
        kafka.start()
        wait_for(lambda: worker.metric("verdicts_total") >= 2000 and caught_up(settings))
        assert audit(settings).violations == []

        impatient = start_worker(settings, stall_timeout=5)
        kafka.brokers[0].kill()
        assert worker.terminate() == 0
        assert impatient.exit_code(30) == 1
        assert "Kafka" in impatient.output.splitlines()[-1]


@pytest.mark.parametrize(
    ("error", "suspect"), [(KeyError("a bug"), True), (ServiceError("an outage"), False)]
)
async def test_a_bug_after_the_model_is_blamed_on_the_post_and_an_outage_is_not(
    settings, classifier, error, suspect
):
    def decide(*_):
        raise error

    await asyncio.to_thread(produce, settings, posts(1))
    messages, ledger = await asyncio.to_thread(read, settings, settings.topics.posts), Ledger()
    classifier.policy.verdict = decide
    async with open_parts(settings, load_model(settings, classifier), Metrics()) as parts:
        await parts.delivery.submit(messages, ledger)
        with pytest.raises(type(error)):
            await parts.delivery.publish()
    assert (parts.delivery.post_may_be_at_fault, ledger.committable) == (suspect, 0)
