"""An override whose original is gone would silently do nothing. The tests on a real broker cover the calls."""

import pytest
from faust import App
from faust.transport.drivers import aiokafka as driver

from veristream.settings import Settings
from veristream.stream import faust_app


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
    """With aiokafka 0.15, this is the first step that fails."""
    app = faust_app.PostsApp(Settings(), member=None)
    assert isinstance(app.transport, faust_app._Transport)
    for name in ("_new_transport", "_create_directories", "_fetcher", "consumer_generation_id"):
        assert hasattr(App("stock"), name)
    assert not app.tables._tables_registered.is_set()
