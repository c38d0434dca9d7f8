"""The flags that commands share. Passwords have no flag, since other users can read a command line."""

import functools
import inspect
import signal
from annotationlib import Format
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Annotated, Any

import typer

from veristream.errors import SettingsError

Command = Callable[..., None]


def text_flag(flag: str, metavar: str, about: str) -> Any:
    return Annotated[str | None, typer.Option(flag, metavar=metavar, help=about)]


def texts_flag(flag: str, metavar: str, about: str) -> Any:
    return Annotated[list[str] | None, typer.Option(flag, metavar=metavar, help=f"{about} May be repeated.")]


FLAGS = {
    "kafka": text_flag("--kafka", "HOST:PORT,...", "Kafka's brokers. Default: 127.0.0.1:9092."),
    "redis": text_flag("--redis", "URL", "Redis, or off. Default: redis://127.0.0.1:6379."),
    "prefix": text_flag("--prefix", "TEXT", "Put before every topic, the group and every Redis key."),
    "group": text_flag("--group", "NAME", "The workers' consumer group."),
    "posts_topic": text_flag("--posts-topic", "NAME", "The input topic."),
    "start": text_flag(
        "--start", "WHEN", "Where to begin: earliest, latest, a time, or a span ago such as 2h."
    ),
    "until": text_flag("--until", "WHEN", "Where to end: now, a time, or a span ago such as 30m."),
    "fields": texts_flag("--field", "OURS=THEIRS", "Where a field is in your data: text=payload.message."),
    "platform": text_flag("--platform", "NAME", "The input is the own events of bluesky, mastodon or x."),
    "model": text_flag("--model", "NAME|FOLDER", "A shipped model or a bundle's folder."),
    "engine": text_flag("--engine", "NAME", "auto, reference, plain, int8 or cuda."),
    "may_flag": Annotated[
        bool | None,
        typer.Option(
            "--flag/--no-flag", help="With --no-flag, a flag by the model or a fact-check is a review."
        ),
    ],
    "shadow": text_flag("--shadow", "NAME", "A shadow model's name: it has its own group and topics."),
    "image_hosts": texts_flag("--image-host", "HOST", "A host of your own that may serve images."),
    "http": text_flag("--http", "HOST:PORT", "Health and metrics, or off. Default: 127.0.0.1:9464."),
    "page": text_flag("--page", "HOST:PORT", "The moderators' page, or off. Default: 127.0.0.1:8080."),
    "set": texts_flag("--set", "NAME=VALUE", "Any other setting. Each is also read from VERISTREAM_NAME."),
}
KAFKA = ("kafka", "prefix")
SCORING = ("model", "engine", "may_flag", "platform", "fields", "image_hosts")


def with_settings(*names: str) -> Callable[[Command], Command]:
    """Give a command the named flags and `--set`, and hand it their Settings as `settings`.

    @app.command()
    @with_settings(*KAFKA, "redis")
    def forget(settings: Settings, post_id: str) -> None: ...
    """

    def build(given: dict[str, Any]) -> AbstractContextManager[object]:
        from veristream.settings import Settings

        others = _pairs(given.pop("set", []))
        return nullcontext(Settings(**others | given))

    return with_flags("settings", {name: FLAGS[name] for name in (*names, "set")}, build)


def with_flags(
    parameter: str, flags: dict[str, Any], build: Callable[[dict[str, Any]], AbstractContextManager[object]]
) -> Callable[[Command], Command]:
    """Replace one of a command's parameters with flags.

    `build` makes its value from those that are given, and from `settings` if an outer decorator made them.
    """
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in flags.items()
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: value for name in flags if (value := arguments.pop(name)) is not None}
            given |= {"settings": arguments["settings"]} if "settings" in arguments else {}
            with build(given) as built:
                command(**{parameter: built}, **arguments)

        # The parameter's type is imported only for type checkers, to keep `--help` quick.
        signature = inspect.signature(command, annotation_format=Format.FORWARDREF)
        own = [one for one in signature.parameters.values() if one.name != parameter]
        run.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
        run.__annotations__ = {one.name: one.annotation for one in own + added}
        return run

    return decorate


def until_stopped(service: Coroutine[Any, Any, None]) -> None:
    """Run until Ctrl-C or SIGTERM, and close it in order."""
    import asyncio

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with suppress(KeyboardInterrupt):
        asyncio.run(service)


def _pairs(items: list[str]) -> dict[str, str]:
    pairs = [item.partition("=") for item in items]
    if not all(equals for _, equals, _ in pairs):
        raise SettingsError("--set takes NAME=VALUE, such as author_ttl=3600")
    return {name.lower().replace("-", "_"): value for name, _, value in pairs}
