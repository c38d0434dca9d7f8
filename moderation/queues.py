"""Which posts are on `flagged-posts` and `review-posts`, so that a correction follows on the same topic."""

import time
from collections import OrderedDict
from datetime import datetime

from aiokafka import ConsumerRecord, TopicPartition
from pydantic import ValidationError

from veristream.events import FlaggedPost, Source
from veristream.settings.parts import KafkaSettings
from veristream.stream.kafka.follower import TopicFollower
from veristream.stream.kafka.reader import read_at

REMEMBERED = 100_000  # posts on each of the two topics


class RecentPosts:
    """The latest posts on one of the two topics. Enter `follower.following()` to start."""

    def __init__(self, settings: KafkaSettings, topic: str) -> None:
        self._settings, self._topic = settings, topic
        self.follower = TopicFollower(settings, topic, self._take, last=REMEMBERED)
        self._places = OrderedDict[bytes, tuple[int, int, int]]()  # partition, offset, time
        self._first_seen: dict[TopicPartition, int] = {}
        self._forgotten_until = 0
        self._started = time.time() * 1000

    async def _take(self, records: list[ConsumerRecord]) -> None:
        first = records[0]
        self._first_seen.setdefault(TopicPartition(first.topic, first.partition), first.timestamp)
        for record in records:
            self._places[record.key] = record.partition, record.offset, record.timestamp
            self._places.move_to_end(record.key)
        while len(self._places) > REMEMBERED:
            self._forgotten_until = max(self._forgotten_until, self._places.popitem(last=False)[1][2])

    def holds(self, post_id: str) -> bool:
        return post_id.encode() in self._places

    def reaches_back_to(self, moment: datetime | None) -> bool:
        """Whether a post that came in at this time would be remembered."""
        missed = (
            self._first_seen.get(tp, self._started) for tp, start in self.follower.starts.items() if start
        )
        horizon = max([self._forgotten_until, *missed])
        return not horizon or (moment is not None and moment.timestamp() * 1000 > horizon)

    async def latest(self, post_id: str) -> FlaggedPost | None:
        if place := self._places.get(post_id.encode()):
            record = await read_at(
                self._settings, Source(topic=self._topic, partition=place[0], offset=place[1])
            )
            try:
                return FlaggedPost.model_validate_json(record.value or b"") if record else None
            except ValidationError:
                return None
        return None
