"""Verdicts on posts that a Python program holds, without a broker or a file."""

import logging
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from veristream.errors import InputError
from veristream.events import Post, Verdict
from veristream.models.classifier import Classifier
from veristream.settings import Settings
from veristream.sources.json_codec import as_json_values
from veristream.sources.parser import Parser
from veristream.training.loaders import Reader, layouts
from veristream.training.loaders.dates import with_dates_settled
from veristream.training.loaders.fact_checks import FactCheckReader, matching
from veristream.training.loaders.text import RawRow, raw_rows
from veristream.training.loaders.typed import frame_table

log = logging.getLogger(__name__)

ORIGIN = Path("post")  # in messages and default ids. Pictures' paths start from the current folder
_scoring = threading.Lock()  # the cached model serves one thread at a time


def classify(
    posts: Iterable[str | Mapping[str, Any] | Post] | Any,
    *,
    fact_checks: str | PathLike[str] | None = None,
    **settings: Any,
) -> list[Verdict | None]:
    """Return a verdict for each of some strings, dicts or a pandas DataFrame's rows, in order.

    [verdict] = veristream.classify(["Sharks swim on the motorway"])

    A post that cannot be scored, such as an empty one, has None in its place, and the cause is logged.
    `fact_checks` is a file or a URL. `settings` are those of `Settings`, such as `model` and `fields`.
    """
    given = Settings(**settings)
    reader = Reader(fields=given.fields, image_hosts=given.image_hosts, settings=given, warn=log.warning)
    rows = [reader.row(ORIGIN, record, "ignored") for record in _records(posts, reader.parser)]
    checks = FactCheckReader(warn=log.warning).read(fspath(fact_checks)) if fact_checks else {}
    if not any(rows):
        return [None for _ in rows]
    with _scoring, matching(checks, given.engine, log.info) as matcher:
        saved = max((file.stat().st_mtime_ns for file in Path(given.model).glob("*.json")), default=0)
        model = _classifier(given.model, given.engine, given.may_flag, saved)
        found = {
            id(row): verdict for row, _, verdict in reader.verdicts(filter(None, rows), model, matcher, given)
        }
    return [found.get(id(row)) for row in rows]


def _records(posts: Any, parser: Parser) -> Iterator[RawRow]:
    if hasattr(posts, "columns"):
        if not hasattr(posts, "itertuples"):
            raise InputError(f"classify reads pandas' DataFrames: convert this {type(posts).__name__} to one")
        yield from with_dates_settled(
            layouts.typed_records(ORIGIN, frame_table(posts), parser, labelled=False)
        )
        return
    for number, post in enumerate([posts] if isinstance(posts, str | Mapping | Post) else posts, 1):
        if isinstance(post, BaseModel):
            post = post.model_dump(exclude_none=True)
        if not isinstance(post, str | Mapping):
            yield RawRow(number, problem=f"{type(post).__name__} is no string, dict or Post")
            continue
        values = {"text": str(post)} if isinstance(post, str) else as_json_values(dict(post))
        for record in raw_rows(number, parser.split, values):
            record.values.setdefault("id", f"{ORIGIN}-{number}")
            yield record


@lru_cache(1)
def _classifier(model: str, engine: str, may_flag: bool, saved: int) -> Classifier:
    """`saved` is only in the cache's key, so that a bundle that was trained again is loaded again."""
    return Classifier.load(model, engine=engine, may_flag=may_flag, warm=False)
