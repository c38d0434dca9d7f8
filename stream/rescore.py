"""Scoring a range of the input topic outside the group: after an incident, or with a shadow model."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from veristream.errors import SettingsError
from veristream.events import Source
from veristream.models.classifier import Classifier
from veristream.settings import Settings
from veristream.stream.batcher import ModelThread
from veristream.stream.client import AsyncClient
from veristream.stream.ledger import Ledger
from veristream.stream.metrics import Metrics
from veristream.stream.pipeline import KILLS_WORKER, Pipeline, open_pipeline
from veristream.stream.reader import Reader, Start
from veristream.stream.records import run_of
from veristream.stream.tasks import first_failure, load_model, run_loop
from veristream.stream.topics import require_topics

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
    thread, metrics, result = ModelThread(), Metrics(), Rescored()
    model = load_model(settings, classifier, thread)

    async def feed(pipeline: Pipeline, reader: Reader) -> None:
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
            await pipeline.submit(chosen, ledger)
        await pipeline.idle()

    try:
        await require_topics(settings)
        troubled = await _troubled(settings, start, only)
        async with (
            Reader(settings, settings.topics.posts, start=start, until=settings.until or "end") as reader,
            open_pipeline(settings, model, thread, metrics) as pipeline,
        ):
            publishing = asyncio.create_task(pipeline.publish())
            try:
                await first_failure([publishing], feed(pipeline, reader))
            finally:
                publishing.cancel()
            firsts = await reader.beginnings()
    finally:
        model.cancel()
        thread.stop()
    result.expired = sum(kind in only and at < firsts.get(part, 0) for (part, at), kind in troubled.items())
    totals = Counter[str]()
    for family in metrics.registry.collect():
        for sample in family.samples:
            totals[sample.name.removeprefix("veristream_")] += int(sample.value)
    result.verdicts, result.degraded = totals["verdicts_total"], totals["degraded_verdicts_total"]
    result.dead_letters = totals["dead_letters_total"]
    return result


async def _troubled(settings: Settings, start: Start, only: Collection[Kind]) -> dict[Position, Kind]:
    """Return the posts whose answer is a dead letter or, if asked for, a degraded verdict."""
    troubled: dict[Position, Kind] = {}

    def position(source: Source | None) -> Position | None:
        ours = source and source.topic == settings.topics.posts
        return (source.partition, source.offset) if source and ours else None

    async with AsyncClient(settings) as client:
        async for letter in client.dead_letters(start=start, until="end"):
            if (at := position(letter.source)) and not letter.reason.startswith("input_"):
                troubled[at] = "killers" if letter.reason == KILLS_WORKER else "dead-letters"
        if only:
            async for verdict in client.verdicts(start=start, until="end"):
                if (at := position(verdict.source)) and verdict.decided_by != "moderator":
                    troubled.pop(at, None)
                    if verdict.degraded:
                        troubled[at] = "degraded"
    return troubled
