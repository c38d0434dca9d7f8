"""Which posts are on `flagged-posts` and `review-posts`, so that a change follows on the same topic."""

import time
from collections import OrderedDict
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from aiokafka import ConsumerRecord, TopicPartition
from pydantic import ValidationError

from veristream.events import FlaggedPost, Source, Verdict
from veristream.pipeline.matching.judgement import Queue
from veristream.settings.parts import KafkaSettings
from veristream.stream.kafka.follower import TopicFollower
from veristream.stream.kafka.reader import read_at
from veristream.versions import Rank

REMEMBERED = 100_000  # records of each of the two topics


class _Standing(NamedTuple):
    """A post's verdict that stands on the topic."""

    rank: Rank
    held: bool  # whether it has the topic's own decision
    partition: int = -1  # where its record is, once we have read it
    offset: int = -1


class HeldPosts:
    """The latest posts on one of the two topics. Enter `follower.following()` to start."""

    def __init__(self, settings: KafkaSettings, topic: str, decision: Queue) -> None:
        self.topic = topic
        self.follower = TopicFollower(settings, topic, self._take, last=REMEMBERED)
        self.posts = OrderedDict[str, _Standing]()
        self._settings, self._decision = settings, decision
        self._first_seen: dict[TopicPartition, float] = {}
        self._forgotten_until = 0.0
        self._started = time.time()

    def takes(self, verdict: Verdict) -> bool:
        """Whether a verdict belongs on this topic: it has its decision, or it releases a post held there."""
        if (last := self.posts.get(verdict.post_id)) is None:
            return verdict.decision == self._decision
        stands = Rank.of(verdict).replaces(last.rank)
        if verdict.decision == self._decision:
            return stands or last.held  # an old version's hold must not come after the release
        return stands and last.held

    def note(self, verdict: Verdict, partition: int = -1, offset: int = -1) -> None:
        """Call it on sending too, since an edit can come before our own record has come back."""
        rank, last = Rank.of(verdict), self.posts.get(verdict.post_id)
        if last is None or rank.replaces(last.rank):
            self.posts[verdict.post_id] = _Standing(
                rank, verdict.decision == self._decision, partition, offset
            )
            self.posts.move_to_end(verdict.post_id)
        if len(self.posts) > REMEMBERED:
            self._forgotten_until = max(
                self._forgotten_until, self.posts.popitem(last=False)[1].rank.scored_at
            )

    def reaches_back_to(self, moment: datetime | None) -> bool:
        """Whether a post that came in at this time would be remembered."""
        missed = (
            self._first_seen.get(tp, self._started) for tp, start in self.follower.starts.items() if start
        )
        horizon = max([self._forgotten_until, *missed])
        return not horizon or (moment is not None and moment.timestamp() > horizon)

    async def latest(self, post_id: str) -> FlaggedPost | None:
        if last := self.posts.get(post_id):
            where = Source(topic=self.topic, partition=last.partition, offset=last.offset)
            if record := await read_at(self._settings, where):
                with suppress(ValidationError):
                    return FlaggedPost.model_validate_json(record.value or b"")
        return None

    async def _take(self, records: list[ConsumerRecord]) -> None:
        first = records[0]
        self._first_seen.setdefault(TopicPartition(first.topic, first.partition), first.timestamp / 1000)
        for record in records:
            with suppress(ValidationError):
                self.note(Verdict.model_validate_json(record.value or b""), record.partition, record.offset)
