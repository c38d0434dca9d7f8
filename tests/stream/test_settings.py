import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from veristream.errors import SettingsError
from veristream.settings import Settings
from veristream.settings.values import split_address


def test_the_prefix_goes_before_every_name_that_is_not_set_alone(monkeypatch):
    monkeypatch.setenv("VERISTREAM_PREFIX", "trust.")
    settings = Settings(posts_topic="firehose", review_topic="off")
    assert (settings.topics.posts, settings.topics.flagged) == ("firehose", "trust.flagged-posts")
    assert (settings.topics.review, settings.group_id) == (None, "trust.veristream")


def test_a_shadow_shares_only_the_input():
    live = Settings(group="ours", verdicts_topic="answers")
    shadow = live.replace(shadow="next")
    assert set(shadow.topics) & set(live.topics) == {"posts"}
    assert shadow.group_id != live.group_id


@pytest.mark.parametrize("spelling", ["text=a.b, id=c", '{"text": "a.b", "id": "c"}'])
def test_a_field_map_comes_from_the_environment(monkeypatch, spelling):
    monkeypatch.setenv("VERISTREAM_FIELDS", spelling)
    assert Settings().fields == {"text": ["a.b"], "id": ["c"]}


def test_times_are_absolute_or_spans():
    assert Settings(start="2027-01-02T09:00").start == datetime(2027, 1, 2, 9, tzinfo=UTC)
    assert abs(datetime.now(UTC) - Settings(until="90m").until - timedelta(minutes=90)) < timedelta(minutes=1)


def test_a_bare_port_is_on_loopback():
    assert (split_address(":80"), split_address("[::1]:80")) == (("127.0.0.1", 80), ("::1", 80))


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"kafka": "broker"}, "kafka"),
        ({"kafka": "user:hunter2@broker:9092"}, "kafka"),
        ({"redis": "localhost:6379"}, "redis"),
        ({"redis": "redis://:hunter2/x@host:6379"}, "redis"),
        ({"redis": "redis://:hunter2"}, "redis"),
        ({"kafka_password": "hunter2"}, "kafka_sasl"),
        ({"kafka_pasword": "hunter2"}, "no such setting"),
        ({"verdicts_topic": "posts"}, "name of its own"),
        ({"dead_letters_topic": "off"}, "cannot be switched off"),
        ({"fields": "txt=a"}, "txt"),
        ({"start": "yesterday"}, "earliest"),
    ],
)
def test_a_bad_value_is_named_but_not_shown(values, named):
    with pytest.raises(SettingsError, match=named) as caught:
        Settings(**values)
    assert "hunter2" not in str(caught.value)


def test_secrets_are_masked():
    settings = Settings(
        redis="redis://:hunter2@host:1",
        redis_password="hunter2",
        kafka_sasl="plain",
        kafka_user="worker",
        kafka_password="hunter2",
        page_token="hunter2",
    )
    assert "hunter2" not in f"{settings!r} {settings.model_dump_json()} {settings.redis_address}"


def test_every_setting_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    assert set(Settings.model_fields) <= set(re.findall(r"`(\w+)`", manual))
