"""An evaluation for each value of a column."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from veristream.errors import InputError
from veristream.events import Verdict
from veristream.sources import values
from veristream.sources.field_map import lookup
from veristream.training.loaders.tables import column_name
from veristream.training.rows import Row

MOST = 200  # values of one column
VALUE_CHARS = 80
NONE = "(none)"
# For a file that has no column of the same name.
_DERIVED: dict[str, Callable[[Row, Verdict], object]] = {
    "file": lambda row, _: row.origin,
    "kind": lambda _, verdict: verdict.signals.get("kind"),
    "has_image": lambda row, _: bool(row.post.images),
    "has_body": lambda row, _: bool(row.post.body),
}


class Slices[T]:
    """`new` makes what gathers one slice's rows. Values that differ only in letter case share a slice."""

    def __init__(self, columns: Sequence[str], new: Callable[[], T]) -> None:
        self._slices: dict[str, dict[str, tuple[str, T]]] = {column: {} for column in columns}
        self._new = new
        self._unseen, self._others = set(columns), set(_DERIVED)

    def of(self, row: Row, verdict: Verdict) -> Iterator[T]:
        """Yield the row's slice of each column."""
        for column, slices in self._slices.items():
            value = self._value(column, row, verdict)
            if value.casefold() not in slices:
                if len(slices) == MOST:
                    raise InputError(f"--by {column} has over {MOST} values: choose a column with fewer")
                slices[value.casefold()] = value, self._new()
            yield slices[value.casefold()][1]

    def figures(self, measure: Callable[[T], dict[str, Any]]) -> dict[str, dict[str, dict[str, Any]]]:
        """By column and then by value, in alphabetical order."""
        if self._unseen and any(self._slices.values()):
            others = ", ".join(sorted(self._others))
            raise InputError(f"no row has a column {min(self._unseen)!r}: choose from {others}")
        return {
            column: {value: measure(one) for _, (value, one) in sorted(slices.items())}
            for column, slices in self._slices.items()
        }

    def _value(self, column: str, row: Row, verdict: Verdict) -> str:
        name, cells = column_name(column), {column_name(key): cell for key, cell in row.columns.items()}
        if name in cells:
            value = cells[name]
        elif name in _DERIVED:
            value = _DERIVED[name](row, verdict)
        elif (value := lookup(row.columns, column)) is None:
            if len(self._others) < MOST:
                self._others |= cells.keys()
            return NONE
        self._unseen.discard(column)
        if values.absent(value):
            return NONE
        text = str(value).lower() if isinstance(value, bool) else str(value).strip().removesuffix(".0")
        return text if name == "file" else text[:VALUE_CHARS]
