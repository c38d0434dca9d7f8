"""What a worker runs."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, Self

from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.errors import CommitFailedError, IllegalStateError

from veristream.events import Verdict
from veristream.models.classifier import Classifier
from veristream.models.samples import Sample
from veristream.settings import Settings
from veristream.stream.connections import kafka_errors
from veristream.stream.fetch import Pictures
from veristream.stream.metrics import Metrics
from veristream.stream.moderation.desk import Desk, Score, Worker
from veristream.stream.moderation.memory import Memory
from veristream.stream.outbox import Outbox
from veristream.stream.reader import close_consumer, new_consumer

LABELS_AT_ONCE = 32


class OneMemberAssignor(RangePartitionAssignor):  # type: ignore[misc]
    """Gives every partition to one member, and leaves the others on standby."""

    name = "one-member"

    @classmethod
    def assign(cls, cluster: Any, members: Mapping[str, Any]) -> Any:
        chosen = min(members)
        assignments = super().assign(cluster, {chosen: members[chosen]})
        nothing = type(assignments[chosen])(cls.version, [], b"")
        return dict.fromkeys(members, nothing) | assignments


class Moderation:
    """Entering reads every judgement, so that a worker's first verdict already knows them.

    async with Moderation(settings, classifier, fetcher, outbox, score) as moderation:
        feedback = asyncio.create_task(moderation.run())
        verdicts = await moderation.apply(samples, classifier.classify(samples))
    """

    def __init__(
        self,
        settings: Settings,
        classifier: Classifier,
        fetcher: Pictures,
        outbox: Outbox,
        score: Score,
        metrics: Metrics | None = None,
    ) -> None:
        self._settings = settings
        self._worker = Worker(classifier.model, fetcher, score, outbox, metrics or Metrics())
        topic = settings.topics.judgements
        self._memory = Memory(settings, topic) if topic else None

    async def __aenter__(self) -> Self:
        if self._memory:
            await self._memory.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._memory:
            await self._memory.__aexit__()

    async def apply(self, samples: Sequence[Sample], verdicts: Sequence[Verdict]) -> list[Verdict]:
        """Return the model's verdicts with track records and known content. Free while nothing is known."""
        return await self._memory.apply(samples, verdicts) if self._memory else list(verdicts)

    async def run(self) -> None:
        """Handle feedback until cancelled. Raises if that, or following the judgements, fails."""
        tasks = [self._memory.tail.task] if self._memory else []
        topic = self._settings.topics.feedback
        own = asyncio.create_task(
            self._feedback(topic, self._memory) if topic and self._memory else asyncio.Event().wait()
        )
        try:
            done, _ = await asyncio.wait([own, *tasks], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            own.cancel()
            await asyncio.gather(own, return_exceptions=True)

    async def _feedback(self, topic: str, memory: Memory) -> None:
        settings = self._settings
        consumer = new_consumer(
            settings,
            group_id=f"{settings.group_id}-feedback",
            partition_assignment_strategy=[OneMemberAssignor],
            max_poll_records=LABELS_AT_ONCE,
        )
        async with AsyncExitStack() as exits:
            exits.push_async_callback(close_consumer, consumer)
            exits.enter_context(kafka_errors(f"Cannot read topic {topic}"))
            await consumer.start()
            consumer.subscribe([topic])
            desk: Desk | None = None  # opened by the first label, so a worker without any pays nothing
            while True:
                if fetched := await consumer.getmany(timeout_ms=1000):
                    if desk is None:
                        desk = await exits.enter_async_context(Desk(settings, self._worker, memory))
                    await desk.handle([message for messages in fetched.values() for message in messages])
                    # After a rebalance the commit fails, and the new owner handles these labels again.
                    with suppress(CommitFailedError, IllegalStateError):
                        await consumer.commit({tp: batch[-1].offset + 1 for tp, batch in fetched.items()})
