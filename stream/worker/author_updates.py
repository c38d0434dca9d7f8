"""Storing what comes on `author-profiles`."""

import asyncio

from veristream.codes import Degraded
from veristream.errors import PostError, ServiceError
from veristream.pipeline.profiles import ProfileCache
from veristream.settings.parts import TopicSettings
from veristream.sources.parser import Parser, parse_author
from veristream.stream.kafka.producer import Producer
from veristream.stream.kafka.reader import TopicReader
from veristream.stream.kafka.records import dead_letter_record, source_of, time_of, value_of


async def store_author_updates(
    settings: TopicSettings, parser: Parser, cache: ProfileCache, producer: Producer
) -> None:
    """While Redis or the Schema Registry is down, the updates wait on their topic."""
    topics = settings.topics
    if topics.authors is None:
        return
    async with TopicReader(settings, topics.authors, group=f"{settings.group_id}-authors") as reader:
        async for messages in reader:
            authors, letters = [], []
            for message in messages:
                while parser.registry.lacks(message.value):
                    try:
                        await parser.registry.learn(message.value)
                    except ServiceError:
                        await asyncio.sleep(1)
                try:
                    if message.value is not None:
                        author, _ = parse_author(parser.decode(value_of(message)))
                        authors.append(cache.dated(author, time_of(message)))
                except PostError as error:
                    letters.append(
                        dead_letter_record(topics.dead_letters, error, source_of(message), message.value)
                    )
            while any(code is Degraded.REDIS_UNAVAILABLE for _, code in await cache.exchange(authors)):
                await asyncio.sleep(0.5)
            await producer.send(letters)
