"""Checks the GPU engine's parity for every network, and its speed beside transformers.

    python benchmarks/gpu.py [--posts 40000] [--workers 8 ...] [--loaders 16]

It needs no network, Kafka or data: the networks are the real ones with random weights, and the posts are made
up. It exits with 1 if the engine's outputs differ from full-precision torch on the CPU, or if a graph
is not captured.
"""

import argparse
import gc
import io
import multiprocessing
import sys
import tempfile
import time
from base64 import b64encode
from pathlib import Path

import numpy as np
import torch
from more_itertools import sliced
from PIL import Image
from random_models import default_bundle, made_up, sentence_networks, texts
from transformers import SiglipModel

from veristream.events import Post
from veristream.models.batches import TextLayout, image_batch
from veristream.models.classifier import Classifier, PictureFormat
from veristream.models.cores import usable_cores
from veristream.models.efnd.network import Efnd
from veristream.models.encoder import DualEncoder
from veristream.models.engines.choice import torch_engine
from veristream.pipeline.in_order import in_order
from veristream.pipeline.item import Item
from veristream.pipeline.media.decoders import Decoders
from veristream.pipeline.media.loader import MediaLoader
from veristream.pipeline.stage import Resources

TOLERANCE = 0.05  # of an embedding's length
SPARE_BYTES = 100 * 2**20


def difference(found, expected):
    """The largest error of any embedding, as a share of its length."""
    return max(
        float((np.linalg.norm(x - y, axis=1) / np.linalg.norm(y, axis=1)).max())
        for x, y in zip(found, expected, strict=True)
    )


def parity(bundle, engine):
    """The reference scores each text alone, and the engine all in one batch."""
    compact, adapter = bundle.manifest.encoder, bundle.weights("encoder")
    full = compact.model_copy(update={"compact": False, "lora": None, "image_size": 224})
    tokens, posts, passed = [tuple(range(1, n)) for n in (5, 6, 7, 20, 60)], made_up(5, 0), True
    for name, spec, size in (
        ("fusion", compact, compact.image_size),
        ("clip-lora", full, 224),
        ("efnd", None, 256),
    ):
        towers = DualEncoder.merged(spec, adapter) if spec else Efnd(10).eval()
        batches = [image_batch([PictureFormat(size)(data) for data, _ in posts])]
        reference = torch_engine(towers, "reference")
        expected = reference.run(batches)
        if spec:
            layout = TextLayout(spec, adapter)
            batches.append(layout.batch(tokens))
            expected.append(np.concatenate(reference.run([layout.batch([one]) for one in tokens])))
        fast = torch_engine(towers, engine)
        fast.run([batch._replace(inputs=tuple(x[::-1].copy() for x in batch.inputs)) for batch in batches])
        error, uncaptured = difference(fast.run(batches), expected), getattr(fast, "uncaptured", 0)
        print(f"{name}: {fast.name} differs by {error:.4f}; {uncaptured} shapes were not captured")
        passed &= error <= TOLERANCE and not uncaptured
    return passed


def matching(blueprints, engine, count):
    """Each network's parity, and its rate in one process. Pairs have about 80 tokens."""
    passed = True
    for role, blueprint in blueprints.items():
        lines = texts(4 * count, 0)
        inputs = [(" ".join(lines[n : n + 3]), lines[n + 3]) for n in range(0, len(lines), 4)]
        inputs = [(line,) for line in lines[:count]] if role == "encoder" else inputs
        fast, exact = blueprint.open(engine), blueprint.open("reference")
        for _ in range(2):  # the first pass captures
            began = time.perf_counter()
            found = [answer for some in sliced(inputs, 256) for answer in fast.run(some)]
        rate = count / (time.perf_counter() - began)
        found, expected = np.vstack(found[:32]), np.vstack(exact.run(inputs[:32]))
        error = difference(*([one.T if role == "ranker" else one] for one in (found, expected)))
        print(f"{role}: {fast.name} differs by {error:.4f}; {rate:.0f} a second")
        passed &= error <= TOLERANCE and not getattr(fast._runtime._engine, "uncaptured", 0)
    return passed


def short_of_memory(bundle):
    """With too little memory for a full batch, the engine must still answer, and answer the same."""
    spec = bundle.manifest.encoder
    engine = torch_engine(DualEncoder.merged(spec, bundle.weights("encoder")), "cuda")
    batch = image_batch([PictureFormat(spec.image_size)(data) for data, _ in made_up(128, 0)])
    gc.collect()
    torch.cuda.empty_cache()
    failures = torch.cuda.memory_stats()["num_ooms"]
    room = torch.cuda.memory_reserved() + SPARE_BYTES
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    squeezed = engine.run([batch])
    torch.cuda.set_per_process_memory_fraction(1.0)
    failures = torch.cuda.memory_stats()["num_ooms"] - failures
    error = difference(squeezed, [np.concatenate(engine.run(batch.split(1)))])
    print(f"out of memory {failures} times: differs by {error:.4f}; {engine.uncaptured} shapes not captured")
    return failures > 0 and error <= TOLERANCE and not engine.uncaptured


def serve(model, engine, count, decoders, seed, barrier):
    """One worker's share, through the whole pipeline, with each JPEG inline."""
    torch.set_num_threads(1)
    classifier = Classifier.load(model, engine=engine)
    for timed, posts in enumerate(
        [made_up(count // 2, 1000 + seed), made_up(count, seed)]
    ):  # first, the graphs
        posts = [
            Post(id="p", text=text, images=[{"base64": b64encode(data).decode()}]) for data, text in posts
        ]
        media = MediaLoader(decoders=Decoders(decoders))
        media.decoders.warm()
        time.sleep(1)
        if timed:
            barrier.wait()
        scored = sum(
            item.score is not None for item in in_order(map(Item, posts), Resources(media, classifier))
        )
        assert scored == len(posts)
    barrier.wait()


def ours(bundle, engine, count, workers):
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(workers + 1, timeout=600)
    share = str(bundle.folder), engine, count // workers, max(1, usable_cores() // workers)
    for seed in range(workers):
        context.Process(target=serve, args=(*share, seed, barrier)).start()
    barrier.wait()
    began = time.perf_counter()
    barrier.wait()
    return count // workers * workers / (time.perf_counter() - began)


def stock_inputs(posts):
    pixels = [
        Image.open(io.BytesIO(data)).convert("RGB").resize((224, 224), Image.BILINEAR) for data, _ in posts
    ]
    ids = [[int(word[1:]) for word in text.split()] for _, text in posts]
    return torch.tensor(np.stack(pixels)), torch.tensor([row + [0] * (64 - len(row)) for row in ids])


def peer(base, device, count, loaders):
    model = SiglipModel.from_pretrained(base, dtype=torch.bfloat16).to(device)
    loader = torch.utils.data.DataLoader(
        made_up(count, 0),
        min(128, count),
        num_workers=loaders,
        collate_fn=stock_inputs,
        pin_memory=device == "cuda",
        persistent_workers=True,
    )
    for _ in range(2):  # the first pass warms up
        began = time.perf_counter()
        with torch.inference_mode():
            for pixels, ids in loader:
                scaled = pixels.to(device, non_blocking=True).permute(0, 3, 1, 2).bfloat16() / 127.5 - 1
                model(input_ids=ids.to(device), pixel_values=scaled).logits_per_image.cpu()
    return count / (time.perf_counter() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--posts", type=int, default=40_000)
    parser.add_argument("--workers", type=int, nargs="+", default=[8])
    parser.add_argument("--loaders", type=int, default=16)
    parser.add_argument("--cpu", action="store_true", help="try this script without a GPU")
    arguments = parser.parse_args()
    if not (arguments.cpu or torch.cuda.is_available()):
        sys.exit("torch finds no GPU")
    engine, device = ("plain", "cpu") if arguments.cpu else ("cuda", "cuda")
    with tempfile.TemporaryDirectory() as folder:
        blueprints = sentence_networks(Path(folder))
        bundle = default_bundle(Path(folder), blueprints["encoder"])
        agreed = parity(bundle, engine) & matching(blueprints, engine, arguments.posts // 10)
        agreed &= arguments.cpu or short_of_memory(bundle)
        theirs = peer(Path(folder) / "base", device, arguments.posts, arguments.loaders)
        print(f"transformers: {theirs:.0f} posts/s")
        for workers in arguments.workers:
            rate = ours(bundle, engine, arguments.posts, workers)
            print(f"veristream, {workers} workers: {rate:.0f} posts/s, {rate / theirs:.2f}x")
    sys.exit(0 if agreed else 1)


if __name__ == "__main__":
    main()
