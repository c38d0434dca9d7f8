"""Kafka and Redis as they are found in the wild."""

import asyncio
import struct
import time
from contextlib import closing
from datetime import UTC, datetime

import orjson
import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import NewPartitions, NewTopic
from aiokafka.conn import create_conn
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.util import calc_crc32c
from audit import audit
from chaos import QUICK_BROKERS
from harness import administer, caught_up, committed, posts, produce, read, read_json, veristream, wait_for
from proxy import ProxiedKafka, Proxy
from redis import Redis as SyncRedis

from veristream import Client
from veristream.events import Author
from veristream.pipeline.profiles import DatedAuthor, ProfileCache
from veristream.pipeline.tasks import run_loop
from veristream.settings.values import split_address
from veristream.stream.kafka.connections import kafka_options
from veristream.stream.kafka.topics import create_topics, describe, topic_config
from veristream.stream.local import Redis
from veristream.stream.local.disk import delete_oldest

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """It creates topics on demand, compacts at once, and is behind a proxy."""
    properties = QUICK_BROKERS | {"auto.create.topics.enable": "true", "log.cleaner.backoff.ms": 200}
    properties |= {"log.segment.delete.delay.ms": 0}
    folder = tmp_path_factory.mktemp("odd")
    with ProxiedKafka(folder, properties=properties) as server:
        server.folder = folder
        yield server


@pytest.fixture
def direct(odd, bare_settings):
    return bare_settings.replace(kafka=odd.bootstrap)


@pytest.fixture
def proxied(odd, direct):
    yield direct.replace(kafka=odd.proxied)
    odd.proxies[0].rewrite = lambda chunk: chunk


def label(post_id, text, label="fake", **post):
    return {
        "id": "f",
        "at": datetime.now(UTC),
        "post_id": post_id,
        "label": label,
        "post": {"text": text} | post,
    }


def reseal(batch):
    batch[17:21] = struct.pack(">I", calc_crc32c(bytes(batch[21:])))
    return bytes(batch)


def test_an_unreadable_batch_is_a_dead_letter_that_names_its_offsets(odd, direct, proxied, start_worker):
    """The broker refuses such a header's name, but older ones and other makes pass it on."""

    def spoil(chunk):
        if (at := chunk.find(b"odd-name")) < 0:
            return chunk
        start = next(n for n in range(at, 0, -1) if chunk[n + 16] == 2 and whole_batch(chunk, n))
        end = start + 12 + int.from_bytes(chunk[start + 8 : start + 12])
        return (
            chunk[:start]
            + reseal(bytearray(chunk[start:end].replace(b"odd-name", b"odd\xffname")))
            + chunk[end:]
        )

    def whole_batch(chunk, start):
        end = start + 12 + int.from_bytes(chunk[start + 8 : start + 12])
        return start + 61 < end <= len(chunk) and DefaultRecordBatch(chunk[start:end]).validate_crc()

    async def write():
        async with AIOKafkaProducer(**kafka_options(direct)) as producer:
            batch = producer.create_batch()
            for number, post in enumerate(posts(3, "odd")):
                headers = [("odd-name", b"x")] * (number == 1)
                batch.append(key=None, value=orjson.dumps(post), timestamp=None, headers=headers)
            await (await producer.send_batch(batch, direct.topics.posts, partition=0))

    asyncio.run(create_topics(direct, partitions=1))
    produce(direct, posts(2, "before"))
    asyncio.run(write())
    produce(direct, posts(2, "after"))
    odd.proxies[0].rewrite = spoil
    start_worker(proxied)
    wait_for(lambda: committed(direct) == {0: 7})
    [letter] = read_json(direct, direct.topics.dead_letters)
    assert (letter["reason"], letter["source"]["offset"]) == ("unreadable_batch", 3)
    assert "Offsets 3 to 4 of partition 0" in letter["detail"]
    answered = {verdict["post_id"] for verdict in read_json(direct, direct.topics.verdicts)}
    assert answered == {"before0", "before1", "odd0", "after0", "after1"}


def test_an_empty_control_batch_left_by_compaction_is_passed(odd, direct, start_worker):
    """KAFKA-7467. The broker keeps the last batch of a producer even when its marker is gone."""
    topic = direct.topics.posts
    config = {"cleanup.policy": "compact", "segment.ms": "100", "delete.retention.ms": "0"}
    config |= {"min.cleanable.dirty.ratio": "0"}
    administer(direct, lambda admin: admin.create_topics([NewTopic(topic, 1, 1, topic_configs=config)]))
    asyncio.run(create_topics(direct))

    async def abort():
        async with AIOKafkaProducer(**kafka_options(direct), transactional_id=topic) as producer:
            await producer.begin_transaction()
            await producer.partitions_for(topic)
            producer._txn_manager.maybe_add_partition_to_txn(
                TopicPartition(topic, 0)
            )  # a marker, and no data
            await asyncio.sleep(0.5)
            await producer.abort_transaction()

    def has_empty_control_batch():
        produce(direct, posts(1))
        time.sleep(0.3)
        data = next(odd.folder.rglob(f"{topic}-0/{0:020}.log")).read_bytes()
        return len(data) > 61 and data[22] & 0x20 and data[57:61] == bytes(4)

    asyncio.run(abort())
    wait_for(has_empty_control_batch, 30)
    start_worker(direct)
    wait_for(lambda: caught_up(direct))
    assert read(direct, direct.topics.verdicts) and not read(direct, direct.topics.dead_letters)


def test_forgetting_erases_the_text_from_a_quiet_topics_disk(odd, direct, start_worker):
    topic, config = direct.topics.judgements, {"cleanup.policy": "compact", "max.compaction.lag.ms": "2000"}
    administer(direct, lambda admin: admin.create_topics([NewTopic(topic, 1, 1, topic_configs=config)]))
    asyncio.run(create_topics(direct))
    start_worker(direct)
    with Client(direct) as client:
        client.send_feedback([label("p", "a private sentence"), label("q", "a public sentence")])
    read(direct, direct.topics.verdicts, 2)

    def on_disk(words):
        return any(words in file.read_bytes() for file in odd.folder.rglob(f"{topic}-0/*.log"))

    assert on_disk(b"private")
    assert veristream(direct, "forget", "--post", "p").returncode == 0
    wait_for(lambda: not on_disk(b"private"), 30)
    assert on_disk(b"public")


def test_forgetting_an_author_erases_the_profile_from_the_append_only_file(settings, tmp_path):
    async def store():
        async with ProfileCache(settings) as cache:
            await cache.exchange([DatedAuthor(Author(id="u", followers=987654321), 1)])

    def on_disk():
        return any(b"987654321" in file.read_bytes() for file in tmp_path.rglob("appendonly.aof.[0-9]*"))

    with Redis(tmp_path, persist=True) as redis:
        settings = settings.replace(redis=redis.url)
        asyncio.run(store())
        wait_for(on_disk)
        assert veristream(settings, "forget", "--author", "u").returncode == 0
        wait_for(lambda: not on_disk(), 10)


def test_forgetting_lasts_after_the_topic_gained_partitions(settings, client, start_worker, tmp_path):
    worker, texts = start_worker(), [f"Sharks swim on motorway {n}" for n in range(8)]
    client.send_feedback(label(f"p{n}", text, author={"id": "u"}) for n, text in enumerate(texts))
    read(settings, settings.topics.verdicts, 8)
    assert worker.terminate() == 0
    administer(
        settings, lambda admin: admin.create_partitions({settings.topics.judgements: NewPartitions(5)})
    )
    wait_for(lambda: asyncio.run(describe(settings, [settings.topics.judgements])).popitem()[1] == 5)
    assert "Deleted 8" in veristream(settings, "forget", "--author", "u").stderr
    assert {record.partition for record in read(settings, settings.topics.judgements)} == {0}
    start_worker()
    verdicts = client.verdicts(start="latest", idle=90)
    client.send({"id": n, "text": text} for n, text in enumerate(texts))
    assert {next(verdicts).decided_by for _ in texts} == {"model"}


def test_a_deleted_input_is_not_recreated_by_us(direct, start_worker):
    asyncio.run(create_topics(direct, partitions=4))
    worker = start_worker(direct)
    administer(direct, lambda admin: admin.delete_topics([direct.topics.posts]))
    assert worker.exit_code() == 1
    assert f"no topic {direct.topics.posts}" in worker.output.splitlines()[-1]
    assert not asyncio.run(describe(direct, [direct.topics.posts]))


def test_a_broker_without_describe_configs_serves(odd, direct, proxied, start_worker):
    """The proxy renames that API in the broker's list of those it has."""
    asyncio.run(create_topics(direct))
    listed, unknown = (struct.pack(">hhh", key, 1, 4) for key in (32, 999))
    odd.proxies[0].rewrite = lambda chunk: chunk.replace(listed, unknown)
    assert asyncio.run(topic_config(proxied, direct.topics.judgements, "cleanup.policy")) is None
    start_worker(proxied)
    assert veristream(proxied, "send", "-", input='{"id": "p", "text": "fake"}').returncode == 0
    assert read_json(direct, direct.topics.verdicts, 1)[0]["decision"] == "flag"


def test_topics_takes_the_largest_messages_that_the_broker_allows(odd, direct, proxied):
    """The proxy turns our first choice into a size that the broker refuses."""
    odd.proxies[0].rewrite = lambda chunk: chunk.replace(b"16785408", b"-6785408")
    assert veristream(proxied, "topics").returncode == 0
    wait_for(
        lambda: asyncio.run(topic_config(direct, direct.topics.posts, "max.message.bytes")) == str(2**23)
    )


@pytest.mark.parametrize("fault", ["resetting", "black_hole"])
def test_a_worker_rides_out_a_network_fault_with_labels_in_progress(
    odd, direct, proxied, start_worker, fault
):
    asyncio.run(create_topics(direct, partitions=4))
    worker = start_worker(proxied, delay=0.002, session_timeout=3)
    produce(direct, posts(2000), spread=4)
    produce(direct, [label(f"l{n}", "x") for n in range(200)], topic=direct.topics.feedback)
    wait_for(lambda: worker.metric("verdicts_total", decided_by="moderator"))
    with getattr(odd.proxies[0], fault)():
        time.sleep(6)
    wait_for(lambda: caught_up(direct) or not worker.running)
    wait_for(
        lambda: not worker.running or len({one.key for one in read(direct, direct.topics.judgements)}) == 200
    )
    assert worker.running
    assert {f"p{n}" for n in range(2000)} <= {
        one["post_id"] for one in read_json(direct, direct.topics.verdicts)
    }


def test_writing_just_after_a_reset_is_an_error_that_aiokafka_retries(odd):
    """On the worker's event loop, and before the connection's reader has heard of the reset."""

    async def write():
        with closing(await create_conn(*split_address(odd.bootstrap))) as connection:
            connection._writer.transport.abort()
            await asyncio.sleep(0)
            with pytest.raises(KafkaConnectionError):
                connection.send(MetadataRequest([]))
        await asyncio.sleep(0.01)

    run_loop(write())


def test_a_worker_that_starts_while_connections_are_reset_waits(odd, direct, proxied, start_worker):
    asyncio.run(create_topics(direct))
    with odd.proxies[0].resetting():
        worker = start_worker(proxied, wait=False)
        time.sleep(4)
    worker.wait_ready()
    produce(direct, posts(3))
    wait_for(lambda: caught_up(direct))
    assert audit(direct).violations == []


@pytest.mark.parametrize("spoil", [("REPLICAOF", "127.0.0.1", "{port}"), ("CONFIG", "SET", "maxmemory", "1")])
async def test_a_redis_that_takes_no_writes_is_down_until_its_name_leads_elsewhere(
    bare_settings, tmp_path, spoil
):
    author = [DatedAuthor(Author(id="u", followers=1), 1)]
    with Redis(tmp_path / "old") as old, Redis(tmp_path / "new") as new, Proxy(old.port) as name:
        async with ProfileCache(bare_settings.replace(redis=f"redis://127.0.0.1:{name.port}")) as cache:
            await cache.check()
            with SyncRedis(port=old.port) as admin:
                admin.execute_command(*(part.format(port=new.port) for part in spoil))
            assert (await cache.exchange(author))[0][1] == "redis_unavailable"
            for _ in range(25):
                await asyncio.sleep(0.1)
                assert not cache.up
            name.target = new.port
            await asyncio.to_thread(wait_for, lambda: cache.up)
            assert (await cache.exchange(author))[0][1] is None


def test_up_deletes_only_the_oldest_answered_records(settings, client, start_worker):
    def first(topic):
        return read(settings, topic)[0].offset

    worker = start_worker()
    produce(settings, posts(10))
    client.send_feedback(label(f"l{n}", "x") for n in range(8))
    read(settings, settings.topics.verdicts, 18)
    assert worker.terminate() == 0
    produce(settings, posts(90, "unread"))
    before = len(read(settings, settings.topics.verdicts))
    asyncio.run(delete_oldest(settings))
    assert (first(settings.topics.posts), first(settings.topics.judgements)) == (10, 0)
    assert 0 < len(read(settings, settings.topics.verdicts)) < before


def test_an_unexpected_error_is_the_last_line(settings, start_worker):
    worker = start_worker()
    produce(settings, [{"id": "p", "text": "confuses"}])
    assert worker.exit_code(30) == 1
    assert worker.output.splitlines()[-1].startswith("veristream: unexpected error: TypeError(")
