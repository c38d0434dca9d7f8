"""The pipeline alone: our worker with a trivial scorer, against a Faust agent that only copies messages.

    python benchmarks/pipeline.py [--posts 100000] [--formats] [--json]

Each contender is a process that meets a backlog of text posts on a local broker. It is timed from its
first tenth of output to its last record, so that start-up does not count.
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import orjson
import psutil
from aiokafka import TopicPartition
from more_itertools import batched

from veristream.settings import Settings
from veristream.terminal import table

PARTITIONS = 4
TEXT = "Breaking: officials confirm that the bridge will stay closed until further notice, post number"


def ours(settings):
    from veristream.events import ModelId
    from veristream.models.classifier import Classifier
    from veristream.models.samples import Score
    from veristream.models.thresholds import Thresholds
    from veristream.moderation.consumer import serve_feedback
    from veristream.stream.worker.service import run_worker

    class Trivial:
        """One post in ten is flagged, and so written twice."""

        image_size = 32

        def score(self, samples):
            return [Score(5.0 if sample.post.text.endswith("0") else -5.0) for sample in samples]

    run_worker(
        settings, Classifier(Trivial(), Thresholds(), ModelId(name="trivial", version="1")), serve_feedback
    )


def bare(settings):
    """Faust's defaults, with raw bytes and on uvloop as we are."""
    import faust
    import uvloop

    asyncio.set_event_loop(uvloop.new_event_loop())
    app = faust.App(
        settings.group_id,
        broker=f"kafka://{settings.kafka}",
        key_serializer="raw",
        value_serializer="raw",
        datadir=tempfile.mkdtemp(dir="."),
        web_enabled=False,
        topic_disable_leader=True,
        topic_allow_declare=False,
    )
    copies = app.topic(settings.topics.verdicts)

    @app.agent(app.topic(settings.topics.posts), name="copy")
    async def copy(stream):
        async for key, value in stream.items():
            await copies.send(key=key, value=value)

    faust.Worker(app, quiet=True, loglevel="WARNING").execute_from_commandline()


def post(number, with_author=True):
    author = {
        "id": f"u{number % 5000}",
        "created_at": "2014-05-01T00:00:00Z",
        "followers": number,
        "friends": 300,
    }
    return {"id": f"p{number}", "text": f"{TEXT} {number}"} | ({"author": author} if with_author else {})


async def measure(settings, contender, count, message, folder):
    """`message` gives the bytes of the post with a number."""
    from veristream.stream.kafka.producer import Producer
    from veristream.stream.kafka.reader import new_consumer
    from veristream.stream.kafka.records import Record
    from veristream.stream.kafka.topics import create_topics
    from veristream.stream.local.stack import environment

    await create_topics(settings, partitions=PARTITIONS)
    async with Producer(settings) as producer:
        for some in batched(range(count), 2000):
            await producer.send(Record(settings.topics.posts, b"p%d" % n, message(n)) for n in some)
    partitions = [TopicPartition(settings.topics.verdicts, number) for number in range(PARTITIONS)]
    command = [sys.executable, Path(__file__).resolve(), "--be", contender]
    child = psutil.Popen(command, cwd=folder, env=environment(settings.replace(http="off")))
    marks = []  # records written, seconds, CPU seconds, resident MB
    try:
        async with new_consumer(settings) as consumer, asyncio.timeout(60 + count / 200):
            while not marks or marks[-1][0] < count:
                await asyncio.sleep(0.05)
                if child.poll() is not None:
                    sys.exit(f"{contender} ended early")
                written = sum((await consumer.end_offsets(partitions)).values())
                if written >= count / 10:
                    memory = child.memory_info().rss / 2**20
                    marks.append((written, time.monotonic(), sum(child.cpu_times()[:2]), memory))
    finally:
        if child.poll() is None:
            child.kill()
            child.wait()
    done, seconds, cpu, _ = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
    return {
        "posts_per_second": round(done / seconds),
        "cpu_microseconds_per_post": round(cpu / done * 1e6),
        "resident_mb_first": round(marks[0][3]),
        "resident_mb_last": round(marks[-1][3]),
        "resident_mb_peak": round(max(mark[3] for mark in marks)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--posts", type=int, default=100_000)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--formats", action="store_true", help="compare each input format with our JSON")
    parser.add_argument("--be", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.be:
        return {"ours": ours, "bare": bare}[arguments.be](Settings())

    from veristream.stream.local import Kafka, Redis

    runs = {
        "bare Faust": ("bare", {}, lambda number: orjson.dumps(post(number, False))),
        "veristream": ("ours", {}, lambda number: orjson.dumps(post(number, False))),
        "veristream, authors": ("ours", {}, lambda number: orjson.dumps(post(number))),
    }
    results = {}
    with ExitStack() as exits:
        folder = Path(exits.enter_context(tempfile.TemporaryDirectory()))
        kafka, redis = exits.enter_context(Kafka(folder)), exits.enter_context(Redis(folder))
        if arguments.formats:
            from formats import formats

            runs = {name: ("ours", *run) for name, run in exits.enter_context(formats(post, folder)).items()}
        for number, (name, (contender, own, message)) in enumerate(runs.items()):
            settings = Settings(kafka=kafka.bootstrap, redis=redis.url, prefix=f"run{number}-", **own)
            results[name] = asyncio.run(measure(settings, contender, arguments.posts, message, folder))
            rates = [result["posts_per_second"] for result in results.values()]
            results[name] |= {"bytes": len(message(0)), "ratio": round(rates[-1] / rates[0], 2)}
    if arguments.json:
        return print(json.dumps(results, indent=2))
    header = ["", "posts/s", "CPU µs", "MB first", "MB last", "MB peak", "bytes", "ratio"]
    print(table([header, *([name, *result.values()] for name, result in results.items())]))


if __name__ == "__main__":
    main()
