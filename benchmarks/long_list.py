"""What 100,000 fact-checks cost, from a feed on loopback to verdicts on Kafka.

    python benchmarks/long_list.py DATA [--only KIND...] [--rounds N]

The claims are those of the sets in docs/fact-checks.md, filled up with titles and health rumours.
`mix` is timed beside a peer of stock parts. With an empty cache it all takes about forty minutes.
"""

import argparse
import asyncio
import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import aiohttp
from run import run_peers, show_latency, throughput, worker
from workloads import Workloads, reader

from veristream.events import FactCheck
from veristream.settings import Settings
from veristream.stream import fact_checks
from veristream.stream.client import AsyncClient
from veristream.stream.kafka.topics import create_topics
from veristream.stream.local import Kafka, Redis
from veristream.stream.local.stack import environment

KINDS = ("tweets", "photos", "articles", "mix")
CLAIMS, TWEETS = 100_000, 3000
FILES = ("claims/*/factchecks", "claims/rated/[bps]*", "fakeddit/titles", "wild/covid-rumor/train")
NEW = "The harbour lighthouse has been sold to a foreign casino company."


def listed(data):
    lines = (
        line for pattern in FILES for path in sorted(data.glob(f"{pattern}.jsonl")) for line in path.open()
    )
    return [*map(json.loads, islice(lines, CLAIMS))]


def claim_of(row):
    return row.get("claim") or row.get("text") or row["title"]


def write_feed(rows, file):
    """Each item is padded to the 2 kB that those of Data Commons' feed take."""
    with file.open("w") as out:
        out.write('{"@type": "DataFeed", "dataFeedElement": [')
        for number, row in enumerate(rows):
            review = {
                "@type": "ClaimReview",
                "claimReviewed": row.get("claim") or row.get("text"),
                "name": row.get("title"),
                "url": f"https://checks.example.org/2026/11/a-long-address-for-fact-check-{number}",
                "author": {"@type": "Organization", "name": row.get("publisher", "Unknown")},
                "datePublished": "2026-11-01",
                "reviewRating": {"@type": "Rating", "alternateName": row.get("rating", "False")},
                "itemReviewed": {"appearance": [{"url": f"https://example.org/{n:060}"} for n in range(12)]},
            }
            out.write("," * bool(number) + json.dumps({"@type": "DataFeedItem", "item": [review]}, indent=1))
        out.write("]}")


async def waiting(settings):
    async with aiohttp.ClientSession() as session, session.get(f"http://{settings.http}/metrics") as answer:
        return float(re.search(r"^veristream_claims_waiting (.*)", await answer.text(), re.M)[1])


async def first_start(settings):
    async with worker(settings) as (settings, _, ready):
        began, claims = time.monotonic(), await waiting(settings)
        while await waiting(settings):
            await asyncio.sleep(1)
        seconds = time.monotonic() - began
        print(f"first start: ready in {ready:.0f} s; {claims:,.0f} more encoded in {seconds:.0f} s")
        async with AsyncClient(settings) as client, client.verdicts(start="latest") as verdicts:
            check = FactCheck(id="new", claim=NEW, truth="false")
            await fact_checks.add(settings, {check.id: check}, "benchmark")
            began = time.monotonic()
            await client.send([{"id": "p", "text": NEW}])
            async for verdict in verdicts:
                if verdict.fact_checks:
                    break
                await client.send([{"id": "p", "text": NEW}])
            print(f"a new fact-check is cited after {time.monotonic() - began:.1f} s", flush=True)


async def compare(settings, name, posts):
    rates = []
    for kind, own in (("without", settings.replace(fact_checks_topic="")), ("with", settings)):
        rate, memory, ready = await throughput(own, posts)
        rates.append(rate)
        print(f"{name}, {kind} the list: {rate:.1f} posts/s; MB {memory}; ready in {ready:.1f} s", flush=True)
    print(f"{name}: {rates[1] / rates[0]:.0%} of the rate", flush=True)


async def our_citations(settings, posts):
    """The claim that each post's verdict cites first, or None."""
    found = {}
    async with (
        worker(settings) as (settings, _, _),
        AsyncClient(settings) as client,
        client.verdicts() as verdicts,
    ):
        await client.send(posts)
        async for verdict in verdicts:
            found[verdict.post_id] = verdict.fact_checks[0].claim if verdict.fact_checks else None
            if len(found) == len(posts):
                return [found[post.id] for post in posts]


def time_mix(settings, work, stock, posts):
    """The peer's time is that of its search, plus that of the fastest encoders on the same posts."""
    encoders = min(
        len(posts) * one["text_seconds"] + sum(len(post.images) for post in posts) * one["image_seconds"]
        for one in run_peers(work.data, work.folder, accuracy=False).values()
    )
    stock.cited(posts[:32])  # warms it
    began = time.perf_counter()
    stock.cited(posts)
    theirs = len(posts) / (encoders + time.perf_counter() - began)
    rate, memory, _ = asyncio.run(throughput(settings, posts))
    print(
        f"mix: {rate:.1f} posts/s, {rate / theirs:.2f}x the stock parts' {theirs:.1f}; MB {memory}",
        flush=True,
    )
    asyncio.run(show_latency(settings, posts[:600], rate))


def count_citations(settings, work, stock, rows, tweets):
    checked = list(reader.rows(work.data / "claims/checkthat/test.jsonl"))
    claims = {row.get("id"): claim_of(row).split() for row in rows}
    asked = [row.post for row in checked] + tweets
    for name, found in (
        ("stock parts", stock.cited(asked)),
        ("veristream", asyncio.run(our_citations(settings, asked))),
    ):
        right = sum(
            (claim or "").split() in map(claims.get, row.matches)
            for claim, row in zip(found, checked, strict=False)
        )
        wrong = sum(map(bool, found[len(checked) :]))
        print(
            f"{name}: right for {right} of {len(checked)} fact-checked tweets; "
            f"cites for {wrong} of {len(tweets)} ordinary ones"
        )


def beside_stock_parts(settings, work, rows):
    from stock_parts import StockParts

    stock, posts = StockParts([*map(claim_of, rows)]), work.mix()
    time_mix(settings, work, stock, posts)
    count_citations(settings, work, stock, rows, [post for post in posts if not post.images])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--rounds", type=int, default=1)
    data = (arguments := parser.parse_args()).data
    with tempfile.TemporaryDirectory() as name, Kafka(folder := Path(name)) as kafka, Redis(folder) as redis:
        settings = Settings(kafka=kafka.bootstrap, redis=redis.url, fact_checks_topic="fact-checks")
        work = Workloads(data, folder)
        write_feed(rows := listed(data), feed := folder / "feed.json")
        asyncio.run(create_topics(settings))
        began = time.monotonic()
        add = [
            sys.executable,
            "-m",
            "veristream.cli.main",
            "fact-checks",
            "add",
            f"{work.address}/{feed.name}",
        ]
        subprocess.run(add, env=environment(settings), check=False)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
        print(
            f"add, {feed.stat().st_size / 1e6:.0f} MB: {time.monotonic() - began:.0f} s in {peak} MB",
            flush=True,
        )
        asyncio.run(first_start(settings))
        tweets = work.tweets()
        workloads = {"tweets": tweets[:: len(tweets) // TWEETS], "photos": work.everyday_photos()[:200]}
        workloads["articles"] = work.articles(100)
        for kind in [*arguments.only] * arguments.rounds:
            if kind == "mix":
                beside_stock_parts(settings, work, rows)
            else:
                asyncio.run(compare(settings, kind, workloads[kind]))


if __name__ == "__main__":
    main()
