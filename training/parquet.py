"""Writing verdicts and predictions as Parquet."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from veristream.events import Citation, Verdict

ROW_GROUP = 10_000
_TEXT, _TEXTS, _TIME = pa.string(), pa.list_(pa.string()), pa.timestamp("us", "UTC")

PREDICTION_TYPES = {"score": pa.float64(), "reasons": _TEXTS, "degraded": _TEXTS, "line": pa.int64()}
_CITATION = pa.struct(
    {name: pa.float64() if name == "closeness" else _TEXT for name in Citation.model_fields}
)
_VERDICT_TYPES = {
    "schema_version": pa.int64(),
    "score": pa.float64(),
    "model": pa.struct({"name": _TEXT, "version": _TEXT}),
    "reasons": _TEXTS,
    "fact_checks": pa.list_(_CITATION),
    "degraded": _TEXTS,
    "image_hashes": _TEXTS,
    "source": pa.struct({"topic": _TEXT, "partition": pa.int64(), "offset": pa.int64()}),
    "received_at": _TIME,
    "scored_at": _TIME,
}


@contextmanager
def parquet_rows(
    path: Path, names: tuple[str, ...], types: dict[str, Any]
) -> Iterator[Callable[[Any], None]]:
    """Yield a function that writes one dict. A column is text unless `types` names it."""
    schema = pa.schema({name: types.get(name, _TEXT) for name in names})
    waiting: list[dict[str, Any]] = []

    def flush() -> None:
        writer.write_table(pa.Table.from_pylist(waiting, schema))
        waiting.clear()

    def write(row: dict[str, Any]) -> None:
        waiting.append(row)
        if len(waiting) == ROW_GROUP:
            flush()

    with ParquetWriter(path, schema) as writer:
        try:
            yield write
        finally:  # what was scored before a failure is kept
            flush()


@contextmanager
def parquet_verdicts(path: Path) -> Iterator[Callable[[Verdict], None]]:
    """`signals` mixes numbers and words, so it is written as JSON."""
    with parquet_rows(path, tuple(Verdict.model_fields), _VERDICT_TYPES) as write:
        yield lambda verdict: write(verdict.model_dump() | {"signals": json.dumps(verdict.signals)})
