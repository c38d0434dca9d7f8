"""What verdicts, labels and erasures do to the store. They may come in any order, and more than once."""

import sqlite3
from typing import Any, Literal

import orjson

from veristream.codes import Reason
from veristream.events import Feedback, FlaggedPost, Source, Verdict
from veristream.moderation.queue import placing
from veristream.moderation.queue.store import DAY, Db
from veristream.versions import Rank

_LABELLED = (Reason.LABELLED_FAKE, Reason.LABELLED_REAL)


def place(source: Source | None) -> str | None:
    return f"{source.partition}:{source.offset}" if source else None


def row_of(db: Db, post_id: str) -> sqlite3.Row | None:
    row: sqlite3.Row | None = db.execute("SELECT * FROM posts WHERE post_id = ?", [post_id]).fetchone()
    return row


def file_verdict(db: Db, verdict: Verdict, weight: float | None = None) -> None:
    """A plain Verdict only adds to a post that is known. With a `weight`, the post is a spot check."""
    row, at = row_of(db, verdict.post_id), verdict.scored_at.timestamp()
    record = verdict if isinstance(verdict, FlaggedPost) else None
    if not (row or record) or _is_forgotten(db, verdict, record):
        return
    bare = verdict.model_dump_json(include=set(Verdict.model_fields))
    values = verdict.post_id, verdict.verdict_id, place(verdict.source) or "", bare
    db.execute("INSERT OR IGNORE INTO verdicts VALUES (?, ?, ?, ?)", values)

    by_label = any(reason in _LABELLED for reason in verdict.reasons)
    same = bool(row and row["content_hash"] == verdict.content_hash and not row["gone"])
    newer = not row or Rank.of(verdict).replaces(Rank(*orjson.loads(row["rank"])))
    if by_label:  # the card keeps saying why the post was held
        takes = newer and not same and record is not None
    elif same and row and row["label"] and row["kind"] and verdict.decided_by != "moderator":
        takes = False  # likewise when a decided post is scored again
    elif verdict.decision != "allow" or weight:
        takes = record is not None and (newer or bool(same and row and row["kind"] is None))
    else:
        takes = newer and not (same and row and row["kind"] == "sample")
    if not takes:
        return
    fields: dict[str, Any] = {
        "post_id": verdict.post_id,
        "rank": orjson.dumps(tuple(Rank.of(verdict))).decode(),
        "content_hash": verdict.content_hash,
        "source": place(verdict.source),
        "changed_at": at,
    }
    if record and (by_label or weight or verdict.decision != "allow"):
        cause, group = ("sample", placing.number(verdict.post_id)) if weight else placing.group(record)
        fields |= {
            "kind": None if by_label else "sample" if weight else verdict.decision,
            "gone": None,
            "harm": 0 if weight else placing.harm(record),
            "grp": group,
            "cause": cause,
            "lang": record.post.lang and record.post.lang.partition("-")[0].lower(),
            "author": record.post.author and record.post.author.id,
            "weight": weight,
            "held_at": min(at, row["held_at"] or at) if row and same else at,
        }
    else:
        record, fields["gone"] = None, "deleted" if Reason.DELETED in verdict.reasons else "released"
    names, changes = ", ".join(fields), ", ".join(f"{name} = excluded.{name}" for name in fields)
    db.execute(
        f"INSERT INTO posts ({names}) VALUES ({', '.join('?' * len(fields))}) "
        f"ON CONFLICT (post_id) DO UPDATE SET {changes}",
        list(fields.values()),
    )
    [number] = db.execute("SELECT id FROM posts WHERE post_id = ?", [verdict.post_id]).fetchone()
    if row:
        _erase_words(db, number)
    if record:
        db.execute("INSERT INTO records VALUES (?, ?)", [number, record.model_dump_json()])
        db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", [number, placing.searched_text(record)])
    settle(db, verdict.post_id)


def file_label(
    db: Db, feedback: Feedback, content_hash: str | None = None, position: str | None = None
) -> None:
    """The page, the feedback topic and the judgements each know a part of one label."""
    at = feedback.at.timestamp()
    if _forgotten_since(db, "post", feedback.post_id, at):
        return
    about = feedback.label, feedback.moderator, feedback.note, content_hash, place(feedback.source), position
    db.execute(
        """INSERT INTO labels VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (post_id, feedback_id, at)
           DO UPDATE SET content_hash = coalesce(content_hash, excluded.content_hash),
             source = coalesce(source, excluded.source), position = coalesce(position, excluded.position)""",
        [feedback.post_id, feedback.id, at, *about],
    )
    settle(db, feedback.post_id)


def file_refusal(db: Db, position: str, at: float) -> None:
    """No worker could apply the label at this position, so its post is open again."""
    db.execute("INSERT OR IGNORE INTO refusals VALUES (?, ?)", [position, at])
    for [post_id] in db.execute("SELECT post_id FROM labels WHERE position = ?", [position]).fetchall():
        settle(db, post_id)


def settle(db: Db, post_id: str) -> None:
    """Work out the post's state. A deleted post keeps its last label, or precision would lose its fakes."""
    if (row := row_of(db, post_id)) is None:
        return
    last = db.execute(
        """SELECT id, label, at FROM labels WHERE post_id = ? AND (content_hash = ? OR source = ? OR ?)
           AND NOT EXISTS (SELECT 1 FROM refusals WHERE position = labels.position)
           ORDER BY at DESC, id DESC""",
        [post_id, row["content_hash"], row["source"], row["gone"] == "deleted"],
    ).fetchone()
    number, label, at = last or (None, None, None)
    state = "closed" if row["gone"] else "decided" if label else "open" if row["kind"] else "closed"
    db.execute(
        """UPDATE posts SET state = ?, label_row = ?, label = ?, labelled_at = ?,
           changed_at = max(changed_at, ?) WHERE id = ?""",
        [state, number, label, at, at or 0, row["id"]],
    )


def forget(db: Db, kind: Literal["post", "author"], name: str, at: float) -> None:
    """Erase what came before `at`, now and whenever it is read again."""
    db.execute(
        "INSERT INTO forgotten VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET at = max(at, excluded.at)",
        [kind, name, at],
    )
    if kind == "author":
        for [post_id] in db.execute("SELECT post_id FROM posts WHERE author = ?", [name]).fetchall():
            forget(db, "post", post_id, at)
        return
    db.execute("DELETE FROM labels WHERE post_id = ? AND at <= ?", [name, at])
    if (row := row_of(db, name)) and (row["held_at"] or row["changed_at"]) <= at:
        _erase(db, row["id"], name)
    settle(db, name)


def expire(db: Db, before: float) -> int:
    """Erase the posts that nothing has happened to since then. Returns how many of them were still open."""
    old = db.execute("SELECT id, post_id, state FROM posts WHERE changed_at < ?", [before]).fetchall()
    for number, post_id, _ in old:
        _erase(db, number, post_id)
    db.execute("DELETE FROM labels WHERE at < ? AND post_id NOT IN (SELECT post_id FROM posts)", [before])
    for table in ("refusals", "forgotten"):
        db.execute(f"DELETE FROM {table} WHERE at < ?", [before])
    db.execute("DELETE FROM days WHERE day < ?", [before // DAY])
    return sum(state == "open" for *_, state in old)


def scrub(db: Db) -> None:
    """The search index and SQLite's log keep deleted words until they are rewritten."""
    db.execute("INSERT INTO words (words) VALUES ('optimize')")
    db.commit()
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _is_forgotten(db: Db, verdict: Verdict, record: FlaggedPost | None) -> bool:
    at, author = verdict.scored_at.timestamp(), record and record.post.author and record.post.author.id
    if author and (since := _forgotten_since(db, "author", author, at)):
        forget(db, "post", verdict.post_id, since)
    return bool(_forgotten_since(db, "post", verdict.post_id, at))


def _forgotten_since(db: Db, kind: str, name: str, at: float) -> float | None:
    found = db.execute("SELECT at FROM forgotten WHERE kind = ? AND id = ? AND at >= ?", [kind, name, at])
    return next((float(since) for [since] in found), None)


def _erase(db: Db, number: int, post_id: str) -> None:
    _erase_words(db, number)
    db.execute("DELETE FROM posts WHERE id = ?", [number])
    db.execute("DELETE FROM verdicts WHERE post_id = ?", [post_id])


def _erase_words(db: Db, number: int) -> None:
    db.execute("DELETE FROM records WHERE id = ?", [number])
    db.execute("DELETE FROM words WHERE rowid = ?", [number])
