"""The commands that keep and search the list of fact-checks, and the flags that load one from a file."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from veristream.cli import files
from veristream.cli.options import KAFKA, Command, texts_flag, with_flags, with_settings
from veristream.errors import InputError, ServiceError, SettingsError
from veristream.terminal import printable

if TYPE_CHECKING:
    from veristream.events import FactCheck
    from veristream.settings import Settings
    from veristream.training.loaders import Reader

app = typer.Typer(
    no_args_is_help=True, help="Keep and search the fact-checks that posts are matched against."
)

Checks = dict[str, "FactCheck"]
Rating = texts_flag("--rating", "WORDS=TRUTH", "What a rating means: false, misleading, true or unrated.")
Encoding = files.FLAGS["encoding"]
SOURCES = texts_flag("--fact-checks", "FILE", "Match the posts against the fact-checks in this file.")


def with_checks() -> Callable[[Command], Command]:
    """Give a command `--fact-checks` and `--rating`, and hand it what they read as `checks`."""
    return with_flags("checks", {"fact_checks": SOURCES, "rating": Rating}, _reading)


@contextmanager
def _reading(given: dict[str, Any]) -> Iterator[Checks]:
    from veristream.training.loaders.fact_checks import FactCheckReader, summary

    reader = FactCheckReader(ratings=given.get("rating", ()), warn=files.warn)
    checks: Checks = {}
    for source in given.get("fact_checks", ()):
        new = reader.read(source)
        if clash := next((key for key, check in new.items() if checks.get(key, check) != check), None):
            raise InputError(f"{source} and an earlier file give different fact-checks the id {clash}")
        checks |= new
    if checks:
        files.warn(summary(checks.values()))
    yield checks
    if reader.bad:
        raise typer.Exit(files.BAD_LINES)


@app.command()
@with_settings(*KAFKA)
def add(
    settings: Settings,
    source: Annotated[str, typer.Argument(metavar="FILE|URL", help="Or - for standard input.")],
    every: Annotated[
        str | None, typer.Option(metavar="SPAN", help="Read it again this often, such as 1h, until Ctrl-C.")
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove what came from this source and is no longer in it.")
    ] = False,
    rating: Rating = None,  # type: ignore[valid-type]
    encoding: Encoding = None,  # type: ignore[valid-type]
) -> None:
    """Add or correct fact-checks: ClaimReview, a Data Commons feed, Google's API, CSV or JSON Lines."""
    import asyncio
    import time

    from veristream.settings.values import span
    from veristream.stream import fact_checks
    from veristream.training.loaders.fact_checks import FactCheckReader, shown, summary

    if every is not None and not span(every):
        raise SettingsError("--every takes a span such as 30m, 1h or 1d")
    asyncio.run(fact_checks.require_topic(settings))  # before a long download
    reader = FactCheckReader(ratings=rating or (), encoding=encoding, warn=files.warn)
    origin = source if "://" in source else str(Path(source).resolve())
    seen: Checks | None = None
    while True:
        try:
            bad, checks = reader.bad, reader.read(source)
            files.warn(summary(checks.values()))
            whole = reader.bad == bad  # an entry that was skipped has not been withdrawn
            changes = asyncio.run(fact_checks.add(settings, checks, origin, prune=prune and whole, seen=seen))
            print(f"{settings.topics.fact_checks}: {changes}", flush=True)
            seen = checks
        except (InputError, ServiceError) as error:
            if seen is None:
                raise
            files.warn(f"{error}. The list stays as it is, and {shown(source)} is tried again in {every}")
        if not (pause := every and span(every)):
            raise typer.Exit(files.BAD_LINES if reader.bad else 0)
        time.sleep(pause.total_seconds())


@app.command("list")
@with_settings(*KAFKA)
def list_(
    settings: Settings,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines, which add reads.")] = False,
) -> None:
    """Show the fact-checks on the list."""
    import asyncio

    from veristream.stream import fact_checks

    for check, *_ in asyncio.run(fact_checks.stored(settings)).values():
        if as_json:
            print(check.model_dump_json(exclude_none=True, ensure_ascii=True))
        else:
            print(
                printable(check.id),
                f"{check.truth or 'unrated':10}",
                printable(check.claim or check.title or ""),
            )


@app.command()
@with_settings(*KAFKA)
def remove(settings: Settings, ids: Annotated[list[str], typer.Argument(metavar="ID...")]) -> None:
    """Take fact-checks off the list. `rescore` then releases the posts that they held."""
    import asyncio

    from veristream.stream import fact_checks

    asyncio.run(fact_checks.remove(settings, set(ids)))
    print(f"{settings.topics.fact_checks}: {len(set(ids)):,} removed")


@app.command()
@with_settings(*KAFKA, "engine")
@files.with_reader(*files.TO_SCORE)
@with_checks()
def search(
    checks: Checks,
    reader: Reader,
    settings: Settings,
    posts: Annotated[
        list[Path], typer.Argument(metavar="POSTS...", help="Files of posts, or - for standard input.")
    ],
    top: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="How many for each post.")] = 5,
) -> None:
    """Print each post's nearest fact-checks, however far. Without --fact-checks, those on the topic."""
    import asyncio

    from veristream.stream import fact_checks
    from veristream.training.loaders.fact_checks import matching

    rows = files.started(reader.rows(posts, "ignored"))
    checks = checks or {key: one.check for key, one in asyncio.run(fact_checks.stored(settings)).items()}
    with matching(checks, settings.engine, files.warn) as matcher:
        if matcher is None:
            raise InputError(
                "The list is empty: run `veristream fact-checks add`, or pass --fact-checks FILE"
            )
        for row, ids in reader.nearest(rows, matcher, top, settings):
            print(json.dumps({"post_id": row.post.id, "ids": ids}))
