"""The one rule for which of a post's verdicts stands.

standing(verdict for verdict in client.verdicts(until="end") if verdict.post_id == "p1").decision
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

from veristream.events import Verdict


class Rank(NamedTuple):
    """What the rule reads of a verdict. Times are epoch seconds."""

    partition: int
    offset: int
    by_moderator: bool
    scored_at: float
    received_at: float

    @classmethod
    def of(cls, verdict: Verdict) -> Self:
        source, scored_at = verdict.source, verdict.scored_at.timestamp()
        by_moderator = verdict.decided_by == "moderator"
        if source is None:
            return cls(-1, -1, by_moderator, scored_at, 0)
        received_at = verdict.received_at.timestamp() if verdict.received_at else scored_at  # release 0.1.0
        return cls(source.partition, source.offset, by_moderator, scored_at, received_at)

    def replaces(self, other: Rank) -> bool:
        """Offsets order the messages of one partition only, so between partitions the timestamps do."""
        if self.partition == other.partition:
            return self >= other
        return (self.received_at, self.partition) > (other.received_at, other.partition)


def standing[V: Verdict](verdicts: Iterable[V]) -> V:
    """Return the one that stands, of one or more verdicts on a post, whatever their order."""
    ranked = sorted(((Rank.of(verdict), verdict) for verdict in verdicts), key=lambda pair: pair[0])
    (best, winner), *others = {rank.partition: (rank, verdict) for rank, verdict in ranked}.values()
    for rank, verdict in others:
        if rank.replaces(best):
            best, winner = rank, verdict
    return winner
