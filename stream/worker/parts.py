"""Building a pipeline that is connected to Kafka and Redis, for the worker and for `rescore`."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from veristream.models.claims.models import ClaimModels
from veristream.models.classifier import Classifier
from veristream.pipeline.claims.matcher import Matcher
from veristream.pipeline.core import Pipeline
from veristream.pipeline.matching.judgement import Queue
from veristream.pipeline.media.loader import MediaLoader
from veristream.pipeline.profiles import ProfileCache
from veristream.pipeline.stage import Resources
from veristream.settings import Settings
from veristream.settings.parts import ModelSettings
from veristream.sources.parser import Parser
from veristream.stream.kafka.producer import Producer
from veristream.stream.worker.delivery import Delivery, Job
from veristream.stream.worker.fact_checks import FactCheckLog
from veristream.stream.worker.judgements import JudgementLog
from veristream.stream.worker.metrics import Metrics
from veristream.stream.worker.queues import HeldPosts

log = logging.getLogger(__name__)

WAITED_FOR = 1000  # claims that a starting worker encodes before its first post
PROGRESS_SECONDS = 10


@dataclass(frozen=True)
class WorkerParts:
    parser: Parser
    pipeline: Pipeline[Job]
    delivery: Delivery
    metrics: Metrics
    profiles: ProfileCache | None
    judgements: JudgementLog | None
    queues: dict[Queue, HeldPosts]
    matcher: Matcher


def load_model(settings: ModelSettings, given: Classifier | None = None) -> asyncio.Future[Classifier]:
    """Start loading on another thread."""
    thread = ThreadPoolExecutor(1, "load")
    loading = thread.submit(
        lambda: given or Classifier.load(settings.model, engine=settings.engine, may_flag=settings.may_flag)
    )
    thread.shutdown(wait=False)
    return asyncio.wrap_future(loading)


@asynccontextmanager
async def open_parts(
    settings: Settings, model: asyncio.Future[Classifier], metrics: Metrics, *, whole_list: bool = False
) -> AsyncIterator[WorkerParts]:
    """Connect while the model loads. With `whole_list`, wait until every claim is encoded."""
    async with AsyncExitStack() as exits:
        enter = exits.enter_async_context
        producer = await enter(Producer(settings))
        profiles = await enter(ProfileCache(settings)) if settings.uses_redis else None
        if profiles:
            await profiles.start()
        metrics.redis_up.set_function(lambda: profiles is None or profiles.up)
        media = await enter(MediaLoader(settings.image_hosts))
        media.decoders.warm()
        matcher = exits.enter_context(Matcher(ClaimModels(engine=settings.engine)))
        topic = settings.topics.judgements
        judgements = await enter(JudgementLog(settings, topic, matcher.fakes).following()) if topic else None
        if topic := settings.topics.fact_checks:
            await enter(FactCheckLog(settings, topic, matcher.checks).following())
        metrics.fact_checks.set_function(lambda: len(matcher.checks))
        metrics.claims_waiting.set_function(lambda: matcher.checks.waiting + matcher.fakes.waiting)
        topics: dict[Queue, str | None] = {"flag": settings.topics.flagged, "review": settings.topics.review}
        queues = {
            decision: HeldPosts(settings, topic, decision) for decision, topic in topics.items() if topic
        }
        for queue in queues.values():
            await enter(queue.follower.following())
            await queue.follower.catch_up()
        known = judgements.known if judgements else None
        resources = Resources(media, await model, profiles, known, matcher, settings)
        await _indexed(matcher, whole=whole_list)
        pipeline = await enter(Pipeline[Job](resources, observe=metrics.observe))
        await pipeline.warm()
        parser = Parser.of(settings)
        delivery = Delivery(settings, pipeline, parser, producer, list(queues.values()), metrics)
        yield WorkerParts(parser, pipeline, delivery, metrics, profiles, judgements, queues, matcher)


async def _indexed(matcher: Matcher, *, whole: bool) -> None:
    """Live posts do not wait the minutes that a long, new list takes to encode."""
    for index in (matcher.checks, matcher.fakes):
        settle = index.finish if whole else partial(index.settle, letters=sys.maxsize, meaning=WAITED_FOR)
        while not await asyncio.to_thread(settle, seconds=PROGRESS_SECONDS):
            log.info("Indexing claims: %s are left", index.waiting)
        if index.waiting:
            log.info("Until %s more claims are encoded, they are found by their letters alone", index.waiting)
