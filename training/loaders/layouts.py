"""Telling a file's or a folder's layout."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, dropwhile
from pathlib import Path

from veristream.errors import InputError
from veristream.events import Author
from veristream.sources.field_map import Paths
from veristream.sources.parser import Parser
from veristream.training.loaders import datasets
from veristream.training.loaders.columns import USUAL_NAMES, own_table
from veristream.training.loaders.dates import with_dates_settled
from veristream.training.loaders.tables import Table, Tabular, column_name
from veristream.training.loaders.text import Line, RawRow, json_document, json_lines, open_lines, raw_rows
from veristream.training.loaders.typed import TypedTable, is_parquet, parquet_table

_TABLES = (".csv", ".tsv")
_JSON_LINES = (".jsonl", ".ndjson")
_OTHER_TEXT = {
    "JSON inside a script: delete what comes before its first [ or {, and name it .json": re.compile(
        r"\s*(?:(?:var|let|const|export default)\s+)?[\w$.]*\s*[=(]\s*(?:\[\s*(?:\{|$)|\{\s*(?:\"|$))"
    ),
    "HTML or XML: save it as CSV UTF-8 or JSON Lines": re.compile(
        r"\s*<(?:\?xml|!doctype|html|table)\b", re.I
    ),
    "binary: save it as CSV UTF-8 or JSON Lines, or give its --encoding": re.compile(r".*[\x00-\x08]"),
}
_LIST_OF_OBJECTS = re.compile(r"\s*\[\s*(\{|$)")


def records(
    path: Path, parser: Parser, encoding: str | None, *, labelled: bool
) -> Iterator[tuple[Path, RawRow]]:
    """Yield each record with the file, or the article's folder, that holds it."""
    files = [path]
    if path.is_dir():
        if articles := datasets.fakenewsnet_articles(path.absolute()):
            yield from ((article, datasets.fakenewsnet_article(article)) for article in articles)
            return
        files = datasets.mediaeval_files(path) or sorted(
            file
            for file in path.iterdir()
            if _suffix(file) in (*_TABLES, *_JSON_LINES, ".parquet") and file.name[0] != "."
        )
        if not files:
            raise InputError(
                f"{path} holds no CSV, TSV, JSON Lines or Parquet file, and no dataset that we know"
            )
    for file in files:
        yield from (
            (file, record) for record in with_dates_settled(_file_records(file, parser, encoding, labelled))
        )


def author_records(path: Path, encoding: str | None) -> Iterator[RawRow]:
    """Yield the records of a file of profiles, whose columns are an author's own fields."""

    def profiles(table: Tabular) -> Iterator[RawRow]:
        return table.records(lambda cells: RawRow(0, dict(cells)))

    def from_table(lines: Iterator[Line]) -> Iterator[RawRow]:
        return profiles(Table.find(path, lines, Author.model_fields))

    if is_parquet(path):
        with parquet_table(path) as table:
            yield from with_dates_settled(profiles(table))
    else:
        yield from with_dates_settled(_json_or_table(path, Parser(file=True), encoding, from_table))


def typed_records(path: Path, table: TypedTable, parser: Parser, *, labelled: bool) -> Iterator[RawRow]:
    """With a platform, each row is one of its events."""
    if parser.platform:
        return (record for number, row in table.rows for record in raw_rows(number, parser.split, row))
    return _table_records(path, table, parser.fields, labelled)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _file_records(path: Path, parser: Parser, encoding: str | None, labelled: bool) -> Iterator[RawRow]:
    def from_table(lines: Iterator[Line]) -> Iterator[RawRow]:
        paths = [*chain(*parser.fields.values())]
        named = (column_name(name) for wanted in paths for name in (wanted, wanted.partition(".")[0]))
        table = Table.find(path, lines, datasets.COLUMNS.union(*USUAL_NAMES.values(), named))
        return _table_records(path, table, parser.fields, labelled)

    if is_parquet(path):
        with parquet_table(path) as table:
            yield from typed_records(path, table, parser, labelled=labelled)
    else:
        yield from _json_or_table(path, parser, encoding, from_table)


def _table_records(path: Path, table: Tabular, fields: Paths, labelled: bool) -> Iterator[RawRow]:
    columns = {name: [column_name(one) for one in paths] for name, paths in fields.items()}
    known = datasets.dataset_table(path.absolute(), table, columns)
    return known or own_table(path, table, fields, labelled=labelled)


def _json_or_table(
    path: Path,
    parser: Parser,
    encoding: str | None,
    from_table: Callable[[Iterator[Line]], Iterator[RawRow]],
) -> Iterator[RawRow]:
    """The suffix decides, and without a known one the first character does."""
    with open_lines(path, encoding) as numbered:
        rest = dropwhile(lambda line: not line[1].strip(), numbered)
        if (first := next(rest, None)) is None:
            return
        lines = chain([first], rest)
        suffix, start = _suffix(path), first[1][:200].lstrip()[:1]
        others = (name for name, pattern in _OTHER_TEXT.items() if pattern.match(first[1][:500]))
        if start not in "[{" and (other := next(others, None)):
            raise InputError(f"{path} is {other}")
        if suffix == ".json" or (suffix not in _TABLES and _LIST_OF_OBJECTS.match(first[1])):
            yield from json_document(path, lines, parser)
        elif suffix in _JSON_LINES or (suffix not in _TABLES and start == "{"):
            yield from json_lines(lines, parser)
        else:
            yield from from_table(lines)
