"""A file with each row's prediction."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from veristream.events import Verdict
from veristream.training.rows import Row

# Where a spreadsheet could start a cell, whichever separator its language uses, and a formula after it.
_FORMULA = re.compile(r"""(?:^|(?<=[,;\t\r\n]))(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
_COLUMNS = ("id", "label", "predicted", "score", "decision", "reasons", "degraded", "group", "file", "line")


class Predictions:
    """JSON Lines, or a table with the given separator."""

    def __init__(self, file: TextIO, separator: str | None) -> None:
        self._file = file
        self._table = csv.writer(file, delimiter=separator) if separator else None
        if self._table:
            self._table.writerow(_COLUMNS)

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator["Predictions"]:
        separator = {".jsonl": None, ".ndjson": None, ".json": None, ".tsv": "\t"}.get(
            path.suffix.lower(), ","
        )
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            yield cls(file, separator)

    def write(self, row: Row, verdict: Verdict, threshold: float) -> None:
        score = verdict.score
        predicted = None if score is None else "fake" if score >= threshold else "real"
        outcome = (score, verdict.decision, verdict.reasons, verdict.degraded)
        values = (row.post.id, row.label, predicted, *outcome, row.group, row.origin, row.line)
        if self._table:
            self._table.writerow(map(_cell, values))
        else:
            print(json.dumps(dict(zip(_COLUMNS, values, strict=True))), file=self._file)


def _cell(value: object) -> object:
    value = " ".join(value) if isinstance(value, list) else value
    return _FORMULA.sub("'", value) if isinstance(value, str) else value
