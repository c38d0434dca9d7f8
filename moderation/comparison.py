"""A shadow model's decisions beside the live model's."""

import heapq
from bisect import bisect_left
from collections import Counter
from typing import Any, NamedTuple, get_args

from veristream.codes import Reason
from veristream.errors import InputError
from veristream.events import Decision, Verdict
from veristream.models.hashes import SEEN
from veristream.settings import Settings
from veristream.stream.client import AsyncClient

DECISIONS: tuple[Decision, ...] = get_args(Decision)
Key = tuple[int, int, str, str]  # a version of a post: partition, offset and content


class Opinion(NamedTuple):
    post_id: str
    decision: Decision
    score: float | None


def _key(verdict: Verdict) -> Key | None:
    return (
        (verdict.source.partition, verdict.source.offset, verdict.post_id, verdict.content_hash)
        if verdict.source
        else None
    )


async def compare(settings: Settings, *, examples: int = 10) -> dict[str, Any]:
    """Join the verdicts of `settings.shadow` with the live ones on the same messages.

    Live verdicts that known content decided are counted apart, as they are not the live model's. Neither
    model is graded on labels that one of them was trained on.
    """
    shadow: dict[Key, Opinion] = {}
    live: dict[Key, Opinion] = {}
    labels: dict[Key, bool | None] = {}  # whether moderators found it fake
    matched: set[Key] = set()
    seen: set[Key] = set()  # in either model's training
    models: dict[str, set[str]] = {"live": set(), "shadow": set()}

    def note(side: str, key: Key, verdict: Verdict) -> Opinion:
        if SEEN in verdict.signals:
            seen.add(key)
        models[side].add(f"{verdict.model.name} {verdict.model.version}")
        return Opinion(verdict.post_id, verdict.decision, verdict.score)

    start = settings.start or "earliest"
    async with AsyncClient(settings) as client:
        async for verdict in client.verdicts(start=start, until="end"):
            if (key := _key(verdict)) and Reason.DELETED not in verdict.reasons:
                shadow[key] = note("shadow", key, verdict)
    async with AsyncClient(settings, shadow="") as client:
        async for verdict in client.verdicts(start=start, until="end"):
            if (key := _key(verdict)) is None or key not in shadow:
                continue
            if verdict.decided_by == "model":
                live[key] = note("live", key, verdict)
            elif verdict.decided_by == "match":
                matched.add(key)
            else:
                labels[key] = (
                    None if Reason.LABEL_WITHDRAWN in verdict.reasons else verdict.decision == "flag"
                )
    if not live:
        raise InputError(
            f"Shadow {settings.shadow} has {len(shadow)} verdicts, and the live model none of them"
        )

    table = Counter((ours.decision, shadow[key].decision) for key, ours in live.items())
    differing = ((ours, shadow[key]) for key, ours in live.items() if ours.decision != shadow[key].decision)
    scales = [sorted(side[key].score or 0 for key in live) for side in (live, shadow)]

    def gap(pair: tuple[Opinion, Opinion]) -> tuple[int, int]:
        """Each model has its own scale, so scores are compared by their rank among these posts."""
        ours, theirs = (bisect_left(scale, one.score or 0) for scale, one in zip(scales, pair, strict=True))
        return abs(DECISIONS.index(pair[0].decision) - DECISIONS.index(pair[1].decision)), abs(ours - theirs)

    widest = heapq.nlargest(examples, differing, key=gap)

    def judged(opinions: dict[Key, Opinion], fake: bool) -> dict[Decision, int]:
        counts = Counter(
            opinions[key].decision
            for key, label in labels.items()
            if label is fake and key in live and key not in seen
        )
        return {decision: counts[decision] for decision in DECISIONS}

    return {
        "models": {side: sorted(names) for side, names in models.items()},
        "compared": len(live),
        "decided_by_match": len(matched - live.keys()),
        "shadow_only": len(shadow.keys() - live.keys() - matched),
        "labelled_in_training": sum(labels.get(key) is not None for key in seen & live.keys()),
        "agreement": sum(table[decision, decision] for decision in DECISIONS) / len(live),
        "decisions": {ours: {theirs: table[ours, theirs] for theirs in DECISIONS} for ours in DECISIONS},
        "labelled": {
            label: {"live": judged(live, label == "fake"), "shadow": judged(shadow, label == "fake")}
            for label in ("fake", "real")
        },
        "disagreements": [
            {
                "post_id": ours.post_id,
                "live": {"decision": ours.decision, "score": ours.score},
                "shadow": {"decision": theirs.decision, "score": theirs.score},
            }
            for ours, theirs in widest
        ],
    }
