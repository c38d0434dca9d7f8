"""The options of every command that reads a file of posts."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from veristream.cli.options import FLAGS as SETTINGS
from veristream.cli.options import Command, text_flag, texts_flag, with_flags
from veristream.errors import SettingsError
from veristream.terminal import printable

if TYPE_CHECKING:
    from veristream.training.loaders import Reader

BAD_LINES = 3  # the exit status when the work was done, but for some lines

FLAGS = {
    "field": texts_flag(
        "--field",
        "OURS=THEIRS",
        "Where the file keeps one of our fields, as text=message or author.id=user.id.",
    ),
    "events_of": SETTINGS["platform"],
    "fake": texts_flag("--fake-label", "WORD", "A label that means fake."),
    "real": texts_flag("--real-label", "WORD", "A label that means real."),
    "image_host": Annotated[
        list[str] | None,
        typer.Option(
            "--image-host",
            metavar="HOST",
            envvar="VERISTREAM_IMAGE_HOSTS",
            help="A host or network of your own that may serve images. May be repeated.",
        ),
    ],
    "encoding": text_flag(
        "--encoding", "NAME", "For a file that is neither UTF-8 nor UTF-16, such as cp1252."
    ),
}
Ordinary = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="A sample of everyday traffic, which counts as real. Repeatable."),
]
TO_SEND = ("events_of", "field", "encoding")
TO_SCORE = (*TO_SEND, "image_host")
LABELLED = (*TO_SCORE, "fake", "real")


def warn(message: str) -> None:
    """Print one line to standard error. A file's text cannot send escapes to the terminal."""
    print(printable(message), file=sys.stderr)


def with_reader(*names: str) -> Callable[[Command], Command]:
    """Give a command the named flags, and hand it their Reader as `reader`."""
    return with_flags("reader", {name: FLAGS[name] for name in names}, _reading)


@contextmanager
def _reading(given: dict[str, Any]) -> Iterator[Reader]:
    """Afterwards say what was missing, and exit with BAD_LINES if any line was skipped."""
    from veristream.fields import parse_fields
    from veristream.settings import Settings
    from veristream.training.loaders import Reader

    settings = given.pop("settings", None) or Settings()
    reader = Reader(
        settings=settings.replace(platform=given.pop("events_of", settings.platform)),
        fields=parse_fields(given.pop("field", ())),
        image_hosts=[host for listed in given.pop("image_host", ()) for host in listed.split(",") if host],
        warn=warn,
        **given,
    )
    yield reader
    warn(reader.tally.summary())
    if reader.tally.bad_lines:
        raise typer.Exit(BAD_LINES)


def started[T](rows: Iterator[T]) -> Iterable[T]:
    """Read the first row now, so that a wrong file fails before a model has been loaded."""
    return chain(list(islice(rows, 1)), rows)


def require_suffix(path: Path | None, *suffixes: str) -> None:
    """Refuse a name that promises another format than the one that would be written."""
    if path and path.suffix.lower() not in ("", ".txt", *suffixes):
        raise SettingsError(
            f"cannot write {path.name} in that format: end its name with {' or '.join(suffixes)}"
        )
