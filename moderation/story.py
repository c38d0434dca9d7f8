"""Every verdict and label of one post, for an appeal."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from veristream.codes import Reason
from veristream.errors import PostError
from veristream.events import Feedback, Verdict
from veristream.pipeline.matching.judgement import Judgement
from veristream.pipeline.matching.known import KEY_MARK
from veristream.settings import Settings
from veristream.sources.feedback import parse_feedback
from veristream.sources.parser import Parser
from veristream.stream.kafka.reader import Start, TopicReader

Entry = Verdict | Feedback
LABELS = {"fake": "marked it as false", "real": "marked it as not false", None: "withdrew the label"}
DECISIONS = {"flag": "Flagged", "review": "Held for review", "allow": "Allowed"}


async def verdicts_on(settings: Settings, post_ids: Iterable[str], start: Start) -> AsyncGenerator[Verdict]:
    keys = {post_id.encode(errors="replace") for post_id in post_ids}
    async with TopicReader(settings, settings.topics.verdicts, start=start, until="end") as reader:
        async for records in reader:
            for record in (record for record in records if record.key in keys and record.value):
                with suppress(ValidationError):
                    yield Verdict.model_validate_json(record.value)


async def labels_on(settings: Settings, post_id: str) -> AsyncIterator[Feedback]:
    """Feedback has them all until it expires, and the judgements keep the last of each version."""
    topics, parser, key = settings.topics, Parser.of(settings), post_id.encode(errors="replace")
    for topic in filter(None, (topics.feedback, topics.judgements)):
        async with TopicReader(settings, topic, until="end") as reader:
            async for records in reader:
                for record in (record for record in records if record.value):
                    if topic == topics.feedback:
                        await parser.registry.learn(record.value)
                        with suppress(PostError):
                            if (feedback := parse_feedback(record.value, parser)[0]).post_id == post_id:
                                yield feedback.model_copy(update={"post": None})
                    elif (record.key or b"").partition(KEY_MARK)[0] == key and (
                        one := Judgement.read(record.value)
                    ):
                        yield one.feedback


def in_order(entries: Iterable[Entry]) -> list[Entry]:
    """Oldest first, without redeliveries."""
    distinct: dict[object, Entry] = {}
    for one in sorted(entries, key=time_of):
        distinct.setdefault(
            (one.verdict_id, str(one.source)) if isinstance(one, Verdict) else (one.id, one.at), one
        )
    return list(distinct.values())


def time_of(entry: Entry) -> datetime:
    return entry.scored_at if isinstance(entry, Verdict) else entry.at


def told(entries: Iterable[Entry]) -> list[dict[str, Any]]:
    """Each entry's time, and what happened in words."""
    lines, version = [], None
    for one in in_order(entries):
        if isinstance(one, Feedback):
            words = f"{one.moderator or 'A moderator'} {LABELS[one.label]}." + (
                f" Note: {one.note}" if one.note else ""
            )
        elif Reason.DELETED in one.reasons:
            words = one.explanation
        else:
            automatic = one.decided_by != "moderator"
            edited = automatic and version not in (None, one.content_hash)
            version = one.content_hash if automatic else version
            score = (
                ""
                if one.score is None
                else f" Model {one.model.name} {one.model.version} scored it {one.score:.2f}."
            )
            why = one.explanation or ", ".join(one.reasons)
            words = f"{'Edited. ' * edited}{DECISIONS[one.decision]}. {why}{score}"
        lines.append({"at": time_of(one), "words": words})
    return lines
