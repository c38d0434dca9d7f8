"""Checks the GPU engine's parity for all three architectures, and its speed beside transformers.

    python benchmarks/gpu.py [--posts 40000] [--workers 8] [--loaders 16]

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
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import BertConfig, BertModel, SiglipConfig, SiglipModel

from veristream.events import Post
from veristream.models.batches import TextLayout, image_batch
from veristream.models.bundle import Bundle
from veristream.models.classifier import Classifier, PictureFormat
from veristream.models.cores import usable_cores
from veristream.models.efnd.network import Efnd
from veristream.models.encoder import DualEncoder
from veristream.models.engines.choice import torch_engine
from veristream.models.fusion.coverage import BANDS, languages
from veristream.models.meanings import SETTING, open_meanings
from veristream.pipeline.in_order import in_order
from veristream.pipeline.item import Item
from veristream.pipeline.media.decoders import Decoders
from veristream.pipeline.media.loader import MediaLoader
from veristream.pipeline.stage import Resources

WORDS = [f"w{number}" for number in range(5000)]
MINILM = {"vocab_size": 250_037, "hidden_size": 384, "intermediate_size": 1536}
TOLERANCE = 0.05  # of an embedding's length
SPARE_BYTES = 100 * 2**20


def random_default(folder):
    """The default bundle on a base model of the same shape."""
    SiglipModel(SiglipConfig()).save_pretrained(folder / "base")
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, WORDS[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "base" / "tokenizer.json"))
    default = Bundle.open("default")
    spec = default.manifest.encoder.model_copy(update={"base": str(folder / "base"), "revision": None})
    BertModel(BertConfig(**MINILM)).save_pretrained(folder / "sentences")
    pieces = [
        (piece, -1.0) for piece in ("<s>", "<pad>", "</s>", "<unk>", *(f"\u2581{word}" for word in WORDS))
    ]
    Tokenizer(models.Unigram(pieces, 3)).save(str(folder / "sentences" / "tokenizer.json"))
    # The made-up words are of no language, and a post that the model abstains on would cost nothing.
    cells = [f"{language} {band}" for language in (*languages().labels, "und") for band in BANDS]
    head = default.manifest.head | {"coverage": {"cells": cells}}
    head[SETTING] = head[SETTING] | {"name": str(folder / "sentences")}
    manifest = default.manifest.model_copy(update={"encoder": spec, "head": head})
    return Bundle.write(folder / "model", manifest, {part: default.weights(part) for part in default.parts})


def made_up(count, seed):
    """Distinct 800-pixel JPEGs of about 70 kB, each with a distinct text of about 20 tokens."""
    random, pictures = np.random.default_rng(seed), []
    for _ in range(16):
        out = io.BytesIO()
        Image.fromarray(random.integers(0, 256, (60, 80, 3), np.uint8)).resize((800, 600)).save(out, "JPEG")
        pictures.append(out.getvalue())
    texts = (
        " ".join(WORDS[i] for i in random.integers(len(WORDS), size=random.integers(10, 30)))
        for _ in range(count)
    )
    return [(pictures[n % 16] + f"{seed} {n}".encode(), text) for n, text in enumerate(texts)]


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
    texts = [(text, text[:20]) for _, text in made_up(50, 0)]
    fast, exact = (
        open_meanings(bundle.manifest.head, bundle.weights("meaning"), name).of(texts)
        for name in (engine, "reference")
    )
    print(f"sentence encoder: differs by {(error := difference(fast.values(), exact.values())):.4f}")
    return passed and error <= TOLERANCE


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
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--loaders", type=int, default=16)
    parser.add_argument("--cpu", action="store_true", help="try this script without a GPU")
    arguments = parser.parse_args()
    if not (arguments.cpu or torch.cuda.is_available()):
        sys.exit("torch finds no GPU")
    engine, device = ("plain", "cpu") if arguments.cpu else ("cuda", "cuda")
    with tempfile.TemporaryDirectory() as folder:
        bundle = random_default(Path(folder))
        agreed = parity(bundle, engine) & (arguments.cpu or short_of_memory(bundle))
        theirs = peer(Path(folder) / "base", device, arguments.posts, arguments.loaders)
        rate = ours(bundle, engine, arguments.posts, arguments.workers)
    print(f"transformers: {theirs:.0f} posts/s; veristream: {rate:.0f} posts/s, {rate / theirs:.2f}x")
    sys.exit(0 if agreed else 1)


if __name__ == "__main__":
    main()
