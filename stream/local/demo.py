"""Streaming posts through a worker, with each answer as it comes."""

import asyncio
from collections.abc import Callable, Iterable

from veristream.errors import InputError
from veristream.events import DeadLetter, Post, Verdict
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

    async with AsyncClient(settings) as client:
        followers = [asyncio.create_task(follow(feed)) for feed in (client.verdicts(), client.dead_letters())]
        try:
            sent = await client.send(posts, on_error=skip)
            while len(answered) < sent:
                for failed in (await asyncio.wait(followers, timeout=0.05))[0]:
                    failed.result()
        finally:
            for follower in followers:
                follower.cancel()
            await asyncio.gather(*followers, return_exceptions=True)
