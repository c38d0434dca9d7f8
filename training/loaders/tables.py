"""CSV and TSV as spreadsheets, pandas and scripts write them."""

import csv
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Protocol

from veristream import limits
from veristream.errors import InputError
from veristream.training.loaders.text import Line, RawRow, unreadable

HEADER_WITHIN = 50  # lines; above it may stand a title, notes or Excel's `sep=;`
_SEPARATORS = ",\t;|"


def column_name(cell: str) -> str:
    """Fold the ways of writing one name: `Author ID`, `author.id` and `author_id`."""
    return re.sub(r"[\s._-]+", "_", cell.strip().lower())


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:65_536]], delimiter=separator, skipinitialspace=True), [])


def _numbered(columns: list[str]) -> bool:
    """Whether they are 0, 1, 2 or 1, 2, 3 and so on, as pandas and R name columns that have no name."""
    named = [column for column in columns if column]
    return len(named) > 1 and any(named == [str(first + n) for n in range(len(named))] for first in (0, 1))


class Tabular(Protocol):
    columns: list[str]

    def records(
        self, convert: Callable[[dict[str, str]], RawRow], *, quoted: bool = True
    ) -> Iterator[RawRow]: ...


@dataclass
class Table:
    """A header and the lines below it."""

    columns: list[str]
    separator: str
    lines: Iterator[Line]

    @classmethod
    def find(cls, path: Path, lines: Iterator[Line], known: Collection[str]) -> Table:
        """Take for the header the line, and for the separator the mark, that give the most known names."""
        csv.field_size_limit(limits.LINE_CHARS)
        head = list(islice(lines, HEADER_WITHIN))
        best, best_rank, above = cls([], ",", iter(())), (0, 0), head[:0]
        for index, (_, line) in enumerate(head):
            for separator in _SEPARATORS:
                columns = [column_name(cell) for cell in _cells(line, separator)]
                hits = set(columns).intersection(known)
                if all(map(str.isdecimal, hits)) and not _numbered(columns):
                    hits = set()  # a row of data that happens to hold the number
                # With no known name anywhere, the widest line is kept, for the error to quote.
                rank = (len(hits), 0 if hits else len(set(columns) - {""}))
                if rank > best_rank:
                    best, best_rank = cls(columns, separator, chain(head[index + 1 :], lines)), rank
                    above = head[:index]
        rows_above = best_rank[0] == 1 and any(best._is_full_row(line) for _, line in above)
        if rows_above or (not best_rank[0] and any(map(str.isdecimal, known))):
            raise InputError(f"{path} does not begin with a header: add a first line that names its columns")
        return best

    def records(
        self, convert: Callable[[dict[str, str]], RawRow], *, quoted: bool = True
    ) -> Iterator[RawRow]:
        """Convert each row's cells, by column name. Empty rows and repeats of the header are skipped."""
        width = len(self.columns)
        split = self._quoted_rows() if quoted else ((*line, self._plain(line[1])) for line in self.lines)
        for number, text, cells in split:
            if problem := unreadable(text):
                yield RawRow(number, problem=problem)
            elif cells is None:
                yield RawRow(number, problem="a quote is not closed where the cell ends")
            elif any(cell.strip() for cell in cells[width:]):
                yield RawRow(number, problem=f"{len(cells)} cells under {width} columns")
            elif any(cell.strip() for cell in cells) and not self._is_header(cells):
                named = dict(zip(self.columns, cells + [""] * width, strict=False))
                record = convert(named)
                record.line, record.cells = number, named
                yield record

    def _is_full_row(self, line: str) -> bool:
        """Titles and notes above a header leave most of its columns empty."""
        cells = _cells(line, self.separator)
        return len(cells) == len(self.columns) > 2 and all(cell.strip() for cell in cells)

    def _is_header(self, cells: list[str]) -> bool:
        names = (column_name(cell[:200]) for cell in cells)
        return len(cells) == len(self.columns) > 1 and all(map(str.__eq__, names, self.columns, strict=True))

    def _plain(self, line: str) -> list[str]:
        return line.rstrip("\n").split(self.separator)

    def _quoted_rows(self) -> Iterator[tuple[int, str, list[str] | None]]:
        """A stray quote costs its own line at most: the lines that it swallowed are read again."""
        again: deque[Line] = deque()
        taken: list[Line] = []

        def feed() -> Iterator[str]:
            while line := again.popleft() if again else next(self.lines, None):
                taken.append(line)
                yield line[1]

        while True:
            taken.clear()
            try:
                cells = next(csv.reader(feed(), delimiter=self.separator, skipinitialspace=True, strict=True))
            except StopIteration:
                return
            except csv.Error:
                cells = None
            number, first = taken[0]
            if cells is not None and not (
                len(taken) > 1 and all(self._is_raw_row(text) for _, text in taken)
            ):
                yield number, "".join(text for _, text in taken), cells
                continue
            again.extendleft(reversed(taken[1:]))
            yield number, first, self._plain(first) if self._is_raw_row(first) else None

    def _is_raw_row(self, line: str) -> bool:
        """Many TSV files quote nothing, so that a quote is only text."""
        return self.separator == "\t" and line.count("\t") == len(self.columns) - 1
