"""The pipeline: it moves posts from stage to stage, and has the policy decide at the end."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Self, cast

from veristream.events import Verdict
from veristream.models.images import Size
from veristream.pipeline.backlog import Backlog
from veristream.pipeline.item import Item
from veristream.pipeline.runners import Outlets, Timing, WaitingRunner, runner
from veristream.pipeline.stage import Resources, Stage
from veristream.pipeline.stages import PREPARING, STAGES


class Pipeline[T: Item]:
    """The stages overlap, and posts finish in any order. Use it on the event loop.

    async with Pipeline(Resources(media, classifier)) as pipeline:
        pipeline.backlog.add(item)
        pipeline.submit([item])
        pipeline.backlog.remove(await pipeline.take())

    Without a classifier it only prepares, and no verdict is made. `sizes` are wanted besides the stages' own.
    """

    def __init__(
        self,
        resources: Resources,
        stages: Sequence[type[Stage]] | None = None,
        *,
        sizes: Iterable[Size] = (),
        observe: Callable[[Timing], None] = lambda _: None,
    ) -> None:
        classifier = resources.classifier
        self._policy = classifier.policy if classifier else None
        self._runners = [
            runner(
                stage(resources),
                Outlets(partial(self._advance, number + 1), self._fail, observe, self._decoding),
            )
            for number, stage in enumerate(stages or (STAGES if classifier else PREPARING))
        ]
        self._other_sizes = tuple(sizes)
        self.backlog = Backlog[T](lambda: self.sizes, classifier.batch_size if classifier else 0)
        self._finished: list[Item] = []
        self._failure: BaseException | None = None
        self._changed = asyncio.Event()
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closed = True
        for each in self._runners:
            await each.close()

    @property
    def sizes(self) -> tuple[Size, ...]:
        """At which pictures are wanted now."""
        wanted = (size for each in self._runners for size in each.stage.picture_sizes)
        return tuple(dict.fromkeys((*wanted, *self._other_sizes)))

    async def warm(self) -> None:
        for each in self._runners:
            await asyncio.to_thread(each.stage.warm)

    def submit(self, items: Sequence[T]) -> None:
        """Start posts on their way. A deleted one, or one that already has an error, comes straight out."""
        sizes = self.sizes
        for item in items:
            item.sizes = sizes
        self._advance(0, [item for item in items if not item.post.deleted])
        self._advance(len(self._runners), [item for item in items if item.post.deleted])

    async def take(self, *, wait: bool = True) -> list[T]:
        """Return all the posts that have finished, or raise what broke the pipeline."""
        while wait and not (self._finished or self._failure):
            self._changed.clear()
            await self._changed.wait()
        if self._failure:
            raise self._failure
        finished, self._finished = self._finished, []
        return cast(list[T], finished)

    def cancel(self, items: Iterable[T]) -> None:
        """Spend no more work on these. They still come out of `take`."""
        for item in items:
            item.cancelled = True
        for each in self._runners:
            each.drop_cancelled()

    async def process(self, item: Item, stages: Collection[type[Stage]]) -> None:
        """Take one post through some of the stages now, ahead of the queues."""
        for each in self._runners:
            if type(each.stage) in stages and item.error is None and each.stage.wants(item):
                await each.run([item])

    def verdict(self, item: Item) -> Verdict:
        assert self._policy
        return self._policy.verdict(item, item.score, item.findings, item.signals)

    def _advance(self, first: int, items: list[Item]) -> None:
        """Hand each post to the next stage that wants it, from number `first` on."""
        if self._closed:
            return
        try:
            if first == len(PREPARING):
                self.backlog.downloaded(items)
            going: list[Item] = []
            for item in items:
                (self._finished if item.error or item.cancelled else going).append(item)
            for each in self._runners[first:]:
                if wanted := list(filter(each.stage.wants, going)):
                    each.put(wanted)
                    taken = set(wanted) if len(wanted) < len(going) else None
                    going = [item for item in going if item not in taken] if taken else []
            for item in going if self._policy else ():
                item.verdict = self.verdict(item)
            self._finished += going
        except Exception as error:  # or it would be lost in a callback, and the posts with it
            self._fail(error)
        if self._finished:
            self._changed.set()

    def _decoding(self) -> int:
        """The posts whose images need only our own processors."""
        return (
            sum(each.busy for each in self._runners if isinstance(each, WaitingRunner))
            - self.backlog.downloading
        )

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._changed.set()
