"""The commands that score files: classify, evaluate and replay."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from veristream.cli import files
from veristream.cli.fact_checks import Checks, with_checks
from veristream.cli.options import KAFKA, with_settings
from veristream.errors import ServiceError, SettingsError
from veristream.terminal import printable

if TYPE_CHECKING:
    from veristream.events import Verdict
    from veristream.models.classifier import Classifier
    from veristream.settings import Settings
    from veristream.training.evaluation import Evaluation
    from veristream.training.loaders import Reader
    from veristream.training.predictions import Predictions
    from veristream.training.rows import Row

app = typer.Typer()

Sources = Annotated[
    list[Path], typer.Argument(metavar="FILE...", help="Files or folders of posts, or - for standard input.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the figures as one JSON object.")]
Prevalence = Annotated[
    float,
    typer.Option(min=0, max=1, metavar="SHARE", help="The share of fakes at which to expect precision."),
]
PredictionsPath = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Write each row's prediction, as .csv, .tsv, .jsonl or .parquet."),
]
ReportPath = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write one HTML file with curves and the worst mistakes.")
]
KeepSeen = Annotated[bool, typer.Option("--keep-seen", help="Also count rows that the model was trained on.")]
By = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="Also give the figures for each value of this column. Repeatable."),
]


@app.command()
@with_settings("model", "engine", "may_flag")
@files.with_reader(*files.TO_SCORE)
@with_checks()
def classify(
    checks: Checks,
    reader: Reader,
    settings: Settings,
    sources: Sources,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the verdicts here, as .jsonl or .parquet.")
    ] = None,
) -> None:
    """Score posts without a broker: one verdict a line, in input order."""
    from veristream.training.loaders.fact_checks import matching

    files.require_suffix(out, ".jsonl", ".ndjson", ".parquet")
    _check_writable(sources, out)
    rows = files.started(reader.rows(sources, "ignored"))
    with matching(checks, settings.engine, files.warn) as matcher:
        model = _classifier(settings)
        with _verdict_writer(out) as write:
            for _, _, verdict in reader.verdicts(rows, model, matcher, settings):
                write(verdict)


@app.command()
@with_settings("model", "engine")
@files.with_reader(*files.LABELLED)
@with_checks()
def evaluate(
    checks: Checks,
    reader: Reader,
    settings: Settings,
    sources: Sources,
    as_json: AsJson = False,
    prevalence: Prevalence = 0.05,
    predictions: PredictionsPath = None,
    report: ReportPath = None,
    keep_seen: KeepSeen = False,
    by: By = None,
    ordinary: files.Ordinary = None,
) -> None:
    """Measure a model on labelled posts, or with --fact-checks the matching on posts that have `matches`."""
    from veristream.training.evaluation import Evaluation
    from veristream.training.loaders.fact_checks import matching
    from veristream.training.match_evaluation import DEPTH, MatchEvaluation

    _check_outputs([*sources, *(ordinary or ())], predictions, report)
    labelled = files.started(reader.rows(sources, "optional" if checks else "required"))
    rows = chain(labelled, files.started(reader.rows(ordinary or (), "ordinary")))
    model, matches = _classifier(settings), MatchEvaluation(checks.keys(), by or ())
    with (
        matching(checks, settings.engine, files.warn) as matcher,
        _predictions(predictions) as out,
        _counter("Scored") as tick,
    ):
        evaluation = Evaluation(
            model.thresholds, model.trained_on, keep_seen=keep_seen, predictions=out, by=by or ()
        )
        for row, item, verdict in reader.verdicts(rows, model, matcher, settings):
            if matcher:
                nearest = matcher.nearest([item], DEPTH)[0] if row.matches else []
                matches.add(row, verdict, nearest)
            if row.label and evaluation.counts(item):
                evaluation.add(row, verdict)
            elif out and not row.label:
                out.write(row, verdict, model.thresholds.fake)
            tick()
    figures = evaluation.figures(prevalence) if evaluation.scores or report or not checks else {}
    _show(
        evaluation,
        figures | ({"matches": matches.figures()} if checks else {}),
        reader,
        sources,
        report,
        as_json,
    )


@app.command()
@with_settings(*KAFKA, "posts_topic", "model")
@files.with_reader(*files.LABELLED)
def replay(
    reader: Reader,
    settings: Settings,
    sources: Sources,
    rate: Annotated[
        float | None,
        typer.Option(min=0.001, metavar="N", help="Posts a second. Default: as fast as they go."),
    ] = None,
    timeout: Annotated[
        float,
        typer.Option(min=0.1, metavar="SECONDS", help="Give a post up when no answer comes for so long."),
    ] = 60,
    as_json: AsJson = False,
    prevalence: Prevalence = 0.05,
    predictions: PredictionsPath = None,
    report: ReportPath = None,
    keep_seen: KeepSeen = False,
    by: By = None,
) -> None:
    """Measure the running workers on labelled posts, through Kafka. --model names what they serve."""
    import asyncio
    from functools import partial

    from veristream.models.bundle import Bundle
    from veristream.training.evaluation import Evaluation
    from veristream.training.replay import KEYS_ONLY, Replay

    _check_outputs(sources, predictions, report)
    bundle = Bundle.open(settings.model)
    run = Replay(settings, rate=rate, timeout=timeout)
    samples = reader.samples(files.started(reader.rows(sources, "required")), KEYS_ONLY)
    with _predictions(predictions) as out, _counter("Answered") as tick:
        thresholds = bundle.manifest.policy
        evaluation = Evaluation(
            thresholds, bundle.trained_on, keep_seen=keep_seen, predictions=out, by=by or ()
        )

        def add(row: Row, verdict: Verdict) -> None:
            evaluation.add(row, verdict)
            tick()

        rows = (row for row, sample in samples if evaluation.counts(sample))
        asyncio.run(run.run(rows, partial(reader.inlined, counted=True), add))
    figures = evaluation.figures(prevalence) | run.figures()
    expected = f"{bundle.id.name} {bundle.id.version}"
    figures["warnings"] = [
        f"Warning: workers serve {served}, but the threshold and the training rows are those of "
        f"{expected}. Pass the workers' bundle as --model."
        for served in figures["models"]
        if served != expected
    ]
    _show(evaluation, figures, reader, sources, report, as_json)
    if lost := len(figures["unanswered"]):
        raise ServiceError(f"{lost} of {figures['sent']} posts got no answer")
    reader.tally.bad_lines += len(figures["dead_letters"])


def _classifier(settings: Settings) -> Classifier:
    from veristream.models.classifier import Classifier

    return Classifier.load(settings.model, engine=settings.engine, may_flag=settings.may_flag, warm=False)


def _check_outputs(sources: list[Path], predictions: Path | None, report: Path | None) -> None:
    files.require_suffix(predictions, ".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")
    files.require_suffix(report, ".html", ".htm")
    _check_writable(sources, predictions, report)


def _check_writable(sources: list[Path], *outputs: Path | None) -> None:
    """Fail before the work, and never write over an input."""
    taken = [source.resolve() for source in sources]
    for path in filter(None, outputs):
        if path.resolve() in taken or (path.exists() and path.resolve().parent in taken):
            raise SettingsError(f"{path} is also an input or another output: choose a new name")
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise SettingsError(f"cannot write {path}: give a file in a folder that exists and is writable")
        taken.append(path.resolve())


@contextmanager
def _verdict_writer(path: Path | None) -> Iterator[Callable[[Verdict], None]]:
    if path and path.suffix.lower() == ".parquet":
        from veristream.training.parquet import parquet_verdicts

        with parquet_verdicts(path) as write:
            yield write
        return
    with path.open("w", encoding="ascii") if path else nullcontext(sys.stdout) as file:
        yield lambda verdict: print(verdict.model_dump_json(ensure_ascii=True), file=file)
        file.flush()


def _predictions(path: Path | None) -> AbstractContextManager[Predictions | None]:
    from veristream.training.predictions import Predictions

    return Predictions.open(path) if path else nullcontext()


@contextmanager
def _counter(verb: str) -> Iterator[Callable[[], None]]:
    """Count rows on a terminal. The total is unknown, since files are streamed."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), f"{verb} {{task.completed:,.0f}} rows", TimeElapsedColumn())
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task(verb, total=None)
        yield lambda: bar.advance(task)


def _show(
    evaluation: Evaluation,
    figures: dict[str, Any],
    reader: Reader,
    sources: list[Path],
    report: Path | None,
    as_json: bool,
) -> None:
    from veristream.training.summary import as_lines

    figures |= reader.tally.losses()
    if as_json:
        print(json.dumps(figures, indent=2))
        for warning in figures.get("warnings", ()):
            files.warn(warning)
    else:
        for line in as_lines(figures):
            print(line if line.isprintable() else printable(line))
    if report:
        from veristream.training.report import render

        page = render(", ".join(source.name for source in sources), evaluation, figures, reader)
        report.write_text(page, "utf-8", "replace")
        files.warn(f"Wrote {report}")
