"""What the worker and `rescore` share in running a pipeline."""

import asyncio
import sys
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

from veristream.errors import ServiceError
from veristream.models.classifier import Classifier
from veristream.settings import Settings
from veristream.stream.batcher import ModelThread

T = TypeVar("T")


def run_loop(main: Coroutine[Any, Any, T]) -> T:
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


def load_model(
    settings: Settings, given: Classifier | None, thread: ModelThread
) -> asyncio.Future[Classifier]:
    """Start loading on the thread that will run the model."""
    return thread.run(
        lambda: given or Classifier.load(settings.model, engine=settings.engine, may_flag=settings.may_flag)
    )


async def first_failure(tasks: Iterable[asyncio.Task[None]], work: Coroutine[Any, Any, T]) -> T:
    """Return the result of `work`, unless one of the tasks that it relies on fails first."""
    working = asyncio.create_task(work)
    pending: set[asyncio.Task[Any]] = {working, *tasks}
    try:
        while not working.done():
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                if task.cancelled():  # not by us, and it must not pass for a clean stop
                    raise ServiceError(f"A task was cancelled: {task.get_coro()}")
                task.result()
        return working.result()
    finally:
        working.cancel()
