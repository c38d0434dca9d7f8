"""A user's own table: which column is which field."""

import ast
import json
import re
from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path
from typing import Any

from veristream.errors import InputError
from veristream.fields import FIELDS
from veristream.sources.field_map import Paths, first_present, lookup, remap
from veristream.training.loaders.tables import Tabular, column_name
from veristream.training.loaders.text import RawRow

_HEADLINES = ("title", "headline")
_ALSO = {
    "id": ("post_id",),
    "text": _HEADLINES,
    "images": ("image", "image_url", "image_urls", "image_path"),
}
USUAL_NAMES = {name: (column_name(name), *_ALSO.get(name, ())) for name in FIELDS}
_WHOLE_FLOAT = re.compile(r"\d+\.0")
_BEFORE_URL = re.compile(r"[\s|](?=https?://)|[,;](?=https?://)")
_LITERAL_CHARS = 200_000  # Python's own parser takes some hundred bytes for each character


def own_table(path: Path, table: Tabular, fields: Paths, *, labelled: bool) -> Iterator[RawRow]:
    """Read a table by the field map, and by the usual names where the map is silent."""
    sources = _sources(path, table.columns, fields)
    for needed in [("text", "body", "images"), *([("label",)] if labelled else [])]:
        if not sources.keys() & set(needed):
            raise InputError(
                f"{path} has no {needed[0]} column among {_listed(table.columns)}: "
                f"name it with --field {needed[0]}=COLUMN"
            )
    own_names = {name: [name] for name in sources}
    numbers = count(1)

    def convert(cells: dict[str, str]) -> RawRow:
        values = {
            name: first_present(_value(name, cells[column], inner) for column, inner in places)
            for name, places in sources.items()
        }
        values.setdefault("id", f"{path.stem}-{next(numbers)}")
        return RawRow(0, remap(values, own_names))

    return table.records(convert)


def _sources(path: Path, columns: list[str], fields: Paths) -> dict[str, list[tuple[str, str]]]:
    """For each field, its columns, each with the path inside its cells."""
    sources: dict[str, list[tuple[str, str]]] = {}
    for name, paths in fields.items():
        for wanted in paths:
            outer, _, inner = wanted.partition(".")
            if column_name(wanted) in columns:
                sources.setdefault(name, []).append((column_name(wanted), ""))
            elif column_name(outer) in columns:
                sources.setdefault(name, []).append((column_name(outer), inner))
        if name not in sources:
            raise InputError(f"{path} has no column {' or '.join(map(repr, paths))} among {_listed(columns)}")
    free = set(columns) - {column for places in sources.values() for column, _ in places}
    headline = next((name for name in _HEADLINES if name in free), None)
    if headline and "text" in free and "body" not in free and not sources.keys() & {"text", "body"}:
        sources |= {"text": [(headline, "")], "body": [("text", "")]}  # the usual layout of news articles
    for name, usual in USUAL_NAMES.items():
        if name not in sources and (column := next((one for one in usual if one in free), None)):
            sources[name] = [(column, "")]
    for column, _ in chain(*sources.values()):
        if columns.count(column) > 1:
            raise InputError(f"{path} has two columns named {column!r}: rename one")
    return sources


def _value(name: str, cell: str, inner: str) -> Any:
    if inner:
        return lookup(_structure(cell), inner)
    if name in ("text", "body", "quoted"):
        return cell
    cell = cell.strip()
    if name in ("images", "author", "matches") and not isinstance(found := _structure(cell), str):
        return _pictures(found) if name == "images" else found
    if name == "images":
        return [one.strip(" ,;") for part in cell.split("|") for one in _BEFORE_URL.split(part) if one]
    if name == "matches":
        return [one for one in re.split(r"\s*[|,;]\s*", cell) if one]
    # pandas writes a column of integers with gaps as floats.
    return cell.removesuffix(".0") if _WHOLE_FLOAT.fullmatch(cell) else cell or None


def _pictures(found: Any) -> list[Any]:
    """Hugging Face's datasets keep a picture's file under `bytes`."""
    return [
        one | {"base64": one["bytes"]} if isinstance(one, dict) and one.get("bytes") else one
        for one in (found if isinstance(found, list) else [found])
    ]


def _structure(cell: str) -> Any:
    """A list or an object in a cell is JSON or, from pandas, Python's spelling."""
    if cell.startswith(("[", "{")):
        for read in (json.loads, ast.literal_eval) if len(cell) <= _LITERAL_CHARS else (json.loads,):
            try:
                return read(cell)
            except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
                continue
    return cell


def _listed(columns: list[str]) -> str:
    return ", ".join(repr(column[:40]) for column in columns[:30] if column) or "none"
