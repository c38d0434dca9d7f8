"""The command that fetches and converts models ahead of need."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veristream.cli.options import with_settings
from veristream.errors import SettingsError

if TYPE_CHECKING:
    from veristream.settings import Settings

app = typer.Typer()


@app.command()
@with_settings("model")
def prepare(
    settings: Settings,
    folder: Annotated[Path, typer.Argument(file_okay=False, help="It may already hold other models.")],
) -> None:
    """Write a model and the claim matcher to FOLDER, to serve on a CPU without torch or a network."""
    from veristream.models.claims.models import ClaimModels
    from veristream.models.classifier import Classifier

    os.environ["VERISTREAM_CACHE"] = str(folder.resolve())
    try:
        Classifier.load(settings.model, engine="int8")
        ClaimModels(engine="int8").prepare()
    except OSError as error:
        raise SettingsError(f"Cannot write to {folder}: {error.strerror}") from None
    print(f"Serve it with VERISTREAM_CACHE={folder}")
