"""The connections to one host. URLs wait for them without limit, unless the host keeps timing out."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from veristream.codes import Degraded
from veristream.errors import ImageError
from veristream.pipeline.media.fair_share import FairShare

FEWEST_AUTHORS = 8  # whose URLs must all time out before the host is blamed in their place


class TurnedAway(ImageError):
    """The URL was not tried."""

    def __init__(self) -> None:
        super().__init__(Degraded.IMAGE_TIMEOUT, "the host keeps timing out")


class Host:
    """A free connection is always used, which is how a host's recovery is noticed.

    Only more timeouts in a row than can be open at once count as failing, since a pause of our own process
    times out everything that is open.
    """

    def __init__(self, connections: int) -> None:
        self.users = 0
        self._share = FairShare(connections)
        self._timeouts = Counter[str]()  # by author, since their last answer
        self._silence = Counter[str]()  # by author, since anybody's last answer

    @asynccontextmanager
    async def connection(self, author: str) -> AsyncIterator[None]:
        with self._share.lease(author) as lease:
            if not self._share.try_grow(lease, 1) and (
                self._is_down() or self._fails(author) or not await self._share.grow(lease, 1)
            ):
                raise TurnedAway
            yield

    def answered(self, author: str) -> None:
        del self._timeouts[author]
        self._silence.clear()

    def timed_out(self, author: str) -> None:
        self._timeouts[author] += 1
        self._silence[author] += 1
        if self._is_down():
            self._timeouts.clear()  # it was not their fault
            self._share.turn_away()
        elif self._fails(author):
            self._share.turn_away(author)

    def _is_down(self) -> bool:
        return len(self._silence) >= FEWEST_AUTHORS and self._silence.total() > self._share.size

    def _fails(self, author: str) -> bool:
        return self._timeouts[author] > (self._share.size + 1) // 2
