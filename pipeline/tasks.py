"""Running coroutines: side by side, and from code that has no event loop."""

import asyncio
import sys
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from typing import Any

from veristream.errors import ServiceError

type Work[T] = Coroutine[Any, Any, T]

SETTLE_SECONDS = 4


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """An `asyncio.TaskGroup` that raises its first failure as itself, and not inside an ExceptionGroup."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except BaseExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__


async def together[T](works: Iterable[Work[T]]) -> list[T]:
    """Return all the results in order. The first failure cancels the rest."""
    async with task_group() as group:
        tasks = [group.create_task(work) for work in works]
    return [task.result() for task in tasks]


@asynccontextmanager
async def in_background(
    *works: Work[object], failed: Callable[[Exception], None] = lambda _: None
) -> AsyncIterator[None]:
    """Run `works` for the length of the block. If one fails, the block is interrupted with its error.

    `failed` hears of that at once, before the others have been cancelled.
    """

    async def supervise(work: Work[object]) -> None:
        try:
            await work
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            # A library cancelled what it awaited, which a TaskGroup would take for a clean end.
            raise ServiceError(f"A task was cancelled: {work}") from None
        except Exception as error:
            failed(error)
            raise

    try:
        async with task_group() as group:
            tasks = [group.create_task(supervise(work)) for work in works]
            yield
            for task in tasks:
                task.cancel()
    finally:
        for work in works:
            work.close()  # one that was cancelled before it began


def run_loop[T](main: Work[T]) -> T:
    """As `asyncio.run`, but on uvloop, and without waiting for tasks that wait for a lost broker."""
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        return loop.run_until_complete(main)
    finally:
        asyncio.set_event_loop(None)
        loop.set_exception_handler(lambda *_: None)  # or each task that we leave is logged as destroyed
        loop.close()


class BackgroundLoop:
    """An event loop on a thread of its own, so it also works where the caller has one, as in a notebook."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, name="veristream-loop", daemon=True)
        self._thread.start()

    def wait[T](self, work: Work[T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self.loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def close(self, last: Work[object]) -> None:
        """Do `last`, and end the thread."""
        if self.loop.is_closed() or sys.is_finalizing():  # at exit, the thread is frozen
            last.close()
            return
        try:
            self.wait(last)
            self.wait(self._settle())
        finally:
            self.loop.call_soon_threadsafe(self.loop.stop)
            self._thread.join()
            self.loop.close()

    async def _settle(self) -> None:
        """Let abandoned generators finish closing what they had opened."""
        await self.loop.shutdown_asyncgens()
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=SETTLE_SECONDS)
