"""Streaming posts through a worker, with each answer as it comes."""

import asyncio
from collections.abc import Callable, Iterable

from veristream.errors import InputError
from veristream.events import DeadLetter, Post, Verdict
from veristream.pipeline.tasks import in_background
from veristream.settings import Settings
from veristream.stream.client import AsyncClient, Feed


async def stream_posts(
    settings: Settings,
    posts: Iterable[Post],
    show: Callable[[Verdict | DeadLetter], None],
    skip: Callable[[InputError], None],
) -> None:
    """Return when every post has an answer. The topics must have been empty."""
    answered: set[tuple[int, int]] = set()

    async def follow(answers: Feed[Verdict] | Feed[DeadLetter]) -> None:
        async for answer in answers:
            if answer.source and (place := (answer.source.partition, answer.source.offset)) not in answered:
                answered.add(place)
                show(answer)

    async with (
        AsyncClient(settings) as client,
        in_background(follow(client.verdicts()), follow(client.dead_letters())),
    ):
        sent = await client.send(posts, on_error=skip)
        while len(answered) < sent:
            await asyncio.sleep(0.05)
