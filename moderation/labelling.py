"""Labelling posts of which only the ids are at hand."""

import uuid
from collections.abc import Collection
from datetime import UTC, datetime

from veristream.codes import Reason
from veristream.errors import InputError
from veristream.events import Feedback, Label, Verdict
from veristream.moderation.archive import judgements
from veristream.moderation.story import verdicts_on
from veristream.settings import Settings
from veristream.stream.client import AsyncClient
from veristream.versions import standing


async def label_posts(
    settings: Settings,
    post_ids: Collection[str],
    label: Label | None,
    moderator: str | None = None,
    note: str | None = None,
) -> None:
    """Label the newest version of each post. If any id has no verdict, none is labelled."""
    verdicts: dict[str, list[Verdict]] = {}
    async for verdict in verdicts_on(settings, post_ids, settings.start or "earliest"):
        if Reason.DELETED not in verdict.reasons:  # a label on what it said still finds copies
            verdicts.setdefault(verdict.post_id, []).append(verdict)
    # A label can be withdrawn long after the post's verdicts have expired: its judgement has the post.
    if missing := [post_id for post_id in post_ids if post_id not in verdicts]:
        missing = await _without_judgement(settings, missing)
    if missing:
        raise InputError(f"Topic {settings.topics.verdicts} has no verdict on post {', '.join(missing)}")
    now = datetime.now(UTC)
    sources = {post_id: standing(each).source for post_id, each in verdicts.items()}
    async with AsyncClient(settings) as client:
        await client.send_feedback(
            Feedback(
                id=uuid.uuid4().hex,
                at=now,
                post_id=post_id,
                label=label,
                source=sources.get(post_id),
                moderator=moderator,
                note=note,
            )
            for post_id in post_ids
        )


async def _without_judgement(settings: Settings, post_ids: list[str]) -> list[str]:
    judged = {judgement.post_id async for judgement in judgements(settings) if judgement.post}
    return [post_id for post_id in post_ids if post_id not in judged]
