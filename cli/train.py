"""The commands that make models: train, learn, calibrate and papers."""

import json
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from veristream.cli import files
from veristream.cli.options import KAFKA, with_settings
from veristream.errors import SettingsError

if TYPE_CHECKING:
    from veristream.models.bundle import Bundle
    from veristream.settings import Settings
    from veristream.training.loaders import Reader

app = typer.Typer()

Arch = StrEnum("Arch", {name: name for name in ("fusion", "clip-lora", "efnd")})  # type: ignore[misc]
Split = StrEnum("Split", ["auto", "group", "time"])

Sources = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files or folders of posts.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")]
FlagBudget = Annotated[
    float, typer.Option(metavar="SHARE", help="The share of real posts that may be flagged.")
]
ReviewBudget = Annotated[
    float, typer.Option(metavar="SHARE", help="The share of real posts that may be flagged or reviewed.")
]
Prevalence = Annotated[
    float | None,
    typer.Option(metavar="SHARE", help="The share of fakes in your traffic. Default: the file's."),
]


@app.command()
@with_settings("engine")
@files.with_reader(*files.LABELLED)
def train(
    reader: Reader,
    settings: Settings,
    sources: Sources,
    out: Out,
    arch: Annotated[Arch, typer.Option(help="The architecture.")] = Arch("fusion"),  # noqa: B008
    backbone: Annotated[
        str | None,
        typer.Option(metavar="NAME|FOLDER", help="A CLIP, SigLIP or ALIGN checkpoint, at full size."),
    ] = None,
    start_from: Annotated[
        str | None, typer.Option(metavar="NAME|FOLDER", help="Build on a model, such as default.")
    ] = None,
    split: Annotated[Split, typer.Option(help="Hold rows out by group or by time.")] = Split("auto"),  # noqa: B008
    epochs: Annotated[int | None, typer.Option(min=1, help="At most. Default: clip-lora 2, efnd 8.")] = None,
    rank: Annotated[int, typer.Option(min=1, help="clip-lora's rank.")] = 16,
    reposts: Annotated[
        int, typer.Option(min=0, help="Rows kept for one picture in a group; 0 keeps all.")
    ] = 5,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    ordinary: files.Ordinary = None,
    distil: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="First make a new compact encoder, whose wording score learns from FILE."
        ),
    ] = None,
    network_start: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], help="Your platform's first day. Default: Twitter's."),
    ] = None,
    flag_budget: FlagBudget = 0.01,
    review_budget: ReviewBudget = 0.10,
    prevalence: Prevalence = None,
) -> None:
    """Train a model on labelled posts. After an interruption, the same command resumes."""
    from veristream.models.bundle import NETWORK_START, Bundle
    from veristream.training.fitting.recipe import Recipe
    from veristream.training.fitting.thresholds import Budgets
    from veristream.training.train import check_out, train

    budgets = Budgets(flag_budget, review_budget, prevalence)
    inherited = Bundle.open(start_from).manifest.network_start if start_from else NETWORK_START
    recipe = Recipe(
        arch=cast(Any, arch.value),
        backbone=backbone,
        start_from=start_from,
        epochs=epochs,
        rank=rank,
        split=cast(Any, split.value),
        reposts=reposts,
        seed=seed,
        engine=settings.engine,
        network_start=network_start.replace(tzinfo=UTC) if network_start else inherited,
    )
    encoder = None
    if distil:
        if recipe.arch != "fusion" or start_from:
            raise SettingsError("--distil makes a new encoder for fusion, without --start-from")
        from veristream.training.distil import distil as make

        check_out(out)
        encoder = make(reader, sources, distil, recipe)
    bundle = train(reader, sources, out, recipe, budgets, ordinary=ordinary or (), encoder=encoder)
    validation = cast(dict[str, dict[str, Any]], bundle.manifest.metrics["validation"])
    for name, figures in validation.items():
        files.warn(f"Validation, {name}: " + ", ".join(f"{key} {value}" for key, value in figures.items()))
    _written(bundle)


@app.command()
@with_settings(*KAFKA, "model", "engine")
@files.with_reader(*files.LABELLED)
def learn(
    reader: Reader,
    settings: Settings,
    out: Out,
    sources: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Default: the moderators' labels on the cluster."),
    ] = None,
    ordinary: files.Ordinary = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Correct a model with moderators' labels, and say whether the result is better."""
    import asyncio

    from veristream.models.bundle import Bundle
    from veristream.moderation.archive import export
    from veristream.training import learning

    with TemporaryDirectory() as folder:
        if not sources:
            asyncio.run(export(settings, exported := Path(folder) / "labels.jsonl"))
        result = learning.learn(
            reader, sources or [exported], out, settings.model, settings.engine, ordinary or ()
        )
    print(json.dumps(result, indent=2) if as_json else "\n".join(learning.as_lines(result)))
    _written(Bundle.open(out))


@app.command()
@with_settings("model", "engine")
@files.with_reader(*files.LABELLED)
def calibrate(
    reader: Reader,
    settings: Settings,
    sources: Sources,
    out: Out,
    review_share: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Ignore labels, and hold this share of the posts for moderators."),
    ] = None,
    flag_budget: FlagBudget = 0.01,
    review_budget: ReviewBudget = 0.10,
    prevalence: Prevalence = None,
) -> None:
    """Copy a model with new thresholds, from your labels or from unlabelled traffic."""
    from veristream.training.calibrate import calibrate
    from veristream.training.fitting.thresholds import Budgets

    target = Budgets(flag_budget, review_budget, prevalence) if review_share is None else review_share
    _written(calibrate(reader, sources, settings.model, out, target, settings.engine))


@app.command()
@files.with_reader()
def papers(
    reader: Reader,
    data: Annotated[
        Path, typer.Argument(metavar="DIR", help="Holds SET/train.* and SET/test.* for each set.")
    ],
    out: Out,
    only: Annotated[str, typer.Option(metavar="REGEX", help="Run just these, as efnd/politifact.")] = "",
    align: Annotated[
        str | None, typer.Option(metavar="NAME|FOLDER", help="An ALIGN checkpoint, to probe beside SigLIP 2.")
    ] = None,
) -> None:
    """Rerun the two papers' tables beside our model. Finished runs are kept in the output folder."""
    from veristream.training.papers.runs import Runs
    from veristream.training.papers.tables import tables

    runs = Runs(reader, data, out, align)
    runs.run(only)
    print(tables(runs))


def _written(bundle: Bundle) -> None:
    thresholds = bundle.manifest.policy
    flag, review = ("never" if at > 1 else f"from {at:.3f}" for at in (thresholds.flag, thresholds.review))
    files.warn(f"Wrote {bundle.folder}: flag {flag}, review {review}; {thresholds.method}")
