"""Progress on standard error: a bar on a terminal, a line now and then in a log."""

import time
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import track

LOG_SECONDS = 30

_console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def say(message: str) -> None:
    _console.print(message)


def progress[T](items: Iterable[T], what: str, total: int) -> Iterator[T]:
    if _console.is_terminal:
        yield from track(items, what, total, console=_console, transient=True)
        return
    said = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - said > LOG_SECONDS:
            say(f"{what}: {done:,} of {total:,}")
            said = time.monotonic()
        yield item
