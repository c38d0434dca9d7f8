"""What is finished on a partition, and so what may be committed."""

from pydantic import BaseModel, ValidationError


class Note(BaseModel):
    """Kept in Kafka beside a committed offset, where it outlives a crash and needs no Redis.

    It is how a post that kills the process is found: see `Partitions.feed`.
    """

    v: int = 1
    held: bool = False  # a worker that lets go clears this, so whoever finds it set knows of a death
    deaths: int = 0  # in a row
    through: int = -1  # the last offset that may have been in progress
    alone: int = -1  # the offset of a post that was the only one in progress
    deaths_alone: int = 0

    @classmethod
    def inherit(cls, metadata: str, offset: int) -> "Note":
        """Take over from the last holder. Another program's metadata counts as none."""
        try:
            note = cls.model_validate_json(metadata)
        except ValidationError:
            note = cls()
        if note.held:
            note.deaths += 1
            note.deaths_alone += note.alone == offset
        note.held = True
        return note


class Ledger:
    """One partition, from assignment to revocation. Posts finish in any order, and offsets have gaps."""

    def __init__(self, partition: int = 0, offset: int = 0, note: Note | None = None) -> None:
        self.partition = partition
        self.note = note or Note()
        self.position = offset  # everything below was admitted
        self.end = offset  # of the partition, as last heard
        self.started = -1  # the highest offset that the model took
        self.revoked = False
        self._pending: dict[int, None] = {}  # ordered, as a set is not

    def admit(self, offset: int) -> None:
        self._pending[offset] = None
        self.position = offset + 1

    def finish(self, offset: int) -> None:
        self._pending.pop(offset, None)

    @property
    def committable(self) -> int:
        """The first offset that is not finished."""
        return next(iter(self._pending), self.position)

    @property
    def lag(self) -> int:
        return max(0, self.end - self.position) + len(self._pending)

    def leaves(self, offset: int) -> bool:
        """Whether a post is left to the next owner. Finishing just the others leaves no hole to replay."""
        return self.revoked and offset > self.started
