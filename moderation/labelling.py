"""Labelling posts of which only the ids are at hand."""

import uuid
from collections.abc import Collection
from datetime import UTC, datetime

from veristream.errors import InputError
from veristream.events import Feedback, Label, Source, Verdict
from veristream.moderation.archive import standing
from veristream.settings import Settings
from veristream.stream.client import AsyncClient
from veristream.stream.kafka.reader import TopicReader


async def label_posts(settings: Settings, post_ids: Collection[str], label: Label | None) -> None:
    """Label the newest version of each post. If any id has no verdict, none is labelled."""
    keys = {post_id.encode(errors="replace") for post_id in post_ids}
    newest: dict[str, Verdict] = {}
    start = settings.start or "earliest"
    async with TopicReader(settings, settings.topics.verdicts, start=start, until="end") as reader:
        async for records in reader:
            for verdict in (
                Verdict.model_validate_json(r.value) for r in records if r.key in keys and r.value
            ):
                if _offset(verdict.source) >= _offset(newest.setdefault(verdict.post_id, verdict).source):
                    newest[verdict.post_id] = verdict
    # A label can be withdrawn long after the post's verdicts have expired: its judgement has the post.
    if missing := [post_id for post_id in post_ids if post_id not in newest]:
        missing = await _without_judgement(settings, missing)
    if missing:
        raise InputError(f"Topic {settings.topics.verdicts} has no verdict on post {', '.join(missing)}")
    now = datetime.now(UTC)
    sources = {post_id: verdict.source for post_id, verdict in newest.items()}
    async with AsyncClient(settings) as client:
        await client.send_feedback(
            Feedback(id=uuid.uuid4().hex, at=now, post_id=post_id, label=label, source=sources.get(post_id))
            for post_id in post_ids
        )


def _offset(source: Source | None) -> int:
    return source.offset if source else -1


async def _without_judgement(settings: Settings, post_ids: list[str]) -> list[str]:
    judged = {judgement.post_id async for judgement in standing(settings) if judgement.post}
    return [post_id for post_id in post_ids if post_id not in judged]
