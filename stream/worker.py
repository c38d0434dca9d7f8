"""One worker's life: check, load, join, work, drain."""

import asyncio
import logging
import os
import signal
import sys
import threading
from contextlib import suppress

from veristream.errors import ServiceError, SettingsError
from veristream.models.classifier import Classifier
from veristream.settings import Settings
from veristream.stream.batcher import ModelThread
from veristream.stream.health import serve_health
from veristream.stream.metrics import Metrics
from veristream.stream.partitions import Partitions, first_offsets
from veristream.stream.pipeline import Pipeline, open_pipeline
from veristream.stream.tasks import first_failure, load_model, run_loop
from veristream.stream.topics import require_topics

log = logging.getLogger(__name__)

EXIT_DEADLINE = 28  # seconds; Kubernetes kills after 30
UNREADY_AFTER = 10  # seconds without an answer from Kafka
UNHEALTHY_SHARE = 0.75  # of `stall_timeout`, at which the worker ends itself


def run_worker(settings: Settings, classifier: Classifier | None = None) -> None:
    """Score posts until SIGTERM or Ctrl-C, or raise what stopped the worker. Call it on the main thread."""
    if settings.until:
        raise SettingsError("Only a shadow worker and `veristream rescore` end at a time")
    run_loop(Worker(settings, classifier).run())


class Worker:
    def __init__(self, settings: Settings, classifier: Classifier | None) -> None:
        self._settings, self._classifier = settings, classifier
        self._metrics = Metrics()
        self._partitions: Partitions | None = None
        self._stop = asyncio.Event()
        # Ends the process if stopping hangs. Nothing is lost by that, as nothing unconfirmed is committed.
        self._deadline = threading.Timer(EXIT_DEADLINE, _abandon)
        self._deadline.daemon = True
        self._metrics.ready.set_function(self._ready)
        self._metrics.stalled.set_function(self._stalled)

    async def run(self) -> None:
        thread = ModelThread()
        serving = asyncio.create_task(self._serve(thread))

        def on_signal() -> None:
            self._begin_stopping()
            if self._partitions is None:
                serving.cancel()

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, on_signal)
        try:
            with suppress(asyncio.CancelledError):
                await serving
        finally:
            self._deadline.cancel()
            thread.stop()

    async def _serve(self, thread: ModelThread) -> None:
        settings, metrics = self._settings, self._metrics
        model = load_model(settings, self._classifier, thread)
        try:
            async with serve_health(settings, metrics, live=self._live, ready=self._ready) as address:
                found = await require_topics(settings)
                first = await first_offsets(settings, found[settings.topics.posts])
                async with open_pipeline(settings, model, thread, metrics) as pipeline:
                    name = model.result().model
                    metrics.model.info(
                        {"name": name.name, "version": name.version, "shadow": settings.shadow}
                    )
                    log.info("Scoring with %s %s. Health and metrics: %s", name.name, name.version, address)
                    self._partitions = Partitions(settings, pipeline, first)
                    await self._work(pipeline, self._partitions)
        finally:
            model.cancel()

    async def _work(self, pipeline: Pipeline, partitions: Partitions) -> None:
        """Run until told to stop or until any part fails. Only a healthy worker drains."""
        sides = [pipeline.authors.follow(pipeline.outbox)]
        if pipeline.moderation:
            sides.append(pipeline.moderation.run())
        core = [partitions.app.run(), pipeline.publish(), partitions.keep_committing()]
        tasks = [
            asyncio.create_task(work)
            for work in (*sides, *core, partitions.keep_measuring_lag(), self._watch())
        ]
        try:
            await first_failure(tasks, self._stop.wait())
            log.info("Stopping")
            await first_failure(tasks, partitions.stop(drain=True))
        finally:
            self._begin_stopping()
            with suppress(ServiceError):
                await partitions.stop(drain=False)
            for task in tasks:
                task.cancel()
            leaving = asyncio.create_task(partitions.app.stop())
            await asyncio.wait([*tasks, leaving], timeout=3.5)

    async def _watch(self) -> None:
        limit = self._settings.stall_timeout
        while self._stalled() < limit:
            await asyncio.sleep(0.5)
        if self._partitions and self._partitions.silence >= limit:
            raise ServiceError(f"Kafka at {self._settings.kafka} has not answered for {limit:.0f} seconds")
        raise ServiceError(f"Posts are waiting, and none has finished for {limit:.0f} seconds")

    def _begin_stopping(self) -> None:
        if not self._stop.is_set():
            self._stop.set()
            self._deadline.start()

    def _stalled(self) -> float:
        return self._partitions.stalled if self._partitions else 0

    def _live(self) -> bool:
        return self._stalled() < UNHEALTHY_SHARE * self._settings.stall_timeout

    def _ready(self) -> bool:
        return bool(self._partitions and self._partitions.joined and self._partitions.silence < UNREADY_AFTER)


def _abandon() -> None:
    print(f"veristream: the worker did not stop within {EXIT_DEADLINE} seconds", file=sys.stderr, flush=True)
    os._exit(1)
