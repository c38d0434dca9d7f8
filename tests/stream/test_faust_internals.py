"""An override whose original is gone would silently do nothing. Tests on a real broker cover the calls."""

from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition
from aiokafka.errors import NotCoordinatorForGroupError
from aiokafka.protocol.commit import OffsetFetchRequest, OffsetFetchResponse_v3
from faust import App
from faust.transport.drivers import aiokafka as driver

from veristream.errors import ServiceError
from veristream.settings import Settings
from veristream.stream.kafka import faust_app
from veristream.stream.kafka.ledger import Ledger
from veristream.stream.kafka.reader import new_consumer
from veristream.stream.worker.partitions import Partitions


@pytest.mark.parametrize(
    ("ours", "theirs", "added"),
    [
        (faust_app._ConsumerThread, driver.AIOKafkaConsumerThread, {"poll"}),
        (faust_app._Consumer, driver.Consumer, set()),
        (faust_app._Transport, driver.Transport, set()),
        (faust_app._Boot, App.BootStrategy, set()),
    ],
)
def test_everything_that_we_override_is_still_there(ours, theirs, added):
    assert {name for name in vars(ours) if not name.startswith("__") and not hasattr(theirs, name)} == added


async def test_the_app_builds_our_transport():
    app = faust_app.PostsApp(Settings(), member=None)
    assert isinstance(app.transport, faust_app._Transport)
    assert {"_new_transport", "_create_directories", "_fetcher", "consumer_generation_id"} <= {
        *dir(App("stock"))
    }
    assert not app.tables._tables_registered.is_set()


async def test_a_coordinator_that_has_moved_is_not_taken_for_a_group_without_offsets(settings, monkeypatch):
    partition = TopicPartition(settings.topics.posts, 0)
    async with new_consumer(settings, group_id=settings.group_id) as consumer:
        consumer.assign([partition])
        await consumer.commit({partition: 7})
        await consumer.position(partition)  # its own request for the offsets is over
        send, refusals = (
            consumer._client.send,
            [OffsetFetchResponse_v3(0, [], NotCoordinatorForGroupError.errno)],
        )

        async def refuse_once(node, request, **options):
            if refusals and isinstance(request, OffsetFetchRequest):
                return refusals.pop()
            return await send(node, request, **options)

        monkeypatch.setattr(consumer._client, "send", refuse_once)
        assert (await consumer.committed(partition), refusals) == (7, [])


async def test_a_fetch_that_faust_dropped_stops_the_worker():
    partitions = Partitions(Settings(), SimpleNamespace(metrics=None), {})
    ledger = Ledger(0, 10)
    await partitions.feed(faust_app.Fetch(ledger, [], start=10, position=12))
    with pytest.raises(ServiceError, match="0:12 went missing"):
        await partitions.feed(faust_app.Fetch(ledger, [], start=15, position=20))
    assert ledger.committable == 12
