"""One worker's life: check, load, join, work, drain."""

import asyncio
import ctypes
import gc
import logging
import os
import platform
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from veristream.errors import BundleError, ServiceError, SettingsError, VeristreamError
from veristream.models.claims.models import ClaimModels
from veristream.models.classifier import Classifier
from veristream.models.cores import usable_cores
from veristream.pipeline.tasks import Work, in_background, run_loop
from veristream.settings import Settings
from veristream.settings.parts import TopicSettings
from veristream.stream.kafka.topics import require_topics
from veristream.stream.worker.author_updates import store_author_updates
from veristream.stream.worker.health import serve_health
from veristream.stream.worker.metrics import Metrics
from veristream.stream.worker.partitions import Partitions, first_offsets
from veristream.stream.worker.parts import WorkerParts, load_model, open_parts
from veristream.terminal import printable

log = logging.getLogger(__name__)

M_ARENA_MAX = -8  # of malloc.h
EXIT_DEADLINE = 28  # seconds; Kubernetes kills after 30
UNREADY_AFTER = 10  # seconds without an answer from Kafka
UNHEALTHY_SHARE = 0.75  # of `stall_timeout`, at which the worker ends itself

LEAVE_TIMEOUT = 3.5  # seconds for leaving the group
GC_ALLOCATIONS = 20_000  # between collections. Python's 700 would scan each post in flight several times

ServeFeedback = Callable[[TopicSettings, WorkerParts], Work[None]]


def run_worker(
    settings: Settings, classifier: Classifier | None = None, feedback: ServeFeedback | None = None
) -> None:
    """Score posts until SIGTERM or Ctrl-C, or raise what stopped the worker. Call it on the main thread."""
    if settings.until:
        raise SettingsError("Only a shadow worker and `veristream rescore` end at a time")
    gc.set_threshold(GC_ALLOCATIONS)
    if platform.libc_ver()[0] == "glibc":  # it would hoard freed memory for each thread, up to 300 MB in all
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, usable_cores())
    run_loop(Worker(settings, classifier, feedback).run())


def _prepare(models: ClaimModels) -> None:
    """Ahead of need, so that the first fact-check or label counts within seconds."""
    try:
        models.prepare()
    except (BundleError, OSError) as error:
        log.warning("A fact-check or a label `fake` will stop this worker, unless this is mended: %s", error)


class Worker:
    def __init__(
        self, settings: Settings, classifier: Classifier | None, feedback: ServeFeedback | None
    ) -> None:
        self._settings, self._classifier, self._feedback = settings, classifier, feedback
        self._metrics = Metrics()
        self._partitions: Partitions | None = None
        self._stop = asyncio.Event()
        self._cause = "it was told to stop"
        # Ends the process if stopping hangs. Nothing is lost by that, as nothing unconfirmed is committed.
        self._deadline = threading.Timer(EXIT_DEADLINE, self._abandon)
        self._deadline.daemon = True
        self._metrics.ready.set_function(self._ready)
        self._metrics.stalled.set_function(self._stalled)

    async def run(self) -> None:
        serving = asyncio.create_task(self._serve())

        def on_signal() -> None:
            self._arm_deadline()
            self._stop.set()
            if self._partitions is None:
                serving.cancel()

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, on_signal)
        try:
            with suppress(asyncio.CancelledError):
                await serving
        finally:
            self._deadline.cancel()

    async def _serve(self) -> None:
        settings, metrics = self._settings, self._metrics
        model = load_model(settings, self._classifier)
        try:
            async with serve_health(settings, metrics, live=self._live, ready=self._ready) as address:
                found = await require_topics(settings, *settings.topics.required)
                first = await first_offsets(settings, found[settings.topics.posts])
                async with open_parts(settings, model, metrics) as parts:
                    name = model.result().model
                    metrics.model.info(
                        {"name": name.name, "version": name.version, "shadow": settings.shadow}
                    )
                    log.info("Scoring with %s %s. Health and metrics: %s", name.name, name.version, address)
                    if settings.topics.compacted:
                        threading.Thread(target=_prepare, args=[parts.matcher.models], daemon=True).start()
                    self._partitions = Partitions(settings, parts.delivery, first)
                    await self._work(parts, self._partitions)
        finally:
            model.cancel()

    async def _work(self, parts: WorkerParts, partitions: Partitions) -> None:
        """Run until told to stop or until any part fails. Only a healthy worker drains."""
        works = [
            self._consume(partitions),
            parts.delivery.publish(),
            partitions.keep_committing(),
            partitions.keep_measuring_lag(),
            self._watch(),
        ]
        if parts.profiles:
            works.append(
                store_author_updates(self._settings, parts.parser, parts.profiles, parts.delivery.producer)
            )
        if parts.judgements:
            works.append(parts.judgements.keep_erasing())
        if self._feedback:
            works.append(self._feedback(self._settings, parts))
        async with in_background(*works, failed=self._failed):
            await self._stop.wait()
            log.info("Stopping")
            await partitions.stop(drain=True)

    async def _consume(self, partitions: Partitions) -> None:
        """However it ends, commit what is finished and leave the group."""
        try:
            await partitions.app.run()
        except Exception as error:
            self._failed(error)
            raise
        finally:
            self._arm_deadline()
            with suppress(ServiceError):
                await partitions.stop(drain=False)
            # Not awaited to its end, which never comes if the brokers are gone.
            await asyncio.wait([asyncio.create_task(partitions.app.stop())], timeout=LEAVE_TIMEOUT)

    async def _watch(self) -> None:
        limit = self._settings.stall_timeout
        while self._stalled() < limit:
            await asyncio.sleep(0.5)
        if self._partitions and self._partitions.silence >= limit:
            raise ServiceError(f"Kafka at {self._settings.kafka} has not answered for {limit:.0f} seconds")
        raise ServiceError(f"Posts are waiting, and none has finished for {limit:.0f} seconds")

    def _failed(self, error: Exception) -> None:
        if self._deadline.ident is None or self._stop.is_set():
            self._cause = str(error) if isinstance(error, VeristreamError) else repr(error)
        self._arm_deadline()

    def _abandon(self) -> None:
        line = f"veristream: stopping took over {EXIT_DEADLINE} seconds. Its cause: {self._cause}"
        print(printable(line), file=sys.stderr, flush=True)
        os._exit(1)

    def _arm_deadline(self) -> None:
        if self._deadline.ident is None:
            self._deadline.start()

    def _stalled(self) -> float:
        return self._partitions.stalled if self._partitions else 0

    def _live(self) -> bool:
        return self._stalled() < UNHEALTHY_SHARE * self._settings.stall_timeout

    def _ready(self) -> bool:
        return bool(self._partitions and self._partitions.joined and self._partitions.silence < UNREADY_AFTER)
