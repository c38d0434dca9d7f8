"""A file as numbered lines, and JSON as records."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, TextIO, cast

from veristream import limits
from veristream.errors import InputError, PostError
from veristream.events import Author
from veristream.sources.json_codec import Fields, load_object
from veristream.sources.parser import Parser
from veristream.sources.platforms import recognised

Line = tuple[int, str]

_UNDECODED = re.compile("[\udc80-\udcff]")  # as `surrogateescape` leaves a byte
_GZIP = b"\x1f\x8b"
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"PAR1": "Parquet, which is read only as a plain file of posts or authors",
    b"ARROW1": "an Arrow file",
    b"Obj\x01": "Avro",
    b"SQLite format 3": "an SQLite database",
    b"%PDF-": "a PDF",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\x04\x22\x4d\x18": "compressed with lz4",
    b"7z\xbc\xaf": "a 7z archive",
    b"Rar!\x1a": "a RAR archive",
}


@dataclass(slots=True)
class RawRow:
    """One entry of a file under our field names, or the reason why it cannot be read."""

    line: int
    values: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None
    sharers: list[Author] = field(default_factory=list)
    may_be_empty: bool = (
        False  # datasets list entries whose content was lost; that is no mistake of the user's
    )
    cells: dict[str, str] = field(default_factory=dict)  # of a table, by its own column names
    no_post: bool = False  # a platform's event such as a like


@contextmanager
def open_lines(path: Path, encoding: str | None) -> Iterator[Iterator[Line]]:
    """As `open_text`, in numbered lines."""
    with open_text(path, encoding) as text:
        yield enumerate(_capped(text), 1)


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """Open a file, a gzipped file or, for `-`, standard input."""
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            stream = cast(io.BufferedReader, file)
            if stream.peek(2).startswith(_GZIP):
                stream = cast(io.BufferedReader, gzip.open(file))  # noqa: SIM115
            start = stream.peek(16)[:16]
            if kind := next((name for magic, name in _NOT_TEXT.items() if start.startswith(magic)), None):
                raise InputError(f"{path} is {kind}: save it as CSV UTF-8 or JSON Lines, or their gzip")
            codec = encoding or json.detect_encoding(start)
            with io.TextIOWrapper(stream, codec, errors="surrogateescape") as text:
                yield text
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _capped(text: TextIO) -> Iterator[str]:
    """Of a line past the limit, only enough is kept to show that it is."""
    while line := text.readline(limits.LINE_CHARS + 1):
        tail = line
        while tail and not tail.endswith("\n") and len(line) > limits.LINE_CHARS:
            tail = text.readline(2**20)
        yield line.removeprefix("\ufeff") if len(line) <= limits.LINE_CHARS else line


def unreadable(line: str) -> str | None:
    """Say what is wrong with the line as text, if anything."""
    if len(line) > limits.LINE_CHARS:
        return f"longer than {limits.LINE_CHARS} characters"
    if not line.isascii() and _UNDECODED.search(line):
        return "not UTF-8: save the file as UTF-8, or pass --encoding (cp1252 for Western European Excel)"
    return None


def json_lines(lines: Iterable[Line], parser: Parser) -> Iterator[RawRow]:
    for number, line in lines:
        if line.isspace():
            continue
        if problem := unreadable(line):
            yield RawRow(number, problem=problem)
            continue
        yield from raw_rows(number, parser.records, line.encode())


def raw_rows[T](line: int, split: Callable[[T], list[Fields]], entry: T) -> list[RawRow]:
    """A row for each post in an entry, or one that says why there is none."""
    try:
        return [RawRow(line, values) for values in split(entry)] or [RawRow(line, no_post=True)]
    except PostError as error:
        return [RawRow(line, problem=str(error))]


def json_document(path: Path, lines: Iterator[Line], parser: Parser) -> Iterator[RawRow]:
    """Read a `.json` file: a list of posts, one post, pandas' columns, or JSON Lines after all.

    The entries of a list are numbered from 1 in place of lines.
    """
    head: list[Line] = []
    size = 0
    for number, line in lines:
        if not line.isspace():
            head.append((number, line))
        if len(head) == 2 and head[0][1].rstrip()[-1] in "}]" and line.startswith("{"):
            yield from json_lines(chain(head, lines), parser)
            return
        if (size := size + len(line)) > limits.LINE_CHARS:
            raise InputError(f"{path} is too large for one JSON document: save it as JSON Lines")
    text = "".join(line for _, line in head)
    try:
        if problem := unreadable(text):
            raise ValueError(problem)
        document = load_object(b'{"entries":%b}' % text.encode())["entries"]
    except (ValueError, PostError) as error:
        raise InputError(f"{path}: {error}") from None
    is_event = isinstance(document, dict) and recognised(document)
    for number, entry in enumerate([document] if is_event else _entries(document), 1):
        if isinstance(entry, dict):
            yield from raw_rows(number, parser.split, entry)
        else:
            yield RawRow(number, problem="not a JSON object")


def _entries(document: Any) -> list[Any]:
    if isinstance(document, list):
        return document
    columns = list(document.values()) if isinstance(document, dict) else []
    if len(columns) > 1 and all(isinstance(one, dict) and one.keys() == columns[0].keys() for one in columns):
        return [{name: column[index] for name, column in document.items()} for index in columns[0]]
    return [document]
