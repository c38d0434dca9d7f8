"""The `veristream` command."""

import sys
from typing import Annotated

import typer

from veristream.cli import local, moderate, scoring, streaming, train
from veristream.cli.exit import leave
from veristream.errors import VeristreamError
from veristream.terminal import printable

# Plain help, since rich takes longer to import than all the rest; plain tracebacks, which show no values.
app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=False
)
for commands in (local, streaming, scoring, train, moderate):
    app.add_typer(commands.app)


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


def main() -> None:
    try:
        app(prog_name="veristream")
    except VeristreamError as error:
        print(f"veristream: {printable(str(error))}", file=sys.stderr)
        leave(1)


if __name__ == "__main__":
    main()
