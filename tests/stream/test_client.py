import asyncio
import subprocess
import sys
from datetime import UTC, datetime
from itertools import islice

import pytest
from aiokafka.admin import NewPartitions
from harness import posts, produce, read, read_json, wait_for

import veristream
from veristream import AsyncClient, Client, Post
from veristream.errors import InputError, ServiceError
from veristream.events import Source
from veristream.models.samples import Sample
from veristream.stream.kafka.reader import TopicReader, read_at
from veristream.stream.kafka.records import encode
from veristream.stream.kafka.topics import admin


def write_verdicts(settings, classifier, names):
    verdicts = classifier.classify([Sample(Post(id=name, text="x")) for name in names])
    produce(settings, map(encode, verdicts), topic=settings.topics.verdicts)
    return verdicts


def test_the_exports_are_these():
    events = {"Author", "DeadLetter", "Feedback", "FlaggedPost", "Image", "Post", "Verdict"}
    names = {getattr(veristream, name).__name__ for name in veristream.__all__}
    assert names == events | {"AsyncClient", "Client", "Settings", "VeristreamError", "classify"}


@pytest.mark.parametrize(
    ("code", "heavy"),
    [
        ("from veristream import Client", {"torch", "numpy", "faust"}),
        ("import veristream.cli.main", {"pydantic", "aiokafka", "numpy", "rich"}),
        ("import veristream.stream.worker.service", {"torch", "transformers", "sklearn"}),
    ],
)
def test_imports_stay_light(code, heavy):
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True
    )
    assert not heavy & set(loaded.split())


async def test_the_async_client_sends_and_a_feed_starts_where_it_was_entered(settings, start_worker):
    start_worker()

    async def stream():
        yield Post(id="second", text="fake")

    async with AsyncClient(settings) as client:
        assert await client.send({"id": "first", "text": "fake \ud83d", "created_at": datetime.now(UTC)}) == 1
        first = await anext(aiter(client.flagged()))
        async with client.flagged(start="latest") as feed:
            await client.send(stream())
            second = await anext(aiter(feed))
    assert (first.post_id, first.degraded, second.post_id) == ("first", [], "second")
    assert (await read_at(settings, second.source)).key == b"second"
    for gone in ({"offset": 99}, {"offset": -1}, {"partition": 99}, {"topic": "nowhere"}):
        assert await read_at(settings, Source(**second.source.model_dump() | gone)) is None


def test_edits_of_a_post_stay_in_order_on_one_partition(settings, client):
    client.send({"id": n % 3, "text": f"{n} " + "x" * 2000} for n in range(3000))
    records = [record for record in read(settings, settings.topics.posts) if record.key == b"1"]
    assert len({record.partition for record in records}) == 1
    assert [int(Post.model_validate_json(r.value).text.split()[0]) for r in records] == list(
        range(1, 3000, 3)
    )


def test_a_slow_source_does_not_hold_back_what_it_already_gave(settings, client):
    def source():
        yield {"id": "first", "text": "x"}
        wait_for(lambda: read(settings, settings.topics.posts))

    assert client.send(source()) == 1


def test_a_post_that_is_too_large_is_named_and_those_before_it_are_sent(settings, client):
    large = {"id": "large", "text": "x" * client.message_limit()}
    with pytest.raises(InputError, match="id large has"):
        client.send([*posts(2), large])
    errors = []
    assert client.send([large, *posts(1)], on_error=errors.append) == len(errors) == 1
    assert len(read(settings, settings.topics.posts)) == 3


def test_a_group_resumes_after_what_it_has_handled(settings, classifier):
    write_verdicts(settings, classifier, ["a", "b"])
    produce(settings, [b"another program's record"], topic=settings.topics.verdicts)
    with Client(settings) as client:
        feed = client.verdicts(group=settings.prefix)
        assert [verdict.post_id for verdict in islice(feed, 2)] == ["a", "b"]
        write_verdicts(settings, classifier, ["c"])
        assert next(feed).post_id == "c"  # but nothing after it is asked for, so it may not be handled
    with Client(settings) as client:
        assert next(client.verdicts(group=settings.prefix)).post_id == "c"


def test_a_withdrawn_label_is_sent_as_null(settings, client, classifier):
    [verdict] = write_verdicts(settings, classifier, ["a"])
    client.feedback(verdict, None)
    [sent] = read_json(settings, settings.topics.feedback)
    assert (sent["post_id"], sent["label"]) == ("a", None)


def test_a_missing_topic_is_an_error_and_not_a_wait(bare_settings):
    with Client(bare_settings) as client:
        for call in (lambda: client.send(posts(1)), client.verdicts):
            with pytest.raises(ServiceError, match="has no topic"):
                call()


async def test_a_reader_follows_partitions_that_are_added(settings):
    topic = settings.topics.flagged
    await asyncio.to_thread(produce, settings, [b"old"], topic=topic)
    async with TopicReader(settings, topic, start="latest") as reader:
        async with admin(settings) as client:
            await client.create_partitions({topic: NewPartitions(2)})
        while len(reader._consumer.partitions_for_topic(topic)) < 2:  # sooner than its own refresh
            await reader._consumer._client.force_metadata_update()
        await asyncio.to_thread(produce, settings, [b"a", b"b"], topic=topic, spread=2)
        batches = aiter(reader)
        assert {record.value for _ in range(2) for record in await anext(batches)} == {b"a", b"b"}
