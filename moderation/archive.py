"""Exporting and deleting what moderators decided."""

import hashlib
from base64 import b64decode
from collections import Counter
from collections.abc import AsyncIterator, Collection
from datetime import datetime
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryFile
from typing import Literal

import orjson
from aiokafka import ConsumerRecord
from more_itertools import sliced

from veristream.errors import SettingsError
from veristream.events import Label, Post
from veristream.models.claims.letters import Grams, grams
from veristream.models.claims.models import ClaimModels
from veristream.models.images import decode
from veristream.models.passages import sentences
from veristream.models.samples import Picture, Sample
from veristream.pipeline.claims.nearest import ByLetters
from veristream.pipeline.matching.judgement import KEPT_SIDE, Judgement
from veristream.pipeline.matching.known import KnownPosts
from veristream.pipeline.profiles import ProfileCache
from veristream.settings import Settings
from veristream.settings.parts import TopicSettings
from veristream.stream.kafka.producer import Producer
from veristream.stream.kafka.reader import TopicReader
from veristream.stream.kafka.records import Record

Place = tuple[bytes, int]  # a key on a partition
FORGET = b"\xffforget "
REWORDED, FEWEST_RUNS = 0.6, 12  # the cosine of two texts' rare letters, if they have enough to tell


async def _records(settings: TopicSettings) -> AsyncIterator[tuple[ConsumerRecord, Judgement | None]]:
    """Every record up to now, with None for a deletion."""
    if settings.topics.judgements is None:
        raise SettingsError("The judgements topic is switched off")
    async with TopicReader(settings, settings.topics.judgements, until="end") as reader:
        async for records in reader:
            for record in records:
                judgement = None if record.value is None else Judgement.read(record.value)
                if judgement or record.value is None:
                    yield record, judgement


async def judgements(settings: TopicSettings) -> AsyncIterator[Judgement]:
    """Each version's judgement. The topic is read twice, so that only one post is in memory at a time."""
    last: dict[Place, tuple[tuple[datetime, int], int, bytes]] = {}
    async for record, judgement in _records(settings):
        place = record.key, record.partition
        if judgement is None:
            last.pop(place, None)
        elif place not in last or judgement.rank >= last[place][0]:
            last[place] = judgement.rank, record.offset, record.key
    best = {
        key: (partition, offset)
        for (_, partition), (_, offset, key) in sorted(last.items(), key=itemgetter(1))
    }
    places = set(best.values())
    async for record, judgement in _records(settings):
        if judgement and (record.partition, record.offset) in places:
            yield judgement


async def export(settings: TopicSettings, file: Path) -> Counter[Label]:
    """Write a labelled file for `train`, with its pictures in a folder beside it."""
    folder = file.with_name(f"{file.stem}-images")
    partial = file.with_name(f"{file.name}.partial")  # a failed export leaves an earlier one whole
    counts, groups = Counter[Label](), _Groups()
    try:
        with TemporaryFile(dir=file.parent) as rows, partial.open("wb") as out:
            async for judgement in judgements(settings):
                if judgement.label and (post := judgement.post):
                    images = [b64decode(image.base64 or "") for image in post.images]
                    groups.add(judgement, post, images)
                    row = post.model_dump(mode="json", exclude_none=True) | {
                        "images": [
                            {"path": _save(data, folder)} | ({"alt": image.alt} if image.alt else {})
                            for image, data in zip(post.images, images, strict=True)
                        ],
                        "label": judgement.label,
                    }
                    rows.write(orjson.dumps(row) + b"\n")
                    counts[judgement.label] += 1
            groups.join_rewordings()
            rows.seek(0)  # only now are the groups known, since a later post can join two
            for row in map(orjson.loads, rows):
                out.write(orjson.dumps(row | {"group": groups.sets[row["id"]]}) + b"\n")
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
    return counts


def _save(image: bytes, folder: Path) -> str:
    name = f"{hashlib.sha256(image).hexdigest()[:32]}.jpg"
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(image)
    return f"{folder.name}/{name}"


class _Groups:
    """A post joins the groups of all whose text or picture it reuses, so that no split separates them."""

    def __init__(self) -> None:
        from scipy.cluster.hierarchy import DisjointSet

        self.sets = DisjointSet()
        self._known = KnownPosts()
        self._letters = ClaimModels().letters
        self._texts: list[tuple[str, Grams]] = []

    def add(self, judgement: Judgement, post: Post, images: list[bytes]) -> None:
        self.sets.add(post.id)
        for other in self._known.related(
            Sample(post, [Picture("", decode(one, KEPT_SIDE)) for one in images])
        ):
            self.sets.merge(other, post.id)
        self._known.add(judgement.model_copy(update={"label": "fake"}))  # only fakes have near matches
        for text in (post.text, post.body):
            found = self._letters.telling(grams(" ".join(sentences(text))))
            if len(found) >= FEWEST_RUNS:
                self._texts.append((post.id, found))

    def join_rewordings(self) -> None:
        """By letters alone, so that an export needs no model."""
        index = ByLetters()
        for some in sliced(self._texts, 1000):
            index.add([found for _, found in some], self._letters)
            ours, theirs, _ = index.cosines(self._letters.rows([found for _, found in some]), REWORDED)
            for one, other in zip(ours.tolist(), theirs.tolist(), strict=True):
                self.sets.merge(some[one][0], self._texts[other][0])


async def forget(settings: Settings, posts: Collection[str], authors: Collection[str]) -> int:
    """Delete the judgements of the posts and of the authors' posts, and the authors' profiles.

    Returns the number of judgements. Workers drop them at once, and Kafka erases them when it compacts.
    The page's queue learns of it from tombstones on the feedback topic, which workers skip.
    """
    doomed = set(posts)
    stored: dict[Place, str] = {}  # the post whose judgement is there
    if topic := settings.topics.judgements:
        async for record, judgement in _records(settings):
            if judgement is None:
                stored.pop((record.key, record.partition), None)
            else:
                stored[record.key, record.partition] = judgement.post_id
                if judgement.author_id in authors:
                    doomed.add(judgement.post_id)
        stored = {place: post_id for place, post_id in stored.items() if post_id in doomed}
        async with Producer(settings) as producer:
            # On each record's own partition: its key hashes to another one once the topic has gained some.
            await producer.send(Record(topic, key, None, partition=partition) for key, partition in stored)
    if authors:
        async with ProfileCache(settings) as cache:
            await cache.forget(*authors)
    if topic := settings.topics.feedback:
        names = [*(f"post {one}" for one in doomed), *(f"author {one}" for one in authors)]
        async with Producer(settings) as producer:
            await producer.send(Record(topic, FORGET + name.encode(errors="replace"), None) for name in names)
    return len({key for key, _ in stored})


def forgotten_in(record: ConsumerRecord) -> tuple[Literal["post", "author"], str] | None:
    """What a record of the feedback topic says to forget, if anything."""
    if record.value is not None or not (record.key or b"").startswith(FORGET):
        return None
    kind, _, name = record.key.removeprefix(FORGET).decode(errors="replace").partition(" ")
    return "author" if kind == "author" else "post", name
