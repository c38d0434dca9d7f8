"""Telling a file's or a folder's layout."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, dropwhile
from pathlib import Path

from veristream.errors import InputError
from veristream.events import Author
from veristream.sources.parser import Parser
from veristream.training.loaders import datasets
from veristream.training.loaders.columns import USUAL_NAMES, own_table
from veristream.training.loaders.dates import with_dates_settled
from veristream.training.loaders.tables import Table, column_name
from veristream.training.loaders.text import Line, RawRow, json_document, json_lines, open_lines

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
            file for file in path.iterdir() if _suffix(file) in _TABLES + _JSON_LINES and file.name[0] != "."
        )
        if not files:
            raise InputError(f"{path} holds no CSV, TSV or JSON Lines file, and no dataset that we know")
    for file in files:
        yield from (
            (file, record) for record in with_dates_settled(_file_records(file, parser, encoding, labelled))
        )


def author_records(path: Path, encoding: str | None) -> Iterator[RawRow]:
    """Yield the records of a file of profiles, whose columns are an author's own fields."""

    def from_table(lines: Iterator[Line]) -> Iterator[RawRow]:
        return Table.find(path, lines, Author.model_fields).records(lambda cells: RawRow(0, dict(cells)))

    return with_dates_settled(_json_or_table(path, Parser(file=True), encoding, from_table))


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _file_records(path: Path, parser: Parser, encoding: str | None, labelled: bool) -> Iterator[RawRow]:
    def from_table(lines: Iterator[Line]) -> Iterator[RawRow]:
        fields = parser.fields
        columns = {name: [column_name(path) for path in paths] for name, paths in fields.items()}
        outer = (column_name(wanted.partition(".")[0]) for paths in fields.values() for wanted in paths)
        table = Table.find(
            path, lines, datasets.COLUMNS.union(*USUAL_NAMES.values(), *columns.values(), outer)
        )
        known = datasets.dataset_table(path.absolute(), table, columns)
        return known or own_table(path, table, fields, labelled=labelled)

    return _json_or_table(path, parser, encoding, from_table)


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
