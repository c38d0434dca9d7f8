"""The command that copies a live stream, and the flags that it shares with `up`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from veristream.cli import files
from veristream.cli.options import KAFKA, until_stopped, with_settings

if TYPE_CHECKING:
    from veristream.settings import Settings

app = typer.Typer()


class LiveStream(StrEnum):
    BLUESKY = "bluesky"
    MASTODON = "mastodon"


Url = Annotated[
    str | None,
    typer.Argument(metavar="[URL]", help="The Mastodon server, or another Jetstream than Bluesky's own."),
]
Sample = Annotated[
    float,
    typer.Option(min=0.000001, max=1, metavar="SHARE", help="Take only this share of the stream's posts."),
]
Resume = Annotated[bool, typer.Option(help="Go on from where Bluesky's stream last stopped, or begin now.")]


@app.command()
@with_settings(*KAFKA, "posts_topic", "group")
def ingest(
    settings: Settings,
    platform: LiveStream,
    url: Url = None,
    sample: Sample = 1,
    resume: Resume = True,
    max_lag: Annotated[
        int | None, typer.Option(min=1, metavar="POSTS", help="Wait while the workers are so far behind.")
    ] = None,
) -> None:
    """Copy a live stream to the input topic until Ctrl-C. Give the workers the same --platform."""
    from veristream.stream.ingest.copier import Copier
    from veristream.stream.worker.logs import configure_logs

    configure_logs(settings)
    copier = Copier(settings.replace(platform=platform.value), url, sample=sample, max_lag=max_lag)
    until_stopped(copier.run(resume=resume))
    files.warn(copier.summary())
