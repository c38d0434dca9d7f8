"""Tables whose cells have types: Parquet files and DataFrames. They are read as their CSV would be."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from veristream.errors import InputError
from veristream.sources.json_codec import Fields, as_json_values
from veristream.training.loaders.tables import column_name
from veristream.training.loaders.text import RawRow

ROWS_AT_ONCE = 256


class TypedTable:
    """Rows are numbered from 1, in place of lines."""

    def __init__(self, names: Iterable[object], rows: Iterable[Fields]) -> None:
        self.columns = [column_name(str(name)) for name in names]
        self.rows = enumerate(map(as_json_values, rows), 1)

    def records(
        self, convert: Callable[[dict[str, str]], RawRow], *, quoted: bool = True
    ) -> Iterator[RawRow]:
        for number, row in self.rows:
            cells = dict(zip(self.columns, map(_cell, row.values()), strict=False))
            record = convert(cells)
            record.line, record.cells = number, cells
            yield record


def _cell(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def frame_table(frame: Any) -> TypedTable:
    """`frame` is pandas'. Each of its spellings of a missing value becomes None."""
    cells = frame.astype(object).where(frame.notna(), None)
    rows = cells.itertuples(index=False, name=None)
    return TypedTable(frame.columns, (dict(zip(map(str, frame.columns), row, strict=True)) for row in rows))


def is_parquet(path: Path) -> bool:
    """By its content, whatever its name."""
    try:
        if not path.is_file():  # looking into a pipe would use it up
            return False
        with path.open("rb") as file:
            return file.read(4) == b"PAR1"
    except OSError:
        return False


@contextmanager
def parquet_table(path: Path) -> Iterator[TypedTable]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            batches = file.iter_batches(ROWS_AT_ONCE)
            rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))
            yield TypedTable(file.schema_arrow.names, rows)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"cannot read {path} as Parquet: {error}") from None
