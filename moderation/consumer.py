"""Reading `feedback` inside a worker. Whatever goes wrong here, the worker goes on scoring."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

from aiokafka import AIOKafkaConsumer, OffsetAndMetadata, TopicPartition
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.errors import CommitFailedError, IllegalStateError

from veristream.errors import VeristreamError
from veristream.moderation.handler import FeedbackHandler
from veristream.settings.parts import TopicSettings
from veristream.stream.kafka.connections import kafka_errors
from veristream.stream.kafka.producer import Producer
from veristream.stream.kafka.reader import close_consumer, new_consumer
from veristream.stream.worker.parts import WorkerParts

log = logging.getLogger(__name__)

LABELS_AT_ONCE = 32
RETRY_SECONDS = 5
SCORING = "scoring"  # beside the committed offset, while the model has a label's post


class OneMemberAssignor(RangePartitionAssignor):  # type: ignore[misc]
    """Gives every partition to one member, and leaves the others on standby."""

    name = "one-member"

    @classmethod
    def assign(cls, cluster: Any, members: Mapping[str, Any]) -> Any:
        chosen = min(members)
        assignments = super().assign(cluster, {chosen: members[chosen]})
        nothing = type(assignments[chosen])(cls.version, [], b"")
        return dict.fromkeys(members, nothing) | assignments


async def serve_feedback(settings: TopicSettings, parts: WorkerParts) -> None:
    """Handle labels until cancelled. After a failure they wait on their topic, and are tried again."""
    while topic := settings.topics.feedback:
        try:
            await _consume(settings, topic, parts)
        except Exception as error:
            parts.metrics.feedback_failures.inc()
            log.error(
                "Labels wait, and are tried again in %s seconds: %s",
                RETRY_SECONDS,
                error,
                exc_info=not isinstance(error, VeristreamError),
            )
        if (task := asyncio.current_task()) and task.cancelling():  # the failure came while we were stopping
            return
        await asyncio.sleep(RETRY_SECONDS)


async def _consume(settings: TopicSettings, topic: str, parts: WorkerParts) -> None:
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
        # Not the producer of the verdicts, because a refused record can leave one unusable.
        handler = FeedbackHandler(settings, parts, await exits.enter_async_context(Producer(settings)))
        while True:
            if fetched := await consumer.getmany(timeout_ms=1000):
                firsts = {tp: messages[0].offset for tp, messages in fetched.items()}
                await handler.handle(
                    [message for messages in fetched.values() for message in messages],
                    partial(_scoring, consumer, firsts),
                )
                await _commit(consumer, {tp: messages[-1].offset + 1 for tp, messages in fetched.items()})


@asynccontextmanager
async def _scoring(consumer: AIOKafkaConsumer, offsets: dict[TopicPartition, int]) -> AsyncIterator[bool]:
    """Yield whether it is safe to score: not if a worker ended while it scored for these labels."""
    if any(found.metadata == SCORING for found in (await consumer.commits(offsets)).values()):
        yield False
        return
    await _commit(consumer, offsets, SCORING)
    yield True
    await _commit(consumer, offsets)


async def _commit(consumer: AIOKafkaConsumer, offsets: dict[TopicPartition, int], metadata: str = "") -> None:
    with suppress(CommitFailedError, IllegalStateError):  # after a rebalance, the new owner has these labels
        await consumer.commit({tp: OffsetAndMetadata(offset, metadata) for tp, offset in offsets.items()})
