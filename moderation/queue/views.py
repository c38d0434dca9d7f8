"""What the page reads from the store."""

import re
import sqlite3
import time
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any, Literal

import orjson
from pydantic import BaseModel, Field

from veristream.events import Feedback, FlaggedPost, Verdict, digest
from veristream.moderation.queue import placing
from veristream.moderation.queue.filing import row_of
from veristream.moderation.queue.store import Db

Card = dict[str, Any]

PAGE = 20
GROUP_PAGE = 100
CHECKS_A_PAGE = 2
GROWTH_SECONDS = 3600
REQUEST_ID = "[0-9a-f]{32}"  # the ids of one request's labels are this, a dash and a number


class Query(BaseModel):
    view: Literal["open", "decided"] = "open"
    order: Literal["harm", "newest"] = "harm"
    search: str = Field("", max_length=500)
    kind: Literal["", "flag", "review", "sample"] = ""
    cause: Literal["", "fact-check", "copy", "model"] = ""
    lang: str = Field("", max_length=64)
    group: int | None = Field(None, ge=0, lt=2**52)  # to see its members one by one
    after: tuple[float, float] | None = None  # the `next` of the last page

    @property
    def hands_out(self) -> bool:
        """A search or a group's members are shown whoever has them."""
        return self.view == "open" and self.group is None and not self.search.strip()


def page(db: Db, query: Query, taken: Collection[int] = ()) -> dict[str, Any]:
    """In the open queue, a group is one card: its most harmful post. `taken` groups are left out."""
    where, values = ["state = ?"], list[object]([query.view])
    filters = {"kind": query.kind, "cause": query.cause, "lang": query.lang.lower(), "grp": query.group}
    for name, value in filters.items():
        if value not in ("", None):
            where, values = [*where, f"{name} = ?"], [*values, value]
    if query.search.strip():
        # The plus keeps SQLite on its own index, which is quicker than a lookup for each of many hits.
        where.append("+id IN (SELECT rowid FROM words WHERE words MATCH ?)")
        values.append(placing.search_query(query.search))
    if taken:
        where.append(f"grp NOT IN ({', '.join(map(str, taken))})")
    size = PAGE if query.group is None else GROUP_PAGE
    if query.view == "open" and query.group is None:
        order = "sum(harm)" if query.order == "harm" else "sum(held_at) / count(*)"
        # With one max(), SQLite takes `id` from the row that has it.
        select = f"id, {order} AS value, grp AS tie, max(harm) FROM posts INDEXED BY by_group"
        rest = "GROUP BY grp HAVING"
    else:
        order = "labelled_at" if query.view == "decided" else "harm" if query.order == "harm" else "held_at"
        select, rest = f"id, {order} AS value, id AS tie FROM posts", "AND"
    rows = db.execute(
        f"""SELECT {select} WHERE {" AND ".join(where)} {rest} (value, tie) < (?, ?)
            ORDER BY value DESC, tie DESC LIMIT {size + 1}""",
        [*values, *(query.after or (float("inf"), 0))],
    ).fetchall()
    numbers = [row["id"] for row in rows[:size]]
    if query.hands_out and not (query.after or any(filters.values())):  # by harm they would never come up
        checks = db.execute(
            "SELECT id, grp FROM posts WHERE state = 'open' AND kind = 'sample' ORDER BY id DESC"
        )
        numbers += [number for number, group in checks if group not in taken][:CHECKS_A_PAGE]
    return {
        "cards": [_card(db, number) for number in dict.fromkeys(numbers)],
        "next": tuple(rows[size - 1])[1:3] if len(rows) > size else None,
    }


def counts(db: Db) -> dict[str, int]:
    found = dict.fromkeys(("flag", "review", "sample"), 0)
    found |= map(tuple, db.execute("SELECT kind, count(*) FROM posts WHERE state = 'open' GROUP BY kind"))
    return found | {"decided": db.execute("SELECT count(*) FROM posts WHERE state = 'decided'").fetchone()[0]}


def status(db: Db, post_id: str) -> Card:
    """`version` changes with anything that should make a moderator look again."""
    if (row := row_of(db, post_id)) is None:
        return {"version": "", "state": "closed", "gone": "erased", "label": None, "content_hash": ""}
    label = db.execute("SELECT * FROM labels WHERE id = ?", [row["label_row"]]).fetchone()
    return {
        "version": digest(row["content_hash"], row["state"], label and label["feedback_id"]),
        "content_hash": row["content_hash"],
        "state": row["state"],
        "gone": row["gone"],
        "label": label and _feedback(label).model_dump(mode="json", exclude={"post", "source"}),
    }


def statuses(db: Db, post_ids: Collection[str]) -> dict[str, Card]:
    return {post_id: status(db, post_id) for post_id in post_ids}


def record_of(db: Db, post_id: str) -> FlaggedPost | None:
    found = db.execute("SELECT record FROM records JOIN posts USING (id) WHERE post_id = ?", [post_id])
    return next((FlaggedPost.model_validate_json(record) for [record] in found), None)


def decided_together(db: Db, request: str) -> list[str]:
    """The posts whose standing label came from this request."""
    found = db.execute(
        """SELECT posts.post_id FROM labels
           JOIN posts ON posts.post_id = labels.post_id AND label_row = labels.id
           WHERE feedback_id GLOB ? AND state = 'decided'""",
        [f"{request}-*"],
    )
    return [post_id for [post_id] in found]


def stored_story(db: Db, post_id: str) -> list[Verdict | Feedback]:
    verdicts = db.execute("SELECT verdict FROM verdicts WHERE post_id = ?", [post_id])
    labels = db.execute("SELECT * FROM labels WHERE post_id = ?", [post_id])
    return [*(Verdict.model_validate_json(one) for [one] in verdicts), *map(_feedback, labels)]


def original_at(db: Db, post_id: str) -> tuple[int, int] | None:
    found = db.execute("SELECT partition, offset FROM originals WHERE post_id = ?", [post_id])
    return next(map(tuple, found), None)


def _card(db: Db, number: int) -> Card:
    row = db.execute("SELECT * FROM posts JOIN records USING (id) WHERE id = ?", [number]).fetchone()
    record = FlaggedPost.model_validate_json(row["record"])
    size, growth = db.execute(
        "SELECT count(*), total(held_at > ?) FROM posts INDEXED BY by_group WHERE state = 'open' AND grp = ?",
        [time.time() - GROWTH_SECONDS, row["grp"]],
    ).fetchone()
    now = status(db, row["post_id"])
    request = re.match(f"({REQUEST_ID})-", now["label"]["id"]) if now["label"] else None
    return now | {
        "record": orjson.Fragment(row["record"]),
        "kind": row["kind"],
        "together": len(decided_together(db, request[1])) if request else 0,
        "sureness": placing.sureness(record),
        "reach": placing.reach(record.post),
        "original": placing.original(record),
        "group": {"id": row["grp"], "cause": row["cause"], "open": size, "last_hour": int(growth)},
    }


def _feedback(row: sqlite3.Row) -> Feedback:
    about = {name: row[name] for name in ("post_id", "label", "moderator", "note")}
    return Feedback(id=row["feedback_id"], at=datetime.fromtimestamp(row["at"], UTC), **about)
