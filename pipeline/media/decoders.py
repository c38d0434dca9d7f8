"""Decoding in child processes, where it can be cut off.

There are three queues, for quick, large and huge images. An image that passes one queue's limits moves to
the next, so a costly image waits only among its like.
"""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from cachetools import LRUCache

from veristream import limits
from veristream.codes import Degraded
from veristream.errors import ImageError, ServiceError
from veristream.models.cores import usable_cores
from veristream.models.images import Size, content_key
from veristream.models.samples import Picture
from veristream.pipeline.media import decoder_process
from veristream.pipeline.media.decoder_process import Limits, Reply

Sizes = tuple[Size, ...]
Decoded = dict[Size, Picture]

QUICK = Limits(work=4_000_000, seconds=0.5, memory=256 * 2**20)
LARGE = Limits(work=13_000_000, seconds=3.0, memory=384 * 2**20)
HUGE = Limits(work=400_000_000, seconds=limits.DECODE_SECONDS, memory=limits.DECODE_BYTES)  # one at a time
QUICK_BYTES = 2**20  # a longer file starts among the large ones
PIPE_BYTES = 2**18  # most files then pass in one write
CACHE_BYTES = 32 * 2**20
_TRY_NEXT_QUEUE = (Degraded.IMAGE_TIME_OVER_LIMIT, Degraded.IMAGE_MEMORY_OVER_LIMIT)


def pixel_bytes(decoded: Decoded) -> int:
    """Sizes may share their pixels."""
    held = {id(pixels): pixels.nbytes for one in decoded.values() for pixels in (one.pixels, *one.later)}
    return max(sum(held.values()), 8192)


class DecodeBudget:
    """What is left of one post's CPU time. Its images take turns, so it has one place in a queue."""

    def __init__(self) -> None:
        self.spent = 0.0
        self.turn = asyncio.Lock()


class _Child:
    def __init__(self) -> None:
        program = f"from {decoder_process.__name__} import main; main()"
        # Thread stacks and allocator arenas count against its memory limit.
        env = os.environ | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", program],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pipesize=PIPE_BYTES,
                env=env,
            )
        except OSError as error:
            raise ServiceError(f"Cannot start a process to decode images: {error.strerror}") from None
        self._started = False

    def ask(self, data: bytes, sizes: Sizes, allowed: Limits) -> Reply:
        requests, replies = self.process.stdin, self.process.stdout
        assert requests and replies
        try:
            if not self._started:
                pickle.load(replies)
                self._started = True
            pickle.dump(allowed, requests)
            pickle.dump((data, sizes), requests, pickle.HIGHEST_PROTOCOL)
            requests.flush()
            reply: Reply = pickle.load(replies)
            return reply
        except EOFError, OSError, pickle.UnpicklingError:
            self.close()
        if not self._started:
            raise ServiceError(f"A process to decode images ended at its start ({self.process.returncode})")
        if sys.platform != "win32" and self.process.returncode == -signal.SIGPROF:
            return Reply([], allowed.seconds, Degraded.IMAGE_TIME_OVER_LIMIT, "decoding it took too long")
        # Native code aborts when it is refused memory. The next process is not free either.
        return Reply([], QUICK.seconds, Degraded.IMAGE_MEMORY_OVER_LIMIT, "it ended its decoder")

    def close(self) -> None:
        with suppress(OSError), self.process:
            self.process.kill()


class Decoders:
    """Processes start when they are first needed, and serve all three queues."""

    def __init__(self, cores: int | None = None) -> None:
        self._cores = cores or usable_cores()
        widths = {QUICK: self._cores, LARGE: self._cores, HUGE: 1}
        self._queues = {tier: ThreadPoolExecutor(width, "decode") for tier, width in widths.items()}
        self._lock = threading.Lock()
        self._idle: list[_Child] = []
        self._busy: set[_Child] = set()
        self._closed = False
        self._cache = LRUCache[tuple[str, Sizes], Decoded](CACHE_BYTES, pixel_bytes)

    def warm(self) -> None:
        """Start processes now, so that the first pictures do not wait for them."""
        self._idle += [_Child() for _ in range(self._cores)]

    def close(self) -> None:
        """Returns at once, whatever is being decoded."""
        with self._lock:
            self._closed = True
            for child in self._busy:
                child.process.kill()  # its thread closes it
        for queue in self._queues.values():
            queue.shutdown(cancel_futures=True)
        while self._idle:
            self._idle.pop().close()

    async def decode(
        self, read: Callable[[], bytes], length: int, sizes: Sizes, budget: DecodeBudget
    ) -> Decoded:
        """Return the pictures or raise ImageError. `read` gives about `length` bytes, and may block."""
        async with budget.turn:
            reply = Reply([], 0, Degraded.IMAGE_TIME_OVER_LIMIT, "the post's images took too long")
            for tier, queue in self._queues.items():
                if tier is QUICK and (length > QUICK_BYTES or budget.spent > QUICK.seconds):
                    continue
                if (left := limits.DECODE_SECONDS - budget.spent) <= 0:
                    break
                allowed = tier._replace(seconds=min(tier.seconds, left))
                reply, decoded = await asyncio.wrap_future(queue.submit(self._try, read, sizes, allowed))
                budget.spent += reply.seconds
                if decoded:
                    return decoded
                if reply.code not in _TRY_NEXT_QUEUE:
                    break
        assert reply.code
        raise ImageError(reply.code, reply.detail)

    def _try(self, read: Callable[[], bytes], sizes: Sizes, allowed: Limits) -> tuple[Reply, Decoded]:
        data = read()
        key = content_key(data)
        with self._lock:
            if cached := self._cache.get((key, sizes)):
                return Reply([], 0), cached
            child = self._take_child()
        try:
            reply = child.ask(data, sizes, allowed)
        finally:
            with self._lock:
                self._busy.remove(child)
                self._idle.append(child)
        decoded = {
            size: Picture(key, pixels, reply.partial, tuple(later))
            for size, pixels, *later in zip(sizes, reply.pixels, *reply.later, strict=False)
        }
        if decoded:
            with self._lock, suppress(ValueError):  # larger than the whole cache
                self._cache[key, sizes] = decoded
        return reply, decoded

    def _take_child(self) -> _Child:
        if self._closed:
            raise ServiceError("The image decoders have stopped")
        while self._idle and self._idle[-1].process.poll() is not None:
            self._idle.pop().close()
        self._busy.add(child := self._idle.pop() if self._idle else _Child())
        return child
