"""From a moderator's click to labels in Kafka. A label that was made on a stale view is refused."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import BaseModel, Field

from veristream import limits
from veristream.errors import ServiceError
from veristream.events import Feedback, Label, Post
from veristream.moderation.queue import filing, views
from veristream.moderation.queue.store import Db, Store
from veristream.moderation.story import LABELS
from veristream.stream.client import AsyncClient

MOST_POSTS = 2000
KAFKA_SECONDS = 10
UNREADABLE = {"base64": "AAAA"}
RequestId = Annotated[str, Field(pattern=f"^{views.REQUEST_ID}$")]
GONE = {
    "deleted": "This post has been deleted.",
    "released": "This post is no longer held: it was edited or scored again.",
    "erased": "This post has been erased from the queue.",
}


class Labelling(BaseModel):
    id: RequestId  # chosen by the browser, so that a retry labels nothing twice
    label: Label | None
    note: str = Field("", max_length=limits.NOTE_CHARS)
    posts: dict[str, str] = Field({}, max_length=MOST_POSTS)  # each with the version that was shown
    undo: RequestId | None = None  # in place of `posts`: those that still have this request's label


class Decisions:
    def __init__(self, store: Store, client: AsyncClient) -> None:
        self._store, self._client = store, client
        self._one_at_a_time = asyncio.Lock()

    async def decide(self, labelling: Labelling, moderator: str | None) -> dict[str, Any]:
        """Return each post's status, and the reason for each refusal. Kafka has the labels by then."""
        try:
            async with asyncio.timeout(KAFKA_SECONDS), self._one_at_a_time:
                labels, refused = await self._store.run(_checked, labelling, moderator)
                await self._client.send_feedback(feedback for feedback, _ in labels)
                await self._store.run(_file, labels)
        except TimeoutError:
            raise ServiceError("Kafka did not confirm the label in time") from None
        post_ids = {*labelling.posts, *(feedback.post_id for feedback, _ in labels)}
        return {"posts": await self._store.run(views.statuses, post_ids), "refused": refused}


def _checked(
    db: Db, labelling: Labelling, moderator: str | None
) -> tuple[list[tuple[Feedback, str]], dict[str, str]]:
    labels, refused = [], {}
    undone = views.decided_together(db, labelling.undo) if labelling.undo else []
    for number, (post_id, now) in enumerate(views.statuses(db, undone or labelling.posts).items()):
        last = now["label"] and Feedback(**now["label"])
        if last and last.id.startswith(labelling.id):
            continue
        record = views.record_of(db, post_id)
        if record is None or not (undone or now["version"] == labelling.posts[post_id]):
            refused[post_id] = GONE.get(now["gone"]) or _changed(last)
            continue
        at = datetime.now(UTC)
        feedback = Feedback(
            id=f"{labelling.id}-{number}",
            at=max(at, last.at + timedelta(milliseconds=1))
            if last
            else at,  # another tool's clock may be ahead
            post_id=post_id,
            label=None if undone else labelling.label,
            source=record.source,
            post=_copy(record.post),
            moderator=moderator,
            note=labelling.note.strip() or None,
        )
        labels.append((feedback, record.content_hash))
    return labels, refused


def _copy(post: Post) -> Post | None:
    """For when Kafka no longer has the post. Without its inline pictures it must not pass for the whole."""
    images = [one if one.url or one.video else one.model_copy(update=UNREADABLE) for one in post.images]
    return post.changed(images=images) if post.text or post.body or post.quoted or images else None


def _changed(last: Feedback | None) -> str:
    if last is None:
        return "This post was edited after you opened it."
    return f"{last.moderator or 'A moderator'} already {LABELS[last.label]}."


def _file(db: Db, labels: list[tuple[Feedback, str]]) -> None:
    for label in labels:
        filing.file_label(db, *label)
