"""Sending a file's rows through Kafka and the running workers, and joining their answers.

The posts carry a `run` header, so workers answer on a topic of their own and touch no shared state.
"""

import asyncio
import time
import uuid
from array import array
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from veristream.codes import Degraded, Failure
from veristream.errors import InputError, ServiceError
from veristream.events import DeadLetter, Post, Verdict
from veristream.models.classifier import PictureFormat
from veristream.pipeline.tasks import in_background
from veristream.settings import Settings
from veristream.stream.client import AsyncClient, Feed
from veristream.training.rows import Row

WINDOW = 4096  # posts sent and not yet joined, which bounds our memory and the backlog that we cause
ID_ROOM = 32  # bytes of a message that are kept for the id that we give it
KEYS_ONLY = PictureFormat(1)  # enough for `row_hashes`: the workers decode for the model


@dataclass(slots=True)
class _Sent:
    row: Row
    at: float  # when it was due
    queued_at: float = field(default_factory=time.monotonic)  # when the window had room for it
    answer: asyncio.Future[Verdict | DeadLetter | InputError] = field(default_factory=asyncio.Future)


class Replay:
    """One run. Posts are numbered in place of their ids, which a file may repeat."""

    def __init__(self, settings: Settings, *, rate: float | None = None, timeout: float = 60.0) -> None:
        self._settings, self._rate, self._timeout = settings, rate, timeout
        self._run = uuid.uuid4().hex
        self._waiting: dict[str, _Sent] = {}
        self._in_order = asyncio.Queue[_Sent | None](WINDOW)
        self._latencies = array("d")
        self._sent = 0
        self._began = self._answered_at = 0.0
        self._unanswered: list[str] = []
        self._refused: list[dict[str, str]] = []

    async def run(
        self, rows: Iterable[Row], message: Callable[[Row, int], Post], add: Callable[[Row, Verdict], None]
    ) -> None:
        """Call `add` for each verdict, in the rows' order. `message` fits a row into so many bytes."""
        async with (
            AsyncClient(self._settings) as client,
            client.answers(self._run) as answers,
            in_background(self._receive(answers), self._send(client, rows, message)),
        ):
            await self._join(add)

    def figures(self) -> dict[str, Any]:
        """Latency is from when a post was due until its answer is read, so it includes any backlog."""
        seconds = self._answered_at - self._began
        quantiles = np.percentile(self._latencies, [50, 95, 99, 100]) * 1000
        return {
            "sent": self._sent,
            "answered": len(self._latencies),
            "unanswered": self._unanswered,
            "dead_letters": self._refused,
            "seconds": seconds,
            "posts_per_second": len(self._latencies) / seconds,
            "latency_ms": dict(zip(("p50", "p95", "p99", "max"), quantiles.tolist(), strict=True)),
        }

    async def _send(
        self, client: AsyncClient, rows: Iterable[Row], message: Callable[[Row, int], Post]
    ) -> None:
        limit = await client.message_limit() - ID_ROOM
        prepared = ((row, message(row, limit)) for row in rows)
        numbers = count()

        async def posts() -> AsyncIterator[Post]:
            while entry := await asyncio.to_thread(next, prepared, None):
                row, post = entry
                number = next(numbers)
                sent = self._waiting[str(number)] = _Sent(row, await self._due(number))
                await self._in_order.put(sent)
                sent.queued_at = time.monotonic()
                sent.at = sent.at if self._rate else sent.queued_at
                self._sent += 1
                yield post.model_copy(update={"id": str(number)})

        def too_large(error: InputError) -> None:  # called for the post that was yielded last
            self._sent -= 1
            self._waiting.popitem()[1].answer.set_result(error)

        await client.send(posts(), run=self._run, on_error=too_large)
        await self._in_order.put(None)

    async def _due(self, number: int) -> float:
        if not number:
            self._began = time.monotonic()
        if not self._rate:
            return time.monotonic()
        due = self._began + number / self._rate
        await asyncio.sleep(due - time.monotonic())
        return due

    async def _receive(self, answers: Feed[Verdict | DeadLetter]) -> None:
        async for batch in answers.batches():
            now = time.monotonic()
            for answer in batch:
                if sent := self._waiting.pop(answer.post_id or "", None):  # else a redelivery
                    self._answered_at = now
                    self._latencies.append(now - sent.at)
                    sent.answer.set_result(answer)

    async def _join(self, add: Callable[[Row, Verdict], None]) -> None:
        for number in count():
            if (sent := await self._in_order.get()) is None:
                return
            # Waiting goes on for as long as any answers come: this post may be behind a backlog.
            while not sent.answer.done() and (left := self._patience(sent)) > 0:
                with suppress(TimeoutError):
                    await asyncio.wait_for(asyncio.shield(sent.answer), left)
            if not sent.answer.done():
                if not self._latencies:
                    raise ServiceError(
                        f"no worker answered on {self._settings.topics.replay} in {self._timeout:g} s: start "
                        "one with the same prefix, or raise --timeout if the workers have a backlog"
                    )
                del self._waiting[str(number)]
                self._unanswered.append(sent.row.post.id)
            elif isinstance(answer := sent.answer.result(), Verdict):
                # The row knows why a file was not sent; the worker saw only its name.
                theirs = [code for code in answer.degraded if code != Degraded.IMAGE_PATH_REFUSED]
                degraded = list(dict.fromkeys(sent.row.degraded + theirs))
                add(sent.row, answer.model_copy(update={"post_id": sent.row.post.id, "degraded": degraded}))
            else:
                reason = answer.reason if isinstance(answer, DeadLetter) else Failure.MESSAGE_TOO_LARGE
                self._refused.append({"id": sent.row.post.id, "reason": reason})

    def _patience(self, sent: _Sent) -> float:
        return max(sent.queued_at, self._answered_at) + self._timeout - time.monotonic()
