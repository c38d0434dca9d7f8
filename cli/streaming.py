"""The commands that work on a cluster."""

import json
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veristream.cli import files
from veristream.cli.options import KAFKA, SCORING, with_settings
from veristream.terminal import counted, printable

if TYPE_CHECKING:
    from veristream.events import DeadLetter, Post, Verdict
    from veristream.settings import Settings
    from veristream.training.loaders import Reader

app = typer.Typer()
WIRING = (*KAFKA, "redis", "posts_topic", "group", "shadow")
WATCH_CHARS = 160


class Stream(StrEnum):
    FLAGGED = "flagged"
    REVIEW = "review"
    VERDICTS = "verdicts"
    DEAD_LETTERS = "dead-letters"


class Only(StrEnum):
    DEGRADED = "degraded"
    DEAD_LETTERS = "dead-letters"
    KILLERS = "killers"


@app.command()
@with_settings(*WIRING, *SCORING, "start", "until", "http")
def worker(settings: Settings) -> None:
    """Score posts from Kafka. Start more workers to scale.

    With --shadow NAME, it tries a model on live traffic, or from --start to --until, in a group and on topics
    of its own.
    """
    if settings.shadow and settings.until:
        return _rescore(settings, [])
    from veristream.moderation.consumer import serve_feedback
    from veristream.stream.worker.logs import configure_logs
    from veristream.stream.worker.service import run_worker

    configure_logs(settings)
    run_worker(settings, feedback=serve_feedback)


@app.command()
@with_settings(*KAFKA, "posts_topic", "shadow")
def topics(
    settings: Settings,
    partitions: Annotated[int, typer.Option(min=1, help="The most workers that can share the posts.")] = 6,
    replication: Annotated[
        int | None, typer.Option(min=1, help="Default: 3, or every broker if fewer.")
    ] = None,
) -> None:
    """Create the missing topics."""
    import asyncio

    from veristream.stream.kafka.topics import create_topics

    created = asyncio.run(create_topics(settings, partitions=partitions, replication=replication))
    for name in filter(None, settings.topics):
        print(f"{'created' if name in created else 'exists':8} {name}")


@app.command()
@with_settings(*WIRING, *SCORING, "start")
def check(settings: Settings) -> None:
    """Try Kafka, Redis, the model and the posts' fields. Changes nothing."""
    import asyncio

    from veristream.stream.worker.check import check

    async def show() -> bool:
        passed = True
        async for ok, part, detail in check(settings):
            print(f"{'ok' if ok else 'FAILED':6} {part:6} {printable(detail)}", flush=True)
            passed &= ok
        return passed

    raise typer.Exit(0 if asyncio.run(show()) else 1)


@app.command()
@with_settings(*KAFKA, "posts_topic")
@files.with_reader(*files.TO_SEND)
def send(
    reader: Reader,
    settings: Settings,
    file: Annotated[Path, typer.Argument(help="A file or folder of posts, or - for standard input.")],
    authors: Annotated[bool, typer.Option("--authors", help="The file holds profiles, to backfill.")] = False,
) -> None:
    """Send a file's posts, or its authors' profiles, to Kafka. Photos are shrunk if the topic needs it."""
    from veristream.errors import InputError
    from veristream.stream.client import Client

    with Client(settings) as client:

        def skip(error: InputError) -> None:
            reader.tally.bad_lines += 1
            files.warn(f"{file}: skipped: {error}")

        if authors:
            sent = client.send_profiles(reader.authors(file))
            print(f"Sent {counted(sent, 'profile')} to {settings.topics.authors}")
        else:
            limit = client.message_limit()
            posts = (reader.inlined(row, limit) for row in reader.rows(file, labels="ignored"))
            print(f"Sent {counted(client.send(posts, on_error=skip), 'post')} to {settings.topics.posts}")


@app.command()
@with_settings(*KAFKA, "start", "until", "shadow")
def watch(
    settings: Settings,
    stream: Annotated[Stream, typer.Argument(help="What to follow.")] = Stream.FLAGGED,
    as_json: Annotated[bool, typer.Option("--json", help="Print each record whole.")] = False,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
) -> None:
    """Follow the flagged posts. Starts an hour ago, unless --start says otherwise."""
    from datetime import UTC, datetime, timedelta

    from veristream.stream.client import Client

    start = settings.start or datetime.now(UTC) - timedelta(hours=1)
    with Client(settings) as client:
        feed = getattr(client, stream.name.lower())(start=start, until=settings.until)
        for event in islice(feed, count):
            # Escaped to ASCII, since a terminal also acts on some characters that JSON allows.
            print(json.dumps(event.model_dump(mode="json")) if as_json else _line(event), flush=True)


@app.command()
@with_settings(*WIRING, *SCORING, "start", "until")
def rescore(
    settings: Settings,
    only: Annotated[
        list[Only] | None,
        typer.Option(
            help="Only such posts. Those that killed workers are left out unless named. Repeatable."
        ),
    ] = None,
) -> None:
    """Score the posts from --start to --until again. The workers can keep running."""
    _rescore(settings, only or [])


def _rescore(settings: Settings, only: list[Only]) -> None:
    from veristream.stream.worker.logs import configure_logs
    from veristream.stream.worker.rescore import rescore

    configure_logs(settings)
    done = rescore(settings, only=[kind.value for kind in only])
    print(f"{done.verdicts} verdicts ({done.degraded} degraded) and {done.dead_letters} dead letters")
    if done.killers_skipped:
        print(f"{done.killers_skipped} posts that killed workers were left out: --only killers tries them")
    if done.expired:
        print(f"{done.expired} posts are no longer on {settings.topics.posts}")


def _wordless(post: Post) -> str:
    return post.quoted or ("(pictures)" if post.images else "")


def _line(event: Verdict | DeadLetter) -> str:
    from veristream.events import DeadLetter, FlaggedPost

    if isinstance(event, DeadLetter):
        at, what = event.failed_at, event.reason
        words = f"{event.source.partition}:{event.source.offset} {event.detail}"
    else:
        score = "none" if event.score is None else f"{event.score:.2f}"
        at, what = event.scored_at, f"{event.decision} {score} {event.decided_by}"
        text = (
            (event.post.text or event.post.body or _wordless(event.post))
            if isinstance(event, FlaggedPost)
            else ""
        )
        words = f"{event.post_id[:40]} [{' '.join(event.reasons + event.degraded)}] {text[:WATCH_CHARS]}"
        words += event.explanation and f" | {event.explanation}"
    return f"{at:%H:%M:%S}  {printable(what):21}  {printable(words)}"
