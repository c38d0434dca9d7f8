"""The `veristream` command."""

import io
import logging
import os
import sys
from typing import Annotated, NoReturn

import typer

from veristream.cli import fact_checks, ingest, local, moderate, prepare, scoring, streaming, train
from veristream.errors import VeristreamError
from veristream.terminal import printable

# Plain help, since rich takes longer to import than all the rest; plain tracebacks, which show no values.
app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=False
)
for commands in (local, streaming, ingest, scoring, train, moderate, prepare):
    app.add_typer(commands.app)
app.add_typer(fact_checks.app, name="fact-checks")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("veristream"))
        raise typer.Exit


@app.callback()
def veristream(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A streaming misinformation classifier: posts in on Kafka, verdicts out."""


def main() -> NoReturn:
    """Skips Python's own shutdown, which would wait for a thread that is loading or stuck in native code."""
    status, cause = 1, None
    try:
        app(prog_name="veristream")
    except SystemExit as done:
        status = int(done.code or 0)
    except VeristreamError as error:
        cause = str(error)
    except ModuleNotFoundError as error:  # as in the image for serving
        cause = f"this needs the package {error.name}, which is not installed"
    except BaseException as error:
        sys.excepthook(*sys.exc_info())
        cause = f"unexpected error: {error!r}"
    if cause:
        stderr, sys.stderr = sys.stderr, io.StringIO()  # threads that still run must not bury the cause
        logging.disable()
        print(f"veristream: {printable(cause)}", file=stderr, flush=True)
    for stream in (sys.stderr, sys.stdout):
        try:
            stream.flush()
        except OSError:  # the output is not whole
            status = status or 1
    os._exit(status)


if __name__ == "__main__":
    main()
