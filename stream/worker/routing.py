"""Which of `flagged-posts` and `review-posts` a verdict goes to, when a post may have several versions."""

from collections import Counter
from collections.abc import Iterable, Sequence

from veristream.events import Post, Verdict
from veristream.stream.kafka.records import Record, flagged_record
from veristream.stream.worker.queues import HeldPosts
from veristream.versions import Rank


class QueueRouter:
    """An edit can pass its slow first version. It then follows that version's hold, to release it."""

    def __init__(self, queues: Sequence[HeldPosts]) -> None:
        self._queues = queues
        self._in_progress = Counter[str]()
        self._newest: dict[
            str, tuple[Rank, Verdict, Post]
        ] = {}  # answered, of posts that are still in progress

    def begin(self, post_ids: Iterable[str]) -> None:
        self._in_progress.update(post_ids)

    def end(self, post_ids: Iterable[str]) -> None:
        counts = self._in_progress
        for post_id in post_ids:
            if left := counts.pop(post_id) - 1:
                counts[post_id] = left
            elif self._newest:
                self._newest.pop(post_id, None)

    def records(self, verdict: Verdict, post: Post) -> list[Record]:
        queues = [queue for queue in self._queues if queue.takes(verdict)]
        answers = [(verdict, post)]
        if self._in_progress[post.id] > 1 or post.id in self._newest:
            rank, newest = Rank.of(verdict), self._newest.get(post.id)
            if newest is None or rank.replaces(newest[0]):
                self._newest[post.id] = rank, verdict, post
            else:
                answers.append(newest[1:])
        records = []
        for queue in queues:
            for answer, shown in answers:
                queue.note(answer)
                records.append(flagged_record(queue.topic, answer, shown))
        return records
