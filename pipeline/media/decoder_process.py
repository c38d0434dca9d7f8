"""The program of a decoder process. It answers pickled requests on standard input until that closes.

Native decoders cannot be interrupted, so the kernel enforces the limits: it ends this process when a
request's CPU time is spent, and refuses memory past the request's limit.
"""

import pickle
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from veristream.codes import Degraded
from veristream.errors import ImageError
from veristream.models.images import Encoded, Pixels, Size

WORST_BYTES_A_PIXEL = 20
HEADER_BYTES = 3 * 2**30  # opening a WebP reserves its canvases, but does not touch them


class Limits(NamedTuple):
    work: int  # as `Encoded.work`: an image that needs more is not started
    seconds: float  # of CPU, so that a busy machine changes no verdict
    memory: int


class Reply(NamedTuple):
    pixels: list[Pixels]  # for each size; empty on failure
    seconds: float
    code: Degraded | None = None
    detail: str = ""
    partial: bool = False
    later: Sequence[list[Pixels]] = ()  # likewise, for each further frame


def answer(data: bytes, sizes: tuple[Size, ...], limits: Limits) -> Reply:
    began, area = time.process_time(), 0
    try:
        _limit_memory(HEADER_BYTES)
        image = Encoded(data)
        _limit_memory(limits.memory)
        area = image.area
        if image.least_memory > limits.memory:
            raise MemoryError
        if image.work > limits.work:
            raise ImageError(Degraded.IMAGE_TIME_OVER_LIMIT, "decoding it would take too long")
        pixels, later = image.pixels(sizes), image.later_frames(sizes)
        return Reply(pixels, time.process_time() - began, partial=image.partial, later=later)
    except ImageError as error:
        code, detail = error.code, str(error)
    except MemoryError:
        code, detail = Degraded.IMAGE_MEMORY_OVER_LIMIT, f"it needs over {limits.memory >> 20} MiB"
    if code is Degraded.IMAGE_UNDECODABLE and area * WORST_BYTES_A_PIXEL > limits.memory:
        # Native decoders report refused memory as a damaged file.
        code, detail = (
            Degraded.IMAGE_MEMORY_OVER_LIMIT,
            f"it is damaged or needs over {limits.memory >> 20} MiB",
        )
    return Reply([], time.process_time() - began, code, detail)


def _limit_time(seconds: float) -> None:
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)


def _limit_memory(size: int) -> None:
    if sys.platform != "win32":
        import resource

        with suppress(ValueError):  # the hard limit is lower already
            resource.setrlimit(resource.RLIMIT_DATA, (size, resource.getrlimit(resource.RLIMIT_DATA)[1]))


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # sent to the whole group, while the parent still drains
        signal.signal(number, signal.SIG_IGN)
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    reply: Reply | None = None  # the first says that we have started
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            replies.write(pickle.dumps(reply, pickle.HIGHEST_PROTOCOL))
            replies.flush()
            _limit_time((limits := pickle.load(requests)).seconds)
            data, sizes = pickle.load(requests)
            reply = answer(data, sizes, limits)
            del data
