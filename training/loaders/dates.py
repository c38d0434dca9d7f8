"""Reading 04/03/2026 by the other dates in its file."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from veristream.sources import values
from veristream.training.loaders.text import RawRow

ROWS_HELD = 100_000  # at most, while the order is unknown
CHARS_HELD = 2**27
_DATE = re.compile(r"\s*(\d\d?)[/-](\d\d?)[/-]\d{2,4}\b")
_DATE_FIELDS = ("created_at", "observed_at")


def with_dates_settled(rows: Iterable[RawRow], names: Iterable[str] = _DATE_FIELDS) -> Iterator[RawRow]:
    """Hold rows back, from the first ambiguous date until one shows whether the day comes first."""
    orders: set[bool] = set()
    held: list[RawRow] = []
    chars = 0
    for row in rows:
        ambiguous = False
        for _, _, first, second in _dates(row, names):
            if (first > 12) != (second > 12):
                orders.add(first > 12)
            ambiguous |= max(first, second) <= 12 and first != second
        held.append(row)
        if not orders and (ambiguous or len(held) > 1):
            chars += len(str(row.values))
            if len(held) < ROWS_HELD and chars < CHARS_HELD:
                continue
        for one in held if len(orders) == 1 else ():  # a file with both orders settles nothing
            for fields, name, _, _ in _dates(one, names):
                with suppress(ValueError):
                    fields[name] = values.time(fields[name], day_first=True in orders).isoformat()
        yield from held
        held, chars = [], 0
    yield from held


def _dates(row: RawRow, names: Iterable[str]) -> Iterator[tuple[dict[str, Any], str, int, int]]:
    for fields in (row.values, row.values.get("author")):
        if not isinstance(fields, dict):
            continue
        for name in names:
            if isinstance(value := fields.get(name), str) and (date := _DATE.match(value)):
                yield fields, name, int(date[1]), int(date[2])
