"""The flags that commands share. Passwords have no flag, since other users can read a command line."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from veristream.errors import SettingsError

Command = Callable[..., None]


def _text(flag: str, metavar: str, about: str) -> Any:
    return Annotated[str | None, typer.Option(flag, metavar=metavar, help=about)]


def _texts(flag: str, metavar: str, about: str) -> Any:
    return Annotated[list[str] | None, typer.Option(flag, metavar=metavar, help=f"{about} May be repeated.")]


FLAGS = {
    "kafka": _text("--kafka", "HOST:PORT,...", "Kafka's brokers. Default: 127.0.0.1:9092."),
    "redis": _text("--redis", "URL", "Redis, or off. Default: redis://127.0.0.1:6379."),
    "prefix": _text("--prefix", "TEXT", "Put before every topic, the group and every Redis key."),
    "group": _text("--group", "NAME", "The workers' consumer group."),
    "posts_topic": _text("--posts-topic", "NAME", "The input topic."),
    "start": _text("--start", "WHEN", "Where to begin: earliest, latest, a time, or a span ago such as 2h."),
    "until": _text("--until", "WHEN", "Where to end: now, a time, or a span ago such as 30m."),
    "fields": _texts("--field", "OURS=THEIRS", "Where a field is in your data: text=payload.message."),
    "model": _text("--model", "NAME|FOLDER", "A shipped model or a bundle's folder."),
    "engine": _text("--engine", "NAME", "auto, reference, plain, int8 or cuda."),
    "may_flag": Annotated[
        bool | None,
        typer.Option("--flag/--no-flag", help="With --no-flag, each model flag becomes a review."),
    ],
    "shadow": _text("--shadow", "NAME", "A shadow model's name: it has its own group and topics."),
    "image_hosts": _texts("--image-host", "HOST", "A host of your own that may serve images."),
    "http": _text("--http", "HOST:PORT", "Health and metrics, or off. Default: 127.0.0.1:9464."),
    "page": _text("--page", "HOST:PORT", "The live page, or off. Default: 127.0.0.1:8080."),
    "set": _texts("--set", "NAME=VALUE", "Any other setting. Each is also read from VERISTREAM_NAME."),
}
KAFKA = ("kafka", "prefix")
SCORING = ("model", "engine", "may_flag", "fields", "image_hosts")


def with_settings(*names: str) -> Callable[[Command], Command]:
    """Give a command the named flags and `--set`, and hand it their Settings as `settings`.

    @app.command()
    @with_settings(*KAFKA, "redis")
    def forget(settings: "Settings", post_id: str) -> None: ...
    """
    flags = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=FLAGS[name])
        for name in dict.fromkeys((*names, "set"))
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            from veristream.settings import Settings

            given = {flag.name: value for flag in flags if (value := arguments.pop(flag.name)) is not None}
            others = _pairs(given.pop("set", []))
            command(settings=Settings(**others | given), **arguments)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "settings"]
        run.__signature__ = inspect.Signature(own + flags)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in own + flags}
        return run

    return decorate


def _pairs(items: list[str]) -> dict[str, str]:
    pairs = [item.partition("=") for item in items]
    if not all(equals for _, equals, _ in pairs):
        raise SettingsError("--set takes NAME=VALUE, such as author_ttl=3600")
    return {name.lower().replace("-", "_"): value for name, _, value in pairs}
