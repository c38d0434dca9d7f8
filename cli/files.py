"""The options of every command that reads a file of posts."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from veristream.terminal import printable

if TYPE_CHECKING:
    from veristream.training.loaders import Reader

BAD_LINES = 3  # the exit status when the work was done, but for some lines

Fields = Annotated[
    list[str] | None,
    typer.Option(
        "--field",
        metavar="OURS=THEIRS",
        help="Where the file keeps one of our fields, as text=message or author.id=user.id. May be repeated.",
    ),
]
FakeLabels = Annotated[
    list[str] | None,
    typer.Option("--fake-label", metavar="WORD", help="A label that means fake. May be repeated."),
]
RealLabels = Annotated[
    list[str] | None,
    typer.Option("--real-label", metavar="WORD", help="A label that means real. May be repeated."),
]
ImageHosts = Annotated[
    list[str] | None,
    typer.Option(
        "--image-host",
        metavar="HOST",
        envvar="VERISTREAM_IMAGE_HOSTS",
        help="A host or network of your own that may serve images. May be repeated.",
    ),
]
Encoding = Annotated[
    str | None,
    typer.Option(
        "--encoding",
        metavar="NAME",
        help="For a file that is neither UTF-8 nor UTF-16, such as cp1252.",
    ),
]


def warn(message: str) -> None:
    """Print one line to standard error. A file's text cannot send escapes to the terminal."""
    print(printable(message), file=sys.stderr)


@contextmanager
def reading(
    fields: list[str] | None = None,
    fake: list[str] | None = None,
    real: list[str] | None = None,
    image_hosts: list[str] | None = None,
    encoding: str | None = None,
) -> Iterator["Reader"]:
    """Yield a reader. Afterwards say what was missing, and exit with BAD_LINES if any line was skipped."""
    from veristream.fields import parse_fields
    from veristream.training.loaders import Reader

    hosts = [host for listed in image_hosts or () for host in listed.split(",") if host]
    reader = Reader(
        fields=parse_fields(fields or ()),
        fake=fake or (),
        real=real or (),
        image_hosts=hosts,
        encoding=encoding,
        warn=warn,
    )
    yield reader
    warn(reader.tally.summary())
    if reader.tally.bad_lines:
        raise typer.Exit(BAD_LINES)
