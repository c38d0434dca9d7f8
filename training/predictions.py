"""A file with each row's prediction."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from veristream.events import Verdict
from veristream.training.rows import Row

# Where a spreadsheet could start a cell, whichever separator its language uses, and a formula after it.
_FORMULA = re.compile(r"""(?:^|(?<=[,;\t\r\n]))(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
_COLUMNS = ("id", "label", "predicted", "score", "decision", "reasons", "degraded", "group", "file", "line")


class Predictions:
    def __init__(self, write: Callable[[dict[str, Any]], object]) -> None:
        self._write = write

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator[Predictions]:
        """The name's ending gives the format."""
        suffix = path.suffix.lower()
        if suffix == ".parquet":
            from veristream.training.parquet import PREDICTION_TYPES, parquet_rows

            with parquet_rows(path, _COLUMNS, PREDICTION_TYPES) as write:
                yield cls(write)
            return
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            if suffix in (".jsonl", ".ndjson", ".json"):
                yield cls(lambda row: print(json.dumps(row), file=file))
            else:
                table = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",")
                table.writerow(_COLUMNS)
                yield cls(lambda row: table.writerow(map(_cell, row.values())))

    def write(self, row: Row, verdict: Verdict, threshold: float) -> None:
        score = verdict.score
        predicted = None if score is None else "fake" if score >= threshold else "real"
        outcome = (score, verdict.decision, verdict.reasons, verdict.degraded)
        values = (row.post.id, row.label, predicted, *outcome, row.group, row.origin, row.line)
        self._write(dict(zip(_COLUMNS, values, strict=True)))


def _cell(value: object) -> object:
    value = " ".join(value) if isinstance(value, list) else value
    return _FORMULA.sub("'", value) if isinstance(value, str) else value
