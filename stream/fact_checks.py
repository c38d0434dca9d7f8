"""Keeping the list on the topic `fact-checks`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from aiokafka import ConsumerRecord
from more_itertools import chunked

from veristream.errors import InputError, SettingsError
from veristream.events import FactCheck, digest
from veristream.settings.parts import TopicSettings
from veristream.sources.fact_checks import read_fact_check
from veristream.sources.json_codec import load_object
from veristream.sources.ratings import Ratings
from veristream.stream.kafka.producer import Producer
from veristream.stream.kafka.reader import TopicReader
from veristream.stream.kafka.records import Record, encode, value_of
from veristream.stream.kafka.topics import require_topics

ORIGIN = "origin"  # a header: the hash of the file's path or the URL that an entry came from
SENT_TOGETHER = 2000


class Stored(NamedTuple):
    check: FactCheck
    partition: int
    origin: bytes | None


@dataclass
class Changes:
    added: int = 0
    corrected: int = 0
    removed: int = 0

    def __str__(self) -> str:
        return f"{self.added:,} added, {self.corrected:,} corrected, {self.removed:,} removed"


def read_record(record: ConsumerRecord, ratings: Ratings) -> FactCheck:
    """Read a record that is no deletion, or raise ValueError. Its key is its id."""
    try:
        fields = load_object(value_of(record))
    except InputError as error:
        raise ValueError(str(error)) from None
    return read_fact_check(fields | {"id": id_of(record) or fields.get("id")}, ratings)


def id_of(record: ConsumerRecord) -> str:
    return bytes(record.key or b"").decode(errors="replace")


async def require_topic(settings: TopicSettings) -> None:
    await require_topics(settings, _topic(settings))


async def stored(settings: TopicSettings) -> dict[str, Stored]:
    """The list as it stands, by id. Records that cannot be read are left out, as workers leave them."""
    found: dict[str, Stored] = {}
    ratings = Ratings()
    async with TopicReader(settings, _topic(settings), until="end") as reader:
        async for records in reader:
            for record in records:
                if record.value is None:
                    found.pop(id_of(record), None)
                    continue
                try:
                    check = read_record(record, ratings)
                except ValueError:
                    continue
                found[check.id] = Stored(check, record.partition, dict(record.headers).get(ORIGIN))
    return found


async def add(
    settings: TopicSettings,
    checks: Mapping[str, FactCheck],
    source: str,
    *,
    prune: bool = False,
    seen: Mapping[str, FactCheck] | None = None,
) -> Changes:
    """Write what is new or changed. `seen` is what the source held last time, which is left as it is now.

    An entry from this source is removed if the source now has other claims under its URL, since that is how
    a corrected claim looks. With `prune`, it is removed whenever the source no longer has it.
    """
    topic, before, origin = _topic(settings), await stored(settings), digest(source).encode()
    changes, records = Changes(), []
    for key, check in checks.items():
        old = before.get(key)
        if (old and old.check == check) or (seen and seen.get(key) == check):
            continue
        changes.corrected += old is not None
        changes.added += old is None
        value = encode(check, exclude_none=True)
        records.append(Record(topic, key.encode(), value, [(ORIGIN, origin)], old.partition if old else None))
    urls = {check.url for check in checks.values()} - {None}
    for key, old in before.items():
        if old.origin == origin and key not in checks and (prune or old.check.url in urls):
            changes.removed += 1
            records.append(_deletion(topic, old))
    async with Producer(settings) as producer:
        for some in chunked(records, SENT_TOGETHER):
            await producer.send(some)
    return changes


async def remove(settings: TopicSettings, ids: Collection[str]) -> None:
    """Remove all of them or, if one is not on the list, none."""
    before = await stored(settings)
    if missing := [key for key in ids if key not in before]:
        raise InputError(
            f"No fact-check has the id {', '.join(missing)}: `veristream fact-checks list` shows them"
        )
    async with Producer(settings) as producer:
        await producer.send(_deletion(_topic(settings), before[key]) for key in ids)


def _deletion(topic: str, old: Stored) -> Record:
    """On the record's own partition, since Kafka compacts each by itself."""
    return Record(topic, old.check.id.encode(), None, partition=old.partition)


def _topic(settings: TopicSettings) -> str:
    if settings.topics.fact_checks is None:
        raise SettingsError("The fact-checks topic is switched off")
    return settings.topics.fact_checks
