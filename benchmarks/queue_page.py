"""The moderators' page with a long queue: `veristream page` on a local broker, asked over HTTP.

    python benchmarks/queue_page.py TWEETS ARTICLES [--posts 100000]

The files hold posts, which are numbered to make them distinct. One in twenty is an article, and one in ten
repeats one of 200 fact-checks.
"""

import argparse
import asyncio
import random
import sys
import tempfile
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import aiohttp
import numpy as np
import psutil
from more_itertools import batched

from veristream.codes import Reason
from veristream.events import Citation, ModelId, Source
from veristream.models.policy import Finding, Policy
from veristream.models.samples import Sample, Score
from veristream.models.thresholds import Thresholds
from veristream.settings import Settings
from veristream.stream.kafka.producer import Producer
from veristream.stream.kafka.records import flagged_record
from veristream.stream.kafka.topics import create_topics
from veristream.stream.local import Kafka, free_port
from veristream.stream.local.stack import environment
from veristream.terminal import table
from veristream.training.loaders import Reader

REPEATS = 20
QUERIES = {
    "the first page": {},
    "newest first": {"order": "newest"},
    "a filter": {"kind": "review", "lang": "en"},
    "a search for a rare word": {"search": "earthquake"},
    "a search for the commonest": {"search": "the"},
    "a search of several words": {"search": "she said that the"},
}


def held(count, tweets, articles, topics):
    chance, policy = random.Random(0), Policy(ModelId(name="none", version="0"), Thresholds())
    for number in range(count):
        post = chance.choice(tweets if number % 20 else articles)
        reach = int(chance.paretovariate(0.7) * 10) % 10**8
        post = post.changed(id=f"p{number}", text=f"{post.text} {number}", reach=reach, lang="en")
        findings = []
        if number % 10 == 5:
            check = {
                "id": f"c{chance.randrange(200)}",
                "claim": "A claim",
                "rating": "False",
                "truth": "false",
            }
            cites = Citation(
                **check, url=None, publisher=None, closeness=0.9, stance="asserts", found_in="text"
            )
            findings.append(Finding(Reason.ASSERTS_FALSE_CLAIM, "flag", cites=cites))
        sample = Sample(post, source=Source(topic=topics.posts, partition=0, offset=number))
        verdict = policy.verdict(sample, Score(chance.uniform(1, 6)), findings)
        verdict.scored_at = datetime.now(UTC) - timedelta(seconds=count - number)
        yield flagged_record(topics.flagged if verdict.decision == "flag" else topics.review, verdict, post)


async def measure(settings, count, tweets, articles):
    await create_topics(settings)
    async with Producer(settings) as producer:
        for records in batched(held(count, tweets, articles, settings.topics), 1000):
            await producer.send(records)
    url, began, times = f"http://{settings.page}", time.monotonic(), {}
    child = psutil.Popen([sys.executable, "-m", "veristream.cli.main", "page"], env=environment(settings))
    try:
        async with aiohttp.ClientSession(url, headers={"Origin": url}, raise_for_status=True) as http:

            async def ask(name, path, body=None):
                start = time.perf_counter()
                async with http.request("GET" if body is None else "POST", path, json=body) as answer:
                    found = await answer.json()
                times.setdefault(name, []).append(1000 * (time.perf_counter() - start))
                return found

            while True:
                await asyncio.sleep(2)
                try:
                    if not (state := await ask("loading", "/state", {}))["loading"]:
                        break
                except aiohttp.ClientConnectionError:
                    assert child.poll() is None
            assert sum(state["counts"].values()) == count
            print(f"{count:,} open posts, read from the topics in {time.monotonic() - began:.0f} s")
            await ask("loading", "/state", {})  # behind the first sweep
            del times["loading"]
            after = None
            for _ in range(REPEATS):
                for name, query in QUERIES.items():
                    assert (await ask(name, "/queue", query))["cards"]
                page = await ask("the next page", "/queue", {"after": after})
                after, [card, *_] = page["next"], page["cards"]
                posts = {card["record"]["post_id"]: card["version"]}
                answer = await ask(
                    "a label", "/label", {"id": uuid.uuid4().hex, "label": "fake", "posts": posts}
                )
                assert not answer["refused"]
                [card, *_] = (await ask("a filter", "/queue", {"cause": "fact-check"}))["cards"]
                await ask("a group's members", "/queue", {"group": card["group"]["id"]})
                await ask("what was decided", "/queue", {"view": "decided"})
                await ask("the counts", "/state", {})
                await ask("quality", "/quality")
        rows = ([name, round(np.median(own)), round(max(own))] for name, own in times.items())
        print(table([["", "median ms", "slowest ms"], *rows]))
        stored = sum(file.stat().st_size for file in settings.page_data.iterdir())
        print(f"Resident: {child.memory_info().rss >> 20} MB. On disk: {stored >> 20} MB")
    finally:
        child.terminate()
        child.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tweets", type=Path)
    parser.add_argument("articles", type=Path)
    parser.add_argument("--posts", type=int, default=100_000)
    arguments = parser.parse_args()
    tweets, articles = (
        [row.post for row in Reader().rows(file, "ignored")]
        for file in (arguments.tweets, arguments.articles)
    )
    with tempfile.TemporaryDirectory() as name, Kafka(folder := Path(name)) as kafka:
        settings = Settings(kafka=kafka.bootstrap, page=f"127.0.0.1:{free_port()}", page_data=folder / "page")
        asyncio.run(measure(settings, arguments.posts, tweets, articles))


if __name__ == "__main__":
    main()
