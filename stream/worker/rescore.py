"""Scoring a range of the input topic outside the group: after an incident, or with a shadow model."""

import logging
import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from veristream.codes import INPUT_GAPS, Failure
from veristream.errors import SettingsError
from veristream.events import Source
from veristream.models.classifier import Classifier
from veristream.pipeline.tasks import in_background, run_loop
from veristream.settings import Settings
from veristream.stream.client import AsyncClient
from veristream.stream.kafka.ledger import Ledger
from veristream.stream.kafka.reader import Start, TopicReader
from veristream.stream.kafka.records import run_of
from veristream.stream.kafka.topics import require_topics
from veristream.stream.worker.delivery import Delivery, Job
from veristream.stream.worker.metrics import Metrics
from veristream.stream.worker.parts import load_model, open_parts

log = logging.getLogger(__name__)

PROGRESS_SECONDS = 10
Kind = Literal["degraded", "dead-letters", "killers"]
Position = tuple[int, int]  # partition and offset


@dataclass
class Rescored:
    verdicts: int = 0
    degraded: int = 0
    dead_letters: int = 0
    killers_skipped: int = 0
    expired: int = 0  # wanted, but no longer on the input topic

    def add(self, jobs: list[Job]) -> None:
        for job in jobs:
            self.verdicts += job.verdict is not None
            self.degraded += bool(job.verdict and job.verdict.degraded)
            self.dead_letters += job.error is not None


def rescore(
    settings: Settings, classifier: Classifier | None = None, only: Collection[Kind] = ()
) -> Rescored:
    """Answer the posts from `settings.start` to `settings.until` again, or only those of some kinds.

    The new verdicts name the posts' own positions, so a later edit or a moderator's label still stands.
    """
    if settings.start in (None, "latest"):
        raise SettingsError("Say where to begin with --start: earliest, a time, or a span ago such as 2h")
    if isinstance(settings.start, datetime) and settings.until and settings.until <= settings.start:
        raise SettingsError("--until must be later than --start")
    return run_loop(_rescore(settings, settings.start or "earliest", classifier, only))


async def _rescore(
    settings: Settings, start: Start, classifier: Classifier | None, only: Collection[Kind]
) -> Rescored:
    result, model = Rescored(), load_model(settings, classifier)

    async def feed(delivery: Delivery, reader: TopicReader) -> None:
        ledger, read, told = Ledger(), 0, time.monotonic()
        total = sum(end - reader.starts[partition] for partition, end in reader.ends.items())
        async for messages in reader:
            if time.monotonic() > told + PROGRESS_SECONDS:
                told = time.monotonic()
                log.info("Read %s of about %s messages", read, total)
            read += len(messages)
            chosen = []
            for message in messages:
                kind = troubled.pop((message.partition, message.offset), None)
                if kind == "killers" and kind not in only:
                    result.killers_skipped += 1
                elif (kind in only or not only) and run_of(message) is None:
                    chosen.append(message)
            await delivery.submit(chosen, ledger)
        await delivery.idle()

    try:
        await require_topics(settings, *settings.topics.required)
        troubled = await _troubled(settings, start, only)
        async with (
            TopicReader(
                settings, settings.topics.posts, start=start, until=settings.until or "end"
            ) as reader,
            open_parts(settings, model, Metrics(), whole_list=True) as parts,
            in_background(parts.delivery.publish(result.add)),
        ):
            await feed(parts.delivery, reader)
            firsts = await reader.beginnings()
    finally:
        model.cancel()
    result.expired = sum(kind in only and at < firsts.get(part, 0) for (part, at), kind in troubled.items())
    return result


async def _troubled(settings: Settings, start: Start, only: Collection[Kind]) -> dict[Position, Kind]:
    """Return the posts whose answer is a dead letter or, if asked for, a degraded verdict."""
    troubled: dict[Position, Kind] = {}

    def position(source: Source | None) -> Position | None:
        ours = source and source.topic == settings.topics.posts
        return (source.partition, source.offset) if source and ours else None

    async with AsyncClient(settings) as client:
        async for letter in client.dead_letters(start=start, until="end"):
            if (at := position(letter.source)) and letter.reason not in INPUT_GAPS:
                troubled[at] = "killers" if letter.reason == Failure.KILLS_WORKER else "dead-letters"
        if only:
            async for verdict in client.verdicts(start=start, until="end"):
                if (at := position(verdict.source)) and verdict.decided_by != "moderator":
                    troubled.pop(at, None)
                    if verdict.degraded:
                        troubled[at] = "degraded"
    return troubled
