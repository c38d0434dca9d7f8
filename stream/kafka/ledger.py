"""What is finished on a partition, and so what may be committed."""

from pydantic import BaseModel, ValidationError


class CommitMetadata(BaseModel):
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
    def inherit(cls, stored: str, offset: int) -> CommitMetadata:
        """Take over from the last holder. Another program's metadata counts as none."""
        try:
            metadata = cls.model_validate_json(stored)
        except ValidationError:
            metadata = cls()
        if metadata.held:
            metadata.deaths += 1
            metadata.deaths_alone += metadata.alone == offset
        metadata.held = True
        return metadata


class Ledger:
    """One partition, from assignment to revocation. Posts finish in any order, and offsets have gaps."""

    def __init__(self, partition: int = 0, offset: int = 0, metadata: CommitMetadata | None = None) -> None:
        self.partition = partition
        self.metadata = metadata or CommitMetadata()
        self.position = offset  # everything below was admitted
        self.end = offset  # of the partition, as last heard
        self.answered = -1  # the highest offset whose answer was sent
        self.revoked = False
        self._pending: dict[int, int] = {}  # in order, each with the number of its unanswered posts

    def admit(self, offset: int, posts: int = 1) -> None:
        if posts:
            self._pending[offset] = posts
        self.position = offset + 1

    def finish(self, offset: int) -> None:
        """One of the message's posts is answered."""
        if (left := self._pending.get(offset, 1) - 1) > 0:
            self._pending[offset] = left
        else:
            self._pending.pop(offset, None)

    @property
    def committable(self) -> int:
        """The first offset that is not finished."""
        return next(iter(self._pending), self.position)

    @property
    def lag(self) -> int:
        return max(0, self.end - self.position) + len(self._pending)

    def leaves(self, offset: int) -> bool:
        """Whether a post is left to the next owner, who starts after the last answer and repeats none."""
        return self.revoked and offset > self.answered
