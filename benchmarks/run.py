"""veristream from Kafka to Kafka, beside the peers, in one run.

    python benchmarks/run.py DATA [--model M] [--engine E] [--only PART...]

DATA holds snopes, mediaeval, gossipcop, fakeddit and wild/ordinary, with train.jsonl and test.jsonl. Every
workload meets a new worker, so its caches are cold. The worker is paused while the posts are produced, and
timed from when it goes on until the broker has its last verdict.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import numpy as np
import psutil
from aiokafka import TopicPartition
from peers import CORES, DEFAULT_BACKBONE, PEERS
from PIL import Image
from workloads import Workloads, reader, rows

from veristream.models.bundle import Bundle
from veristream.models.hub import load_tokenizer
from veristream.models.text import WINDOW_TOKENS, Windows, clean
from veristream.settings import Settings
from veristream.stream.client import AsyncClient
from veristream.stream.kafka.reader import new_consumer
from veristream.stream.kafka.topics import create_topics
from veristream.stream.local import Kafka, Redis
from veristream.stream.local.process import free_port
from veristream.stream.local.stack import environment
from veristream.training.replay import Replay
from veristream.training.rows import Row

PARTITIONS = 4
WORKLOADS = ("distinct", "reposts", "tweets", "headlines", "articles", "photos")
PARTS = (*WORKLOADS, "plain", "known", "latency", "backlog", "accuracy")


@asynccontextmanager
async def worker(settings):
    """Yield a new worker's settings, its process, and the seconds that it took to be ready."""
    settings = settings.replace(prefix=f"{uuid.uuid4().hex[:8]}-", http=f"127.0.0.1:{free_port()}")
    await create_topics(settings, partitions=PARTITIONS)
    began = time.monotonic()
    command = [sys.executable, "-m", "veristream.cli.main", "worker"]
    process = psutil.Popen(command, env=environment(settings), stderr=subprocess.DEVNULL)
    try:
        async with aiohttp.ClientSession() as session:
            while True:
                if process.poll() is not None:
                    sys.exit("the worker did not start")
                with suppress(aiohttp.ClientError):
                    if (await session.get(f"http://{settings.http}/readyz")).ok:
                        break
                await asyncio.sleep(0.05)
        yield settings, process, time.monotonic() - began
    finally:
        process.kill()
        process.wait()


async def throughput(settings, posts, until=None, judged=()):
    async with worker(settings) as (settings, process, ready), new_consumer(settings) as consumer:
        partitions = [TopicPartition(settings.topics.verdicts, number) for number in range(PARTITIONS)]

        async def written(pause=0.05):
            await asyncio.sleep(pause)
            return sum((await consumer.end_offsets(partitions)).values())

        async with AsyncClient(settings) as client, asyncio.timeout(300):
            before = await client.send_feedback(judged)
            while await written() < before:
                pass
            process.suspend()
            sent = await client.send(posts)
        children = process.children()  # the decoders
        began, done, memory, pause = time.monotonic(), 0, [], 0.05
        process.resume()
        async with asyncio.timeout(900):
            while done < (until or sent):
                done = await written(pause) - before
                # Asking takes the broker's time and so the worker's. Ask often only near the end.
                left = (time.monotonic() - began) * ((until or sent) / max(done, 1) - 1)
                pause = min(max(left / 4, 0.05), 0.5)
                held = [one.memory_info() for one in (process, *children)]
                memory.append(sum(one.rss for one in held) // 2**20)
        rate = done / (time.monotonic() - began)
    quarters = [max(part).item() for part in np.array_split(memory, 4)]
    mapped = sum(one.shared for one in held) // 2**20
    return rate, f"{max(memory)} (by quarter: {quarters}; mapped files {mapped})", ready


async def latency(settings, posts, rate):
    async with worker(settings) as (settings, _, _):
        replay = Replay(settings, rate=rate)
        await replay.run([Row(post) for post in posts], lambda row, _: row.post, lambda *_: None)
        return replay.figures()["latency_ms"]


async def show_latency(settings, posts, capacity):
    """The lone post has a picture."""
    lone = await latency(settings, [post for post in posts if post.images][:30], 1)
    half = await latency(settings, posts, capacity / 2)
    print(
        f"veristream, latency: a lone post {lone['p50']:.0f} ms; at half of capacity "
        f"p50 {half['p50']:.0f} ms and p99 {half['p99']:.0f} ms, "
        f"{half['p99'] / lone['p50']:.1f}x a lone post's",
        flush=True,
    )


def peer_inputs(data, name, *sides):
    from veristream.models.encoder import describe
    from veristream.models.images import decode

    posts = [row.post for row in rows(data, name, *sides)]
    windows = Windows(load_tokenizer(describe(DEFAULT_BACKBONE)))
    tokens = [windows.tokens(clean(post.text)) for post in posts]
    pixels = [decode(Path(post.images[0].path).read_bytes(), 224) for post in posts]
    return {"image": np.stack(pixels), "text": np.array([[*ids, *[0] * (64 - len(ids))] for ids in tokens])}


def run_peers(data, folder, accuracy):
    arrays = peer_inputs(data, "snopes", "test")
    if accuracy:
        arrays |= {f"test_{tower}": x for tower, x in peer_inputs(data, "fakeddit", "test").items()}
    np.savez(folder / "inputs.npz", **arrays)
    figures = {}
    for name in PEERS:
        command = [
            sys.executable,
            Path(__file__).with_name("peers.py"),
            name,
            folder / "inputs.npz",
            folder / name,
        ]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        one = figures[name] = json.loads(output.splitlines()[-1])
        one["both"], one["text"] = 1 / (one["image_seconds"] + one["text_seconds"]), 1 / one["text_seconds"]
        print(
            f"{name}: {one['both']:.1f} posts/s, {one['text']:.1f} with text only; "
            f"a lone post {one['lone_ms']:.0f} ms; {one['resident_mb']:.0f} MB",
            flush=True,
        )
    return figures


def show_accuracy(data, folder, settings):
    """The peers have no head, so they share a linear probe that is fitted on the stock encoders' outputs."""
    from veristream.models.classifier import Classifier
    from veristream.training.examples import folds, labels, load_examples
    from veristream.training.papers.frozen import pooled, probe

    test = rows(data, "fakeddit", "test")
    fake = np.array([row.label == "fake" for row in test])
    train = load_examples(reader, [data / "fakeddit" / "train.jsonl"], 224, None)
    x = pooled(DEFAULT_BACKBONE, [one.sample for one in train])["both"]
    for name in PEERS:
        outputs = np.load(folder / f"{name}.npz")
        scores = probe(
            x, labels(train), folds(train, "auto", 0) == 0, np.hstack([outputs["image"], outputs["text"]])
        )
        print(f"{name}: accuracy {np.mean((scores >= 0.5) == fake):.3f} on Fakeddit")
    model = Classifier.load(settings.model, engine=settings.engine)
    scores = np.array([verdict.score for _, _, verdict in reader.verdicts(test, model)])
    print(f"veristream: accuracy {np.mean((scores >= model.thresholds.fake) == fake):.3f} on Fakeddit")


def fastest_peer(name, posts, peers, folder):
    """Its posts a second. It reads all of an article, in windows, and decodes the large photos."""
    text, both = (max(one[kind] for one in peers.values()) for kind in ("text", "both"))
    if name == "articles":
        tokenizer = load_tokenizer(Bundle.open("default").manifest.encoder)
        tokenizer.no_padding()
        lengths = np.array([len(tokenizer.encode(f"{post.text} {post.body}")) for post in posts])
        return text / np.ceil(lengths / WINDOW_TOKENS).mean()
    if name == "photos":
        files, began = [folder / f"{post['id']}.jpg" for post in posts], time.perf_counter()
        with ThreadPoolExecutor(CORES) as threads:
            list(threads.map(lambda file: Image.open(file).resize((224, 224), Image.BILINEAR), files))
        return 1 / (1 / both + (time.perf_counter() - began) / len(files))
    return text if name in ("tweets", "headlines") else both


async def run_ours(settings, work, peers, parts):
    rates = {}
    for name in (name for name in WORKLOADS if name in parts):
        rates[name], memory, ready = await throughput(settings, posts := getattr(work, name)())
        peer = fastest_peer(name, posts, peers, work.folder)
        print(
            f"veristream, {name}: {rates[name]:.1f} posts/s, {rates[name] / peer:.2f}x "
            f"the peer's {peer:.1f}; MB {memory}; ready in {ready:.1f} s",
            flush=True,
        )
    if "distinct" in rates and "plain" in parts:
        plain, _, _ = await throughput(settings.replace(engine="plain"), work.distinct())
        print(
            f"veristream, distinct, plain torch: {plain:.1f} posts/s; the model gains "
            f"{plain / peers['transformers']['both']:.2f}x and the engine {rates['distinct'] / plain:.2f}x"
        )
    if "distinct" in rates and "known" in parts:
        known, _, _ = await throughput(settings, work.distinct(), judged=work.judged())
        print(
            f"veristream, distinct, 1,000 known fakes: {known:.1f} posts/s, {known / rates['distinct']:.2f}x"
        )
    if "distinct" in rates and "latency" in parts:
        await show_latency(settings, work.distinct(), rates["distinct"])
    if "backlog" in parts:
        _, memory, _ = await throughput(settings, work.backlog(), until=5000)
        print(f"veristream, 5,000 posts with 100,000 waiting: MB {memory}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Kafka(folder := Path(name)) as kafka, Redis(folder) as redis:
        settings = Settings(
            kafka=kafka.bootstrap,
            redis=redis.url,
            model=arguments.model,
            engine=arguments.engine,
            image_hosts=["127.0.0.1"],
        )
        peers = run_peers(arguments.data, folder, "accuracy" in arguments.only)
        asyncio.run(run_ours(settings, Workloads(arguments.data, folder), peers, arguments.only))
        if "accuracy" in arguments.only:
            show_accuracy(arguments.data, folder, settings)


if __name__ == "__main__":
    main()
