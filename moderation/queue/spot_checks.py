"""A random sample of allowed posts, and what the labels say of precision and misses."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from veristream.codes import Reason
from veristream.events import Verdict
from veristream.models.intervals import wilson
from veristream.moderation.queue.placing import number
from veristream.moderation.queue.store import DAY, Db

MOST_SHARE = 0.02


def _allowed(verdicts: Iterable[Verdict]) -> list[tuple[int, Verdict]]:
    return [
        (int(one.scored_at.timestamp() // DAY), one)
        for one in verdicts
        if one.decision == "allow" and one.decided_by != "moderator" and Reason.DELETED not in one.reasons
    ]


def draw(db: Db, verdicts: list[Verdict], each_day: int) -> list[tuple[Verdict, float]]:
    """Those to check, each with the number of posts that it stands for. The rate follows the last day's."""
    seen, drawn = Counter[int](dict(map(tuple, db.execute("SELECT day, allowed FROM days")))), []
    for day, verdict in _allowed(verdicts):
        seen[day] += 1
        share = min(MOST_SHARE, each_day / max(seen[day], seen[day - 1]))
        if number(verdict.verdict_id) < share * 2**52:
            drawn.append((verdict, 1 / share))
    return drawn


def count_allowed(db: Db, verdicts: list[Verdict]) -> None:
    counts = Counter(day for day, _ in _allowed(verdicts)).items()
    db.executemany(
        "INSERT INTO days VALUES (?, ?) ON CONFLICT (day) DO UPDATE SET allowed = allowed + excluded.allowed",
        counts,
    )


def quality(db: Db) -> list[dict[str, Any]]:
    """All days together, and then each day on which posts were scored, the newest first."""
    allowed: dict[int | None, int] = dict(map(tuple, db.execute("SELECT day, allowed FROM days")))
    allowed[None] = sum(allowed.values())
    sums = defaultdict[int | None, Counter[tuple[str, str]]](Counter)
    for day, kind, *figures in db.execute(
        f"""SELECT CAST(held_at / {DAY} AS INTEGER), kind, count(*), total(coalesce(weight, 1)),
              total(coalesce(weight, 1) * (label = 'fake'))
            FROM posts WHERE label IS NOT NULL AND kind IS NOT NULL GROUP BY 1, 2"""
    ):
        for key in (day, None):
            names = ((kind, name) for name in ("labelled", "weight", "fake weight"))
            sums[key].update(dict(zip(names, figures, strict=True)))
    days = sorted(filter(None, {*allowed, *sums}), reverse=True)
    return [
        {
            "day": day and datetime.fromtimestamp(day * DAY, UTC).date().isoformat(),
            "allowed": allowed.get(day, 0),
            **{kind: _share(sums[day], kind) for kind in ("flag", "review", "sample")},
        }
        for day in (None, *days)
    ]


def _share(sums: Counter[tuple[str, str]], kind: str) -> dict[str, float] | None:
    """The share of fakes among the labelled, with a 95% interval on their plain count."""
    if not (count := sums[kind, "labelled"]):
        return None
    share = sums[kind, "fake weight"] / sums[kind, "weight"]
    low, high = wilson(share, count)
    return {"labelled": count, "share": share, "low": low, "high": high}
