"""Commands that bring their own Kafka and Redis."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veristream.cli import files
from veristream.cli.fact_checks import Checks, with_checks
from veristream.cli.ingest import LiveStream, Resume, Sample, Url
from veristream.cli.options import SCORING, with_settings
from veristream.errors import InputError, SettingsError
from veristream.terminal import printable

if TYPE_CHECKING:
    from veristream.events import DeadLetter, Post, Verdict
    from veristream.settings import Settings
    from veristream.training.loaders import Reader

app = typer.Typer()

COLOURS = {"flag": "red", "review": "yellow", "allow": "green"}
EXCERPT_CHARS = 60
MAX_LAG = 5000  # posts, at which a live stream waits, since unanswered ones are never deleted


@app.command()
@with_settings("model", "engine", "may_flag", "image_hosts")
@files.with_reader(*files.TO_SEND)
@with_checks()
def demo(
    checks: Checks,
    reader: Reader,
    settings: Settings,
    file: Annotated[Path | None, typer.Argument(help="A file of posts. Default: our examples.")] = None,
) -> None:
    """Start Kafka, Redis and a worker, stream some posts through them, show the verdicts, and stop."""
    from tempfile import TemporaryDirectory

    from more_itertools import peekable

    from veristream import limits
    from veristream.examples import FACT_CHECKS, POSTS
    from veristream.stream.local.demo import stream_posts
    from veristream.stream.local.stack import local_stack
    from veristream.stream.worker.logs import configure_logs
    from veristream.training.loaders.fact_checks import FactCheckReader

    if not (file or checks):
        checks = FactCheckReader(warn=files.warn).read(str(FACT_CHECKS))
    quiet = {} if "log_level" in settings.model_fields_set else {"log_level": "error"}
    settings = settings.replace(fields={}, http="off", **quiet)
    configure_logs(settings)
    table = _Table()
    with TemporaryDirectory(prefix="veristream-") as folder:
        rows = peekable(reader.rows([file or POSTS], labels="ignored"))
        if not rows:  # a wrong file should not have to wait for the servers
            raise InputError(f"{file} has no posts")
        posts = (reader.inlined(row, limits.MESSAGE_BYTES) for row in rows)

        def skip(error: InputError) -> None:
            reader.tally.bad_lines += 1
            files.warn(str(error))

        files.warn("Starting Kafka, Redis and a worker…")
        with local_stack(settings, Path(folder)) as stack:
            stack.run(lambda: stream_posts(stack.settings, table.expect(posts), table.show, skip), checks)
        files.warn(", ".join(f"{count} {name}" for name, count in table.counts.most_common()))


class _Table:
    """Each answer beside the start of its post, and its explanation below."""

    def __init__(self) -> None:
        self.counts = Counter[str]()
        self._excerpts: dict[str | None, str] = {}

    def expect(self, posts: Iterator[Post]) -> Iterator[Post]:
        print(f"{'':7}{'score':>5}  {'post':{EXCERPT_CHARS}}  reasons", flush=True)
        for post in posts:
            text = printable("[picture] " * bool(post.images) + (post.text or post.body)[: 2 * EXCERPT_CHARS])
            self._excerpts[post.id] = text if len(text) <= EXCERPT_CHARS else f"{text[: EXCERPT_CHARS - 1]}…"
            yield post

    def show(self, answer: Verdict | DeadLetter) -> None:
        from rich.cells import set_cell_size

        from veristream.events import Verdict

        outcome, score, codes = "dead", "", []
        if isinstance(answer, Verdict):
            outcome, codes = answer.decision, answer.reasons + answer.degraded
            score = "" if answer.score is None else f"{answer.score:.2f}"
        else:
            codes = [answer.reason]
        self.counts[outcome] += 1
        excerpt = set_cell_size(self._excerpts.get(answer.post_id, ""), EXCERPT_CHARS)
        coloured = typer.style(f"{outcome:7}", fg=COLOURS.get(outcome), bold=True)
        typer.echo(f"{coloured}{score:>5}  {excerpt}  {' '.join(codes)}".rstrip())
        if isinstance(answer, Verdict) and (answer.decision != "allow" or answer.fact_checks):
            typer.secho(f"{'':14}{printable(answer.explanation)}", dim=True)


@app.command()
@with_settings(*SCORING, "prefix", "page", "http")
def up(
    settings: Settings,
    url: Url = None,
    live: Annotated[LiveStream | None, typer.Option("--from", help="Score this live stream.")] = None,
    sample: Sample = 1,
    resume: Resume = True,
    data: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Where the data is kept. Default: your data folder.")
    ] = None,
    kafka_port: Annotated[int, typer.Option(min=1, max=65535, metavar="PORT")] = 9092,
    redis_port: Annotated[int, typer.Option(min=1, max=65535, metavar="PORT")] = 6379,
    max_disk: Annotated[
        float,
        typer.Option(min=0.001, metavar="GB", help="Past this, the oldest answered records are deleted."),
    ] = 10,
) -> None:
    """Run Kafka, Redis, a worker and the moderators' page on this machine until Ctrl-C. The data is kept."""
    from contextlib import nullcontext, suppress

    from platformdirs import user_data_path

    from veristream.moderation.page import check_page, serve_page
    from veristream.pipeline.tasks import in_background
    from veristream.settings.values import OFF
    from veristream.stream.ingest.copier import Copier
    from veristream.stream.ingest.streams import address
    from veristream.stream.local.disk import keep_within
    from veristream.stream.local.stack import local_stack
    from veristream.stream.worker.logs import configure_logs

    configure_logs(settings)
    if live:
        address(live, url)
        settings = settings.replace(platform=live.value)
    elif url or sample < 1:
        raise SettingsError("A URL and --sample need --from bluesky or --from mastodon")
    folder = (data or user_data_path("veristream")).absolute()
    if settings.page != OFF:
        check_page(settings)

    async def serve(local: Settings) -> None:
        def announce(page: str) -> None:
            lines = {"Page": page, "Kafka": local.kafka, "Redis": local.redis_address}
            lines |= {"Metrics": f"http://{local.http}/metrics", "Data": str(folder)}
            print(
                *(f"{name:8} {value}" for name, value in lines.items()),
                "Ready. Ctrl-C stops.",
                sep="\n",
                flush=True,
            )

        async with (
            nullcontext(OFF)
            if local.page == OFF
            else serve_page(local.replace(page_data=folder / "page")) as page
        ):
            announce(page + (" (add ?token= and your token)" if local.page_tokens and page != OFF else ""))
            copiers = [Copier(local, url, sample=sample, max_lag=MAX_LAG)] if live else []
            async with in_background(*(copier.run(resume=resume) for copier in copiers)):
                await keep_within(local, folder, int(max_disk * 10**9))

    files.warn("Starting Kafka, Redis and a worker…")
    with (
        suppress(KeyboardInterrupt),
        local_stack(settings, folder, kafka_port=kafka_port, redis_port=redis_port) as stack,
    ):
        stack.run(lambda: serve(stack.settings))
