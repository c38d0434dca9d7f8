"""Commands for moderators' labels, and for trying a model beside the live one."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from veristream.cli.files import require_suffix
from veristream.cli.options import KAFKA, until_stopped, with_settings
from veristream.errors import InputError, SettingsError
from veristream.terminal import counted, printable, table

if TYPE_CHECKING:
    from veristream.events import Label
    from veristream.settings import Settings

app = typer.Typer()


class Choice(StrEnum):
    fake = "fake"
    real = "real"
    withdraw = "withdraw"


@app.command()
@with_settings(*KAFKA, "start")
def feedback(
    settings: Settings,
    label: Annotated[Choice, typer.Argument(case_sensitive=False)],
    post_ids: Annotated[list[str], typer.Argument(metavar="POST_ID...")],
    moderator: Annotated[str | None, typer.Option(metavar="NAME", help="Who decided.")] = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="Why.")] = None,
) -> None:
    """Label posts as fake or real, or withdraw their labels."""
    import asyncio

    from veristream.moderation.labelling import label_posts

    labels: dict[Choice, Label] = {Choice.fake: "fake", Choice.real: "real"}
    posts = list(dict.fromkeys(post_ids))
    asyncio.run(label_posts(settings, posts, labels.get(label), moderator, note))
    print(f"Sent to {settings.topics.feedback}: {label}, for {counted(len(posts), 'post')}", file=sys.stderr)


@app.command()
@with_settings(*KAFKA, "posts_topic", "page", "platform", "fields", "image_hosts")
def page(settings: Settings) -> None:
    """Serve the moderators' queue until Ctrl-C. Give it the workers' --platform, --field and --image-host."""
    import asyncio

    from veristream.moderation.page import serve_page
    from veristream.stream.worker.logs import configure_logs

    async def serve() -> None:
        async with serve_page(settings) as address:
            print(f"Page     {address}", flush=True)
            await asyncio.Event().wait()

    configure_logs(settings)
    until_stopped(serve())


@app.command()
@with_settings(*KAFKA, "start")
def history(
    settings: Settings,
    post_id: str,
    as_json: Annotated[bool, typer.Option("--json", help="Print each verdict and label whole.")] = False,
) -> None:
    """Show every verdict and label of a post, oldest first. --start shortens the search."""
    import asyncio

    from veristream.moderation import story

    async def collect() -> list[story.Entry]:
        verdicts = story.verdicts_on(settings, [post_id], settings.start or "earliest")
        return [*[one async for one in verdicts], *[one async for one in story.labels_on(settings, post_id)]]

    if not (entries := story.in_order(asyncio.run(collect()))):
        raise InputError(f"The topics have no verdict or label on post {post_id}")
    for entry, line in zip(entries, story.told(entries), strict=True):
        words = f"{line['at']:%Y-%m-%d %H:%M:%S} UTC  {printable(line['words'])}"
        print(entry.model_dump_json(ensure_ascii=True) if as_json else words)


@app.command()
@with_settings(*KAFKA)
def export(settings: Settings, file: Annotated[Path, typer.Argument(dir_okay=False)]) -> None:
    """Write moderators' labels as a file for train, calibrate and evaluate."""
    import asyncio

    from veristream.moderation import archive

    require_suffix(file, ".jsonl", ".ndjson", ".json")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        counts = asyncio.run(archive.export(settings, file))
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}") from None
    print(f"Wrote {file}: {counts['fake']} fake and {counts['real']} real", file=sys.stderr)


@app.command()
@with_settings(*KAFKA, "redis")
def forget(
    settings: Settings,
    post: Annotated[list[str] | None, typer.Option(metavar="ID", help="May be repeated.")] = None,
    author: Annotated[list[str] | None, typer.Option(metavar="ID", help="May be repeated.")] = None,
) -> None:
    """Delete what is held on a post, or on an author and their posts."""
    import asyncio

    from veristream.moderation import archive

    if not (post or author):
        raise SettingsError("Name what to delete with --post or --author")
    count = asyncio.run(archive.forget(settings, set(post or ()), set(author or ())))
    profiles = " and any cached profile" if author and settings.uses_redis else ""
    print(
        f"Deleted {counted(count, 'judgement')}{profiles}. Other topics keep records until they expire.",
        file=sys.stderr,
    )


@app.command()
@with_settings(*KAFKA, "start")
def compare(
    settings: Settings,
    shadow: Annotated[str, typer.Argument(metavar="SHADOW", help="The name given to worker --shadow.")],
    examples: Annotated[int, typer.Option(min=0, help="How many disagreements to list.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Compare a shadow model's decisions with the live model's."""
    import asyncio

    from veristream.moderation import comparison

    if not shadow:
        raise SettingsError("Name the shadow to compare")
    report = asyncio.run(comparison.compare(settings.replace(shadow=shadow), examples=examples))
    print(json.dumps(report) if as_json else "\n".join(_describe(report)))


def _describe(report: dict[str, Any]) -> list[str]:
    def counts(title: str, rows: dict[str, dict[str, int]]) -> list[str]:
        return [
            "",
            table(
                [[title, "flag", "review", "allow"], *([name, *row.values()] for name, row in rows.items())]
            ),
        ]

    def opinion(side: dict[str, Any]) -> str:
        return str(side["decision"]) + ("" if side["score"] is None else f" {side['score']:.2f}")

    lines = [f"{side}: {printable(', '.join(names))}" for side, names in report["models"].items()]
    lines.append(f"The same decision on {report['agreement']:.1%} of {counted(report['compared'], 'post')}")
    lines.append(
        f"Left out: {report['decided_by_match']} decided by a match, "
        f"{report['shadow_only']} without a live verdict"
    )
    lines += counts("shadow:", {f"live {name}": row for name, row in report["decisions"].items()})
    for label, sides in report["labelled"].items():
        if any(sides["live"].values()):
            lines += counts(f"Labelled {label}:", sides)
    if trained := report["labelled_in_training"]:
        lines += ["", f"Not graded: {counted(trained, 'labelled post')} that a model was trained on"]
    if report["disagreements"]:
        lines += ["", "The widest disagreements (live, shadow):"]
    return lines + [
        f"{printable(d['post_id'])}  {opinion(d['live'])}, {opinion(d['shadow'])}"
        for d in report["disagreements"]
    ]
