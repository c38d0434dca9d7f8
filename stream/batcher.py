"""The model's thread. It takes whatever is ready, so a lone post never waits and batches grow under load."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

import numpy as np
from aiokafka import ConsumerRecord

from veristream.errors import BundleError, PostError
from veristream.events import Post, Verdict
from veristream.models.classifier import Classifier
from veristream.models.samples import Picture, Sample
from veristream.stream.ledger import Ledger
from veristream.stream.metrics import Metrics

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class Job:
    """One message on its way. It ends with a verdict, an error or, for a tombstone, neither."""

    message: ConsumerRecord
    ledger: Ledger
    run: bytes | None
    admitted: float
    weight: int  # the bytes that it will hold
    sample: Sample | None = None
    verdict: Verdict | None = None
    error: PostError | None = None
    ready: float = 0
    left: bool = False  # to the partition's next owner


class ModelThread:
    """Runs calls in turn. Unlike an executor's thread, a stuck one does not keep the process alive."""

    def __init__(self) -> None:
        self._calls = SimpleQueue[Callable[[], None] | None]()
        threading.Thread(target=self._work, name="model", daemon=True).start()

    def soon(self, call: Callable[[], None]) -> None:
        self._calls.put(call)

    def run(self, call: Callable[[], T]) -> asyncio.Future[T]:
        future = Future[T]()

        def settle() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except Exception as error:
                    future.set_exception(error)

        self.soon(settle)
        return asyncio.wrap_future(future)

    def stop(self) -> None:
        self._calls.put(None)

    def _work(self) -> None:
        while call := self._calls.get():
            call()


class Batcher:
    """Jobs go in from the event loop and come back to it in batches. The model never waits for the loop."""

    def __init__(self, classifier: Classifier, thread: ModelThread, metrics: Metrics) -> None:
        self._classifier, self._thread, self._metrics = classifier, thread, metrics
        self._loop = asyncio.get_running_loop()
        self._ready = deque[Job]()
        self._lock = threading.Lock()
        self._scored = asyncio.Queue[list[Job] | Exception]()

    def put(self, jobs: Iterable[Job]) -> None:
        now = time.monotonic()
        with self._lock:
            if not self._ready:
                self._thread.soon(self._step)
            for job in jobs:
                job.ready = now
                self._ready.append(job)

    def revoke(self, ledgers: Iterable[Ledger]) -> None:
        """From here on, no later post of these partitions is started."""
        with self._lock:
            for ledger in ledgers:
                ledger.revoked = True

    async def take(self) -> list[Job]:
        """Wait for scored jobs and return all that there are. Raise if the model is broken."""
        jobs: list[Job] = []
        while not jobs or not self._scored.empty():
            batch = await self._scored.get()
            if isinstance(batch, Exception):
                raise batch
            jobs += batch
        return jobs

    async def score(self, sample: Sample) -> Verdict:
        [verdict] = await self._thread.run(partial(self._classifier.classify, [sample]))
        return verdict

    def _step(self) -> None:
        jobs: list[Job] = []
        batch: list[Job] = []
        with self._lock:
            while self._ready and len(batch) < self._classifier.batch_size:
                jobs.append(job := self._ready.popleft())
                ledger, offset = job.ledger, job.message.offset
                job.left |= ledger.leaves(offset)
                if not job.left:
                    ledger.started = max(ledger.started, offset)
                    if job.sample and not job.error:
                        batch.append(job)
            if self._ready:
                self._thread.soon(self._step)
        outcome: list[Job] | Exception = jobs
        try:
            if batch:
                self._metrics.batch_size.observe(len(batch))
                self._metrics.stages["queue"].observe(time.monotonic() - batch[0].ready)
                with self._metrics.stages["model"].time():
                    self._classify(batch)
        except Exception as error:
            outcome = error
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._scored.put_nowait, outcome)

    def _classify(self, batch: list[Job], *, retry: bool = True) -> None:
        """Halve a batch that fails, down to the post at fault."""
        try:
            verdicts = self._classifier.classify([job.sample for job in batch if job.sample])
            for job, verdict in zip(batch, verdicts, strict=True):
                job.verdict = verdict
        except Exception as error:
            if half := len(batch) // 2:
                self._classify(batch[:half])
                self._classify(batch[half:])
            elif retry:
                self._prove_healthy()
                self._classify(batch, retry=False)
            else:
                [job] = batch
                log.exception("The model failed on %s:%s", job.message.partition, job.message.offset)
                job.error = PostError("model_failed", repr(error), job.sample.post.id if job.sample else None)

    def _prove_healthy(self) -> None:
        """A model that fails on anything must stop the worker, not turn every post into a dead letter."""
        side = self._classifier.scorer.image_size
        picture = Picture(f"canary-{time.time_ns()}", np.zeros((side, side, 3), np.uint8))
        try:  # neither part repeats, so no cache can answer in the model's place
            self._classifier.classify([Sample(Post(id="canary", text=picture.key), [picture])])
        except Exception as error:
            raise BundleError(f"The model fails even on a plain post: {error!r}") from error
