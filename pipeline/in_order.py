"""Running the pipeline from plain code, with the posts coming out in the order in which they went in."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AsyncExitStack
from itertools import takewhile

from more_itertools import constrained_batches

from veristream.models.images import Size
from veristream.pipeline.core import Pipeline
from veristream.pipeline.item import Item
from veristream.pipeline.stage import Resources, Stage
from veristream.pipeline.tasks import BackgroundLoop

STEP_POSTS, STEP_BYTES = 32, 4 * 2**20  # handed over at a time


def in_order[T: Item](
    items: Iterable[T],
    resources: Resources,
    sizes: Iterable[Size] = (),
    stages: Sequence[type[Stage]] | None = None,
) -> Iterator[T]:
    """Read `items` on the caller's thread, as far ahead as the backlog allows. Closes the media loader."""
    finished: set[T] = set()
    exits = AsyncExitStack()

    async def start() -> Pipeline[T]:
        await exits.enter_async_context(resources.media)
        return await exits.enter_async_context(Pipeline[T](resources, stages, sizes=sizes))

    async def step(new: Iterable[T], *, wait: bool) -> list[T]:
        """Submit posts, and return the oldest ones if they have finished."""
        for item in (new := list(new)):
            backlog.add(item)
        pipeline.submit(new)
        finished.update(await pipeline.take(wait=wait))
        ready = list(takewhile(finished.__contains__, backlog.items))
        finished.difference_update(ready)
        backlog.remove(ready)
        return ready

    loop = BackgroundLoop()
    try:
        pipeline = loop.wait(start())
        backlog = pipeline.backlog
        for new in constrained_batches(items, STEP_BYTES, STEP_POSTS, backlog.weigh, strict=False):
            yield from loop.wait(step(new, wait=False))
            while not backlog.has_room:
                yield from loop.wait(step((), wait=True))
        while backlog.items:
            yield from loop.wait(step((), wait=True))
    finally:
        loop.close(exits.aclose())
