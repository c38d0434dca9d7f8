"""Keeping the data of `up` within a size, without deleting a post that has no answer."""

import asyncio
import logging
import shutil
from contextlib import suppress
from pathlib import Path

from aiokafka.admin import RecordsToDelete

from veristream.errors import ServiceError
from veristream.settings.parts import TopicSettings
from veristream.stream.kafka.connections import kafka_errors
from veristream.stream.kafka.reader import TopicReader
from veristream.stream.kafka.topics import admin

log = logging.getLogger(__name__)

CHECK_SECONDS = 10
FULL_BYTES = 64 * 2**20  # free space under which a server's end is put down to the disk
RESERVE_BYTES = 2**30  # free space under which the oldest records go, whatever the limit
# Kafka frees whole segments, some time after their records are deleted.
PROPERTIES = {
    "log.segment.bytes": 32 * 2**20,
    "log.retention.check.interval.ms": 2000,
    "log.initial.task.delay.ms": 2000,
    "log.segment.delete.delay.ms": 1000,
}


def explain_full_disk(folder: Path) -> None:
    """Raise ServiceError if the disk is full."""
    if (free := shutil.disk_usage(folder).free) < FULL_BYTES:
        raise ServiceError(
            f"The disk of {folder} has no space left ({free >> 20} MiB): free some, or use --data"
        )


async def keep_within(settings: TopicSettings, folder: Path, most_bytes: int) -> None:
    warned = False
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        used, free = await asyncio.to_thread(_size, folder), shutil.disk_usage(folder).free
        if used > most_bytes or (free < RESERVE_BYTES < 4 * used):
            if not warned:
                log.warning(
                    "%s holds %s MiB, with %s free: the oldest answered records go",
                    folder,
                    used >> 20,
                    free >> 20,
                )
            warned = True
            with suppress(ServiceError):  # a broker that is gone is noticed elsewhere
                await delete_oldest(settings)


async def delete_oldest(settings: TopicSettings) -> None:
    """Delete the oldest quarter of each topic, but no label, fact-check or record that is still unread."""
    topics, group = settings.topics, settings.group_id
    readers = {topics.posts: group, topics.authors: f"{group}-authors", topics.feedback: f"{group}-feedback"}
    with kafka_errors("Cannot delete old records"):
        async with admin(settings) as client:
            for topic in (topic for topic in topics if topic and topic not in topics.compacted):
                async with TopicReader(settings, topic, until="end") as reader:
                    cuts = {tp: start + (reader.ends[tp] - start) // 4 for tp, start in reader.starts.items()}
                if topic in readers:
                    done = await client.list_consumer_group_offsets(readers[topic])
                    cuts = {tp: min(cut, done[tp].offset) for tp, cut in cuts.items() if tp in done}
                if doomed := {
                    tp: RecordsToDelete(cut) for tp, cut in cuts.items() if cut > reader.starts[tp]
                }:
                    await client.delete_records(doomed)


def _size(folder: Path) -> int:
    total = 0
    for file in folder.rglob("*.log"):
        with suppress(OSError):  # Kafka deleted it meanwhile
            total += file.stat().st_size
    return total
