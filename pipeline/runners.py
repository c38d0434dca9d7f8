"""How each kind of stage is run, so that one post neither fails nor holds up the others."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from veristream.errors import PostError, StageError, VeristreamError
from veristream.events import Post
from veristream.models.samples import Picture
from veristream.pipeline.item import Access, Item
from veristream.pipeline.stage import ComputingStage, Stage, WaitingStage

log = logging.getLogger(__name__)

LIGHT, MEDIUM = 6, 48  # the highest `Item.cost` in the first two of a computing stage's three queues
LINGER_SECONDS = 0.05  # for a batch to fill, and only if enough posts are coming


class Timing(NamedTuple):
    """Of one batch in one stage."""

    stage: str
    posts: int
    waited: float  # seconds in the queue, for its oldest post
    seconds: float


class Outlets(NamedTuple):
    forward: Callable[[list[Item]], None]  # takes the posts that the stage is done with
    fail: Callable[[BaseException], None]  # takes an error that is no one post's fault
    observe: Callable[[Timing], None]
    coming: Callable[[], int]  # how many posts earlier stages will hand on soon


class WaitingRunner:
    """Runs each batch as a task."""

    def __init__(self, stage: WaitingStage, outlets: Outlets) -> None:
        self.stage, self._outlets = stage, outlets
        self._tasks: dict[asyncio.Task[None], list[Item]] = {}

    def put(self, items: list[Item]) -> None:
        for batch in ([item] for item in items) if self.stage.each_alone else [items]:
            task = asyncio.create_task(self.run(batch))
            self._tasks[task] = batch
            task.add_done_callback(self._ended)

    async def run(self, batch: list[Item]) -> None:
        began = time.monotonic()
        try:
            await self.stage.run(batch)
        except VeristreamError:
            raise
        except Exception as error:
            if len(batch) > 1:
                await asyncio.gather(*(self.run([item]) for item in batch))
            else:
                _blame(self.stage, batch[0], error)
        self._outlets.observe(Timing(self.stage.name, len(batch), 0, time.monotonic() - began))

    @property
    def busy(self) -> int:
        return len(self._tasks)

    def drop_cancelled(self) -> None:
        for task, batch in self._tasks.items():
            if all(item.cancelled for item in batch):
                task.cancel()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _ended(self, task: asyncio.Task[None]) -> None:
        batch = self._tasks.pop(task)
        if task.cancelled():
            for item in batch:
                item.cancelled = True
        elif error := task.exception():
            return self._outlets.fail(error)
        self._outlets.forward(batch)


class ComputingRunner:
    """Its thread takes whatever is ready, so a lone post never waits and batches grow under load.

    Light, medium and heavy posts have a queue each, and the queues take turns. A batch is limited by its
    cost as well as its length, so a light post waits for at most one batch of each other queue.
    """

    def __init__(self, stage: ComputingStage, outlets: Outlets) -> None:
        self.stage, self._outlets = stage, outlets
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, stage.name)
        self._lock = threading.Lock()
        self._queues = [deque[tuple[Item, int, float]]() for _ in range(3)]  # with its cost and arrival
        self._turn = 0

    def put(self, items: list[Item]) -> None:
        now = time.monotonic()
        with self._lock:
            if not any(self._queues):
                self._thread.submit(self._step)
            for item in items:
                cost = item.cost
                self._queues[(cost > LIGHT) + (cost > MEDIUM)].append((item, cost, now))

    async def run(self, batch: list[Item]) -> None:
        """Run a batch next, ahead of the queues."""
        await self._loop.run_in_executor(self._thread, self._isolate, batch)

    def drop_cancelled(self) -> None:
        """They are passed over when their turn comes."""

    async def close(self) -> None:
        with self._lock:
            for queue in self._queues:
                queue.clear()
            self._thread.shutdown(wait=False, cancel_futures=True)

    def _step(self) -> None:
        most = self.stage.batch_size
        if sum(map(len, self._queues)) < most <= self._outlets.coming():
            time.sleep(LINGER_SECONDS)  # or a fast stage spends the cores on many small batches
        taken, since = self._take()
        began = time.monotonic()
        with suppress(RuntimeError):  # the loop has closed
            try:
                if batch := [item for item in taken if not item.cancelled]:
                    self._isolate(batch)
                    self._outlets.observe(
                        Timing(self.stage.name, len(batch), began - since, time.monotonic() - began)
                    )
            except Exception as error:
                self._loop.call_soon_threadsafe(self._outlets.fail, error)
            else:
                self._loop.call_soon_threadsafe(self._outlets.forward, taken)

    def _take(self) -> tuple[list[Item], float]:
        """Return the next queue's batch, and when its oldest post arrived."""
        taken: list[Item] = []
        with self._lock:
            for _ in self._queues:
                self._turn = (self._turn + 1) % len(self._queues)
                if queue := self._queues[self._turn]:
                    break
            else:
                return taken, 0
            since, most, room = queue[0][2], self.stage.batch_size, 2 * self.stage.batch_size
            while queue and len(taken) < most and room > 0:
                item, cost, _ = queue.popleft()
                taken.append(item)
                room -= cost
            if any(self._queues):
                self._thread.submit(self._step)
        return taken, since

    def _isolate(self, batch: list[Item], *, retry: bool = True) -> None:
        """Halve a batch that fails, down to the post at fault."""
        try:
            self.stage.run(batch)
        except Exception as error:
            if half := len(batch) // 2:
                self._isolate(batch[:half])
                self._isolate(batch[half:])
            elif retry:
                self._prove_healthy()
                self._isolate(batch, retry=False)
            else:
                _blame(self.stage, batch[0], error)

    def _prove_healthy(self) -> None:
        """A stage that fails on anything must stop the pipeline, not turn every post into a dead letter."""
        name = f"canary-{time.time_ns()}"  # it never repeats, so no cache can answer in the stage's place
        item = Item(Post(id="canary", text=name), access=Access.READ)
        if sizes := self.stage.picture_sizes:
            black = {one: one.held(np.zeros((one.side, one.side, 3), np.uint8)) for one in sizes}
            item.decoded = [{one: Picture(name, pixels) for one, pixels in black.items()}]
        try:
            self.stage.run([item])
        except Exception as error:
            raise StageError(f"The {self.stage.name} stage fails even on a plain post: {error!r}") from error


def runner(stage: Stage, outlets: Outlets) -> WaitingRunner | ComputingRunner:
    if isinstance(stage, WaitingStage):
        return WaitingRunner(stage, outlets)
    assert isinstance(stage, ComputingStage)
    return ComputingRunner(stage, outlets)


def _blame(stage: Stage, item: Item, error: Exception) -> None:
    log.error("The %s stage failed on the post at %s", stage.name, item.source or "a file", exc_info=error)
    item.error = PostError(stage.failure, repr(error), item.post.id)
