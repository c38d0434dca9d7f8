"""Sharing connections or bytes so that no one can take them all.

A holder may take more only while `margin` times as much stays free as it then holds (the dynamic threshold of
Choudhury and Hahne), and may always have `floor` if that is free. So greedy holders leave room for others.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(slots=True, eq=False)
class Lease:
    holder: str
    amount: int = 0
    exempt: bool = False


class FairShare:
    """Waiting holders are served in turn.

    with share.lease("author") as lease:
        await share.grow(lease, 1)

    Up to `exemptions` leases may pass the rule at a time, so that half-finished ones cannot deadlock.
    """

    def __init__(self, size: int, *, margin: int = 1, floor: int = 1, exemptions: int = 0) -> None:
        self.size = self.free = size
        self._margin, self._floor, self._exemptions = margin, floor, exemptions
        self._held = Counter[str]()
        self._waiting: dict[str, deque[tuple[Lease, int, asyncio.Future[bool]]]] = {}

    @contextmanager
    def lease(self, holder: str) -> Iterator[Lease]:
        lease = Lease(holder)
        try:
            yield lease
        finally:
            self.free += lease.amount
            self._exemptions += lease.exempt
            self._held[holder] -= lease.amount
            if not self._held[holder]:
                del self._held[holder]
            if lease.amount or lease.exempt:
                self._serve()

    def try_grow(self, lease: Lease, amount: int) -> bool:
        held, left = self._held[lease.holder] + amount, self.free - amount
        if not lease.exempt and left >= (0 if held <= self._floor else self._margin * held):
            self.free -= amount
            self._held[lease.holder] += amount
            lease.amount += amount
            return True
        if not lease.exempt and self._exemptions:
            self._exemptions -= 1
            lease.exempt = True
        return lease.exempt

    async def grow(self, lease: Lease, amount: int) -> bool:
        """Wait until the lease has so much more. Return False if it was turned away meanwhile."""
        if self.try_grow(lease, amount):
            return True
        granted = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(lease.holder, deque()).append((lease, amount, granted))
        return bool(await granted)

    def turn_away(self, holder: str | None = None) -> None:
        """End the waits of one holder, or of all."""
        for one in list(self._waiting) if holder is None else [holder]:
            for _, _, granted in self._waiting.pop(one, ()):
                if not granted.done():
                    granted.set_result(False)

    def _serve(self) -> None:
        while self._serve_next():
            pass

    def _serve_next(self) -> bool:
        """Serve the first holder that may have more, and send it to the back of the line."""
        for holder, queue in self._waiting.items() if self.free or self._exemptions else ():
            lease, amount, granted = queue[0]
            if granted.cancelled() or self.try_grow(lease, amount):
                if not granted.cancelled():
                    granted.set_result(True)
                queue.popleft()
                del self._waiting[holder]
                if queue:
                    self._waiting[holder] = queue
                return True
        return False
