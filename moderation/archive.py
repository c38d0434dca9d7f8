"""Exporting and deleting what moderators decided."""

import hashlib
from base64 import b64decode
from collections import Counter
from collections.abc import AsyncIterator, Collection
from datetime import datetime
from pathlib import Path

import orjson
from aiokafka import ConsumerRecord

from veristream.errors import SettingsError
from veristream.events import Label, Post
from veristream.models.images import decode
from veristream.models.samples import Picture, Sample
from veristream.pipeline.matching.judgement import KEPT_SIDE, Judgement
from veristream.pipeline.matching.known import KnownPosts
from veristream.pipeline.profiles import ProfileCache
from veristream.settings import Settings
from veristream.stream.kafka.producer import Producer
from veristream.stream.kafka.reader import TopicReader
from veristream.stream.kafka.records import Record


async def _records(settings: Settings) -> AsyncIterator[tuple[ConsumerRecord, Judgement | None]]:
    """Every record up to now, with None for a deletion."""
    if settings.topics.judgements is None:
        raise SettingsError("The judgements topic is switched off")
    async with TopicReader(settings, settings.topics.judgements, until="end") as reader:
        async for records in reader:
            for record in records:
                judgement = None if record.value is None else Judgement.read(record.value)
                if judgement or record.value is None:
                    yield record, judgement


async def standing(settings: Settings) -> AsyncIterator[Judgement]:
    """Each post's judgement. The topic is read twice, so that only one post is in memory at a time."""
    best: dict[bytes, tuple[tuple[datetime, int], int, int]] = {}
    async for record, judgement in _records(settings):
        if judgement is None:
            best.pop(record.key, None)
        elif record.key not in best or judgement.rank >= best[record.key][0]:
            best[record.key] = judgement.rank, record.partition, record.offset
    places = {place[1:] for place in best.values()}
    async for record, judgement in _records(settings):
        if judgement and (record.partition, record.offset) in places:
            yield judgement


async def export(settings: Settings, file: Path) -> Counter[Label]:
    """Write a labelled file for `train`, with its pictures in a folder beside it."""
    folder = file.with_name(f"{file.stem}-images")
    partial = file.with_name(f"{file.name}.partial")  # a failed export leaves an earlier one whole
    counts, groups = Counter[Label](), _Groups()
    try:
        with partial.open("wb") as out:
            async for judgement in standing(settings):
                if judgement.label and (post := judgement.post):
                    images = [b64decode(image.base64 or "") for image in post.images]
                    row = post.model_dump(mode="json", exclude_none=True) | {
                        "images": [{"path": _save(image, folder)} for image in images],
                        "label": judgement.label,
                        "group": groups.of(judgement, post, images),
                    }
                    out.write(orjson.dumps(row) + b"\n")
                    counts[judgement.label] += 1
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
    """A post joins the group of one whose text or picture it reuses, so that no split separates them."""

    def __init__(self) -> None:
        self._known = KnownPosts()
        self._groups: dict[str, str] = {}

    def of(self, judgement: Judgement, post: Post, images: list[bytes]) -> str:
        match = self._known.match(Sample(post, [Picture("", decode(image, KEPT_SIDE)) for image in images]))
        self._groups[post.id] = self._groups[match.entry.post_id] if match else post.id
        self._known.add(judgement.model_copy(update={"label": "fake"}))  # only fakes have near matches
        return self._groups[post.id]


async def forget(settings: Settings, posts: Collection[str], authors: Collection[str]) -> int:
    """Delete the judgements of the posts and of the authors' posts, and the authors' profiles.

    Returns the number of judgements. Workers drop them at once, and Kafka erases them when it compacts.
    """
    doomed: set[str] = set()
    if topic := settings.topics.judgements:
        async for record, judgement in _records(settings):
            if judgement is None:
                doomed.discard((record.key or b"").decode(errors="replace"))
            elif judgement.post_id in posts or judgement.author_id in authors:
                doomed.add(judgement.post_id)
        async with Producer(settings) as producer:
            await producer.send(Record(topic, post_id.encode(), None) for post_id in {*doomed, *posts})
    async with ProfileCache(settings) as cache:
        for author in authors:
            await cache.forget(author)
    return len(doomed)
