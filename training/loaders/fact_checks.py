"""Files and feeds of fact-checks."""

import re
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPException
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from urllib.error import HTTPError
from urllib.parse import parse_qsl, urlencode, urlsplit
from urllib.request import Request, urlopen

import ijson

from veristream import limits
from veristream.errors import InputError, ServiceError
from veristream.events import FactCheck
from veristream.sources.fact_checks import read_fact_check, records_in
from veristream.sources.parser import Parser
from veristream.sources.ratings import Ratings
from veristream.training.loaders.dates import with_dates_settled
from veristream.training.loaders.tables import Table
from veristream.training.loaders.text import Line, RawRow, json_lines, open_lines, open_text

if TYPE_CHECKING:
    from veristream.pipeline.claims.matcher import Matcher

COLUMNS = {name: name for name in FactCheck.model_fields} | {
    "claimreviewed": "claim",
    "claim_reviewed": "claim",
    "statement": "claim",
    "headline": "title",
    "verdict": "rating",
    "link": "url",
    "language": "lang",
}
HEAD_CHARS = 2**16
PROGRESS_SECONDS = 10
FETCH_SECONDS = 60  # without a byte
MOST_PAGES = 1000
UNKNOWN_SHOWN = 5

_JSON = re.compile(r"\s*(?:\{|\[\s*[{\[\]])")
_JSON_LINES = re.compile(r"\s*\{.*\}\s*\n\s*\{")


class FactCheckReader:
    """Bad entries go to `warn`, and are skipped and counted."""

    def __init__(
        self, *, ratings: Iterable[str] = (), encoding: str | None = None, warn: Callable[[str], None]
    ) -> None:
        self._ratings, self._encoding, self._warn = Ratings(ratings), encoding, warn
        self._next_page: str | None = None
        self.bad = 0

    def read(self, source: str) -> dict[str, FactCheck]:
        """Return all that a file, a URL or `-` holds, by id. Raises InputError or ServiceError."""
        found: dict[str, FactCheck] = {}
        name = shown(source)
        for row in with_dates_settled(self._rows(source), ("date",)):
            try:
                if row.problem:
                    raise ValueError(row.problem)
                check = read_fact_check(row.values, self._ratings)
                found[check.id] = check
            except ValueError as error:
                self.bad += 1
                self._warn(f"{name}, entry {row.line}: skipped: {error}")
        if not found:
            raise InputError(f"{name} holds no fact-check: each needs a claim or a title")
        return found

    def _rows(self, source: str) -> Iterator[RawRow]:
        for _ in range(MOST_PAGES):
            self._next_page = None
            with _as_file(source) as path:
                try:
                    yield from self._file_rows(path)
                except InputError as error:
                    raise InputError(str(error).replace(str(path), shown(source))) from None
            if not (self._next_page and _is_url(source)):
                return
            url = urlsplit(source)
            query = dict(parse_qsl(url.query)) | {"pageToken": self._next_page}
            source = url._replace(query=urlencode(query)).geturl()
        raise InputError(f"{shown(source)} has over {MOST_PAGES} pages")

    def _file_rows(self, path: Path) -> Iterator[RawRow]:
        with open_text(path, self._encoding) as text:
            head = text.read(HEAD_CHARS).removeprefix("\ufeff")
        lines = _JSON_LINES.match(head) or path.name.lower().endswith((".jsonl", ".ndjson"))
        if _JSON.match(head) and not lines:
            records = chain.from_iterable(map(records_in, self._documents(path, head)))
            yield from (RawRow(number, dict(record)) for number, record in enumerate(records, 1))
        else:
            with open_lines(path, self._encoding) as numbered:
                yield from _json_lines(numbered) if lines else _table(path, numbered)

    def _documents(self, path: Path, head: str) -> Iterator[Any]:
        """The items of a feed or a list are read one at a time, since a whole feed would take gigabytes."""
        inner = "item" if head.lstrip()[0] == "[" else "dataFeedElement.item" if _is_feed(head) else ""
        try:
            with open_text(path, self._encoding) as text:
                parts = (part.removeprefix("\ufeff").encode() for part in iter(lambda: text.read(2**16), ""))
                for document in ijson.items(
                    ijson.from_iter(parts), inner, use_float=True, multiple_values=True
                ):
                    self._next_page = document.get("nextPageToken") if isinstance(document, dict) else None
                    yield document
        except ijson.JSONError as error:
            raise InputError(f"{path} is not JSON: {str(error).strip().splitlines()[0]}") from None


@contextmanager
def matching(
    checks: Mapping[str, FactCheck], engine: str, say: Callable[[str], None]
) -> Iterator[Matcher | None]:
    """A matcher that has indexed all of them, or None if there are none."""
    if not checks:
        yield None
        return
    from veristream.models.claims.models import ClaimModels
    from veristream.pipeline.claims.index import Claim
    from veristream.pipeline.claims.matcher import Matcher

    with Matcher(ClaimModels(engine=engine)) as matcher:
        for check in checks.values():
            matcher.checks.put(check.id, Claim.of(check))
        while not matcher.checks.finish(PROGRESS_SECONDS):
            say(f"Encoding fact-checks, once: {matcher.checks.waiting:,} are left")
        yield matcher


def summary(checks: Iterable[FactCheck]) -> str:
    """Say what the ratings mean, and which could not be read."""
    truths, unknown = Counter[str](), Counter[str]()
    for check in checks:
        truths[check.truth or "unrated"] += 1
        if check.rating and not check.truth:
            unknown[check.rating[:40]] += 1
    counts = ", ".join(f"{count:,} {truth}" for truth, count in truths.most_common())
    line = f"Read {truths.total():,} fact-check{'' if truths.total() == 1 else 's'}: {counts}."
    if unknown:
        common = ", ".join(f"{words!r} ({count:,})" for words, count in unknown.most_common(UNKNOWN_SHOWN))
        line += f" Ratings that could not be read: {unknown.total():,}, such as {common}."
        line += " Map them with --rating 'WORDS=false'."
    return line


def shown(source: str) -> str:
    """A URL's query or login may hold a key."""
    url = urlsplit(source) if _is_url(source) else None
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}" if url else source


def _is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def _is_feed(head: str) -> bool:
    return bool(re.search(r'"dataFeedElement"\s*:\s*\[', head))


@contextmanager
def _as_file(source: str) -> Iterator[Path]:
    if source != "-" and not _is_url(source):
        yield _within_limit(Path(source), source)
        return
    with TemporaryDirectory(prefix="veristream-") as folder:
        with (path := Path(folder) / "feed").open("wb") as file:
            if source == "-":
                shutil.copyfileobj(sys.stdin.buffer, file)
            else:
                _download(source, file.write)
        yield _within_limit(path, source)


def _download(url: str, write: Callable[[bytes], int]) -> None:
    try:
        headers = {"Accept-Encoding": "gzip", "User-Agent": "veristream"}
        with urlopen(Request(url, headers=headers), timeout=FETCH_SECONDS) as reply:
            size = 0
            while size <= limits.FEED_BYTES and (part := reply.read(2**20)):
                size += write(part)
            if reply.length and size <= limits.FEED_BYTES:
                raise ConnectionError("the download ended early")
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(error, HTTPError):
            error.close()
        cause = error if isinstance(error, OSError) else type(error).__name__  # the others quote the URL
        raise ServiceError(f"Cannot fetch {shown(url)}: {cause}") from None


def _within_limit(path: Path, source: str) -> Path:
    if path.is_file() and path.stat().st_size > limits.FEED_BYTES:
        raise InputError(f"{shown(source)} is over the limit of {limits.FEED_BYTES:,} bytes")
    return path


def _json_lines(lines: Iterator[Line]) -> Iterator[RawRow]:
    for row in json_lines(lines, Parser(file=True)):
        if row.problem:
            yield row
        else:
            yield from (RawRow(row.line, dict(record)) for record in list(records_in(row.values)) or [{}])


def _table(path: Path, lines: Iterator[Line]) -> Iterator[RawRow]:
    table = Table.find(path, lines, COLUMNS)
    ours = {name: column for column, name in reversed(COLUMNS.items()) if column in table.columns}
    if not ours.keys() & {"claim", "title"}:
        raise InputError(f"{path} is not JSON, and has no column named claim or title")
    if twice := [column for column in ours.values() if table.columns.count(column) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]!r}: rename one")
    return table.records(
        lambda cells: RawRow(0, {name: cells[column].strip() for name, column in ours.items()})
    )
