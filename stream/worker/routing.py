"""Which topics a verdict goes to, when a post may have several versions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cachetools import LRUCache

from veristream.events import Post, Verdict
from veristream.stream.kafka.records import Record, flagged_record, verdict_record
from veristream.stream.worker.queues import HeldPosts
from veristream.versions import Rank

DELETIONS = 10_000  # remembered, since on another partition one can be read before its post


@dataclass(slots=True)
class _Answer:
    verdict: Verdict
    post: Post
    picture_words: str
    published: bool = False  # on the verdicts' topic


class VerdictRouter:
    """An edit or a deletion can pass its slow first version. It then follows that hold, to release it."""

    def __init__(self, topic: str, queues: Sequence[HeldPosts]) -> None:
        self._topic, self._queues = topic, queues
        self._in_progress = Counter[str]()
        self._newest: dict[str, _Answer] = {}  # of posts that are still in progress
        self._deleted = LRUCache[str, _Answer](DELETIONS)

    def begin(self, post_ids: Iterable[str]) -> None:
        self._in_progress.update(post_ids)

    def end(self, post_ids: Iterable[str]) -> None:
        counts = self._in_progress
        for post_id in post_ids:
            if left := counts.pop(post_id) - 1:
                counts[post_id] = left
            elif self._newest:
                self._newest.pop(post_id, None)

    def records(
        self, verdict: Verdict, post: Post, picture_words: str, *, only_to_release: bool = False
    ) -> list[Record]:
        """With `only_to_release`, as for a tombstone, there are none unless the post is or was held."""
        queues = [queue for queue in self._queues if queue.takes(verdict)]
        answers = [own := _Answer(verdict, post, picture_words)]
        newest = self._newest.get(post.id) or (self._deleted.get(post.id) if queues else None)
        if newest and not Rank.of(verdict).replaces(Rank.of(newest.verdict)):
            answers += [newest] if queues else []
        elif newest or post.deleted or self._in_progress[post.id] > 1:
            self._newest[post.id] = own
            if post.deleted:
                self._deleted[post.id] = own
        if only_to_release and not any(post.id in queue.posts for queue in self._queues):
            return []
        records = []
        for answer in answers:
            if not answer.published:
                answer.published = True
                records.append(verdict_record(self._topic, answer.verdict))
            for queue in queues:
                queue.note(answer.verdict)
                records.append(flagged_record(queue.topic, answer.verdict, answer.post, answer.picture_words))
        return records
