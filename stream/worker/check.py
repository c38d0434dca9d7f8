"""A read-only trial of the wiring: Kafka, Redis, the model, and the shape of the posts."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from veristream.codes import Failure
from veristream.errors import InputError, PostError, ServiceError, VeristreamError
from veristream.events import Author, Post
from veristream.models.classifier import Classifier
from veristream.pipeline.profiles import ProfileCache
from veristream.settings import Settings
from veristream.sources.field_map import mapped
from veristream.sources.parser import Parser
from veristream.sources.platforms import recognised
from veristream.stream.fact_checks import stored
from veristream.stream.kafka.producer import Producer
from veristream.stream.kafka.reader import TopicReader
from veristream.stream.kafka.records import value_of
from veristream.stream.kafka.topics import describe, require_topics
from veristream.stream.worker.partitions import first_offsets
from veristream.stream.worker.parts import load_model

SAMPLE = 100
PATHS_SHOWN = 40


class CheckResult(NamedTuple):
    ok: bool
    part: str
    detail: str


async def check(settings: Settings) -> AsyncIterator[CheckResult]:
    """Try each part, and go on past those that fail."""
    model = load_model(settings)
    try:
        yield (kafka := await _attempt("kafka", _kafka(settings)))
        if kafka.ok:
            yield await _attempt("topics", _topics(settings))
            if settings.topics.fact_checks:
                yield await _attempt("claims", _fact_checks(settings))
            if count := await _input_partitions(settings):
                yield await _attempt("group", _group(settings, count))
                yield await _attempt("posts", _posts(settings))
        if settings.schema_registry:
            yield await _attempt("schema", _registry(settings))
        yield await _attempt("redis", _redis(settings))
        yield await _attempt("model", _model(model))
    finally:
        model.cancel()


async def _attempt(part: str, trial: Awaitable[str]) -> CheckResult:
    try:
        return CheckResult(True, part, await trial)
    except VeristreamError as error:
        return CheckResult(False, part, str(error))


async def _kafka(settings: Settings) -> str:
    await describe(settings, [])
    return settings.kafka


async def _input_partitions(settings: Settings) -> int:
    with suppress(VeristreamError):  # reported under "topics"
        return sum((await describe(settings, [settings.topics.posts])).values())
    return 0


async def _topics(settings: Settings) -> str:
    found = await require_topics(settings, *settings.topics.required)
    async with Producer(settings):  # an idempotent producer starts only if it may write
        return ", ".join(f"{name} ({count})" for name, count in sorted(found.items()))


async def _fact_checks(settings: Settings) -> str:
    """A worker runs without them, so that is no failure."""
    try:
        return f"{len(await stored(settings)):,} fact-checks on {settings.topics.fact_checks}"
    except ServiceError as error:
        return f"fact-checks are off: {error}"


async def _group(settings: Settings, count: int) -> str:
    new = await first_offsets(settings, count)
    return f"{settings.group_id} " + (f"is new and starts at {settings.first}" if new else "resumes")


async def _registry(settings: Settings) -> str:
    from veristream.sources.registry.client import check

    await asyncio.to_thread(check, settings)
    return str(settings.schema_registry)


async def _redis(settings: Settings) -> str:
    async with ProfileCache(settings) as cache:
        await cache.check()
    return settings.redis_address if settings.uses_redis else "off: a post has only its own author fields"


async def _model(loading: asyncio.Future[Classifier]) -> str:
    model = (await loading).model
    return f"{model.name} {model.version}"


async def _posts(settings: Settings) -> str:
    """Say which fields the newest messages have. Fail if most would be dead letters."""
    fields, degraded, dead, paths, shapes = (Counter[str]() for _ in range(5))
    parser, matched, skipped, total = Parser.of(settings), set[str](), 0, 0
    async with TopicReader(settings, settings.topics.posts, until="end", last=SAMPLE) as reader:
        async for messages in reader:
            for message in (message for message in messages if message.value is not None):
                record, total = {}, total + 1
                await parser.registry.learn(message.value)
                try:
                    record = parser.decode(value_of(message))
                    matched.update(mapped(record, parser.fields))
                    shapes.update(filter(None, [recognised(record)]))
                    posts = parser.posts(message.value)
                except PostError as error:
                    posts = [error]
                skipped += not posts
                for parsed in posts:
                    if isinstance(parsed, PostError):
                        dead[parsed.code] += 1
                        paths.update(_paths(record) if record else ())
                    else:
                        fields.update(_present(parsed[0]))
                        degraded.update(parsed[1].keys())
    if not total:
        return "the topic is empty, so no fields were seen"
    parts = {"have": fields, "would be degraded by": degraded, "would be dead letters by": dead}
    notes = [
        f"{verb} " + ", ".join(f"{name} ({count})" for name, count in counts.most_common())
        for verb, counts in parts.items()
        if counts
    ]
    notes += [f"hold no post ({skipped})"] if skipped else []
    if unmatched := [name for name in settings.fields if name not in matched]:
        notes.append(f"the field map found nothing for {', '.join(unmatched)}")
    summary = f"the newest {total} messages {'; '.join(notes)}"
    failing = dead.total() > fields["id"]
    if platform := next((name for name, _ in shapes.most_common() if name != settings.platform), None):
        summary += f". {shapes[platform]} look like events of {platform}: use --platform {platform}"
    elif dead[Failure.SCHEMA_REGISTRY_OFF]:
        summary += ". They are framed for a Schema Registry: set VERISTREAM_SCHEMA_REGISTRY to its URL"
    elif failing and paths:
        seen = ", ".join(path[:80] for path, _ in paths.most_common(PATHS_SHOWN))
        summary += f". They hold {seen}: map these with --field, such as --field text=PATH"
    if failing:
        raise InputError(summary)
    return summary


def _present(post: Post) -> Iterator[str]:
    yield from (name for name in Post.model_fields if getattr(post, name))
    if post.author:
        yield from (
            f"author.{name}" for name in Author.model_fields if getattr(post.author, name) is not None
        )


def _paths(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _paths(inner, f"{path}.{name}" if path else name)
    elif isinstance(value, list) and value:
        yield from _paths(value[0], path)
    else:
        yield path
