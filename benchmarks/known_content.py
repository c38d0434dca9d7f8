"""How well known content is recognised.

    python benchmarks/known_content.py matching DATA/*/*.jsonl
    python benchmarks/known_content.py gain DATA/mediaeval/test.jsonl

`matching` remembers 100,000 posts as fakes, the worst case, then looks up altered copies and unrelated posts.
`gain` walks a labelled file in time order, labels the first post of each picture, and compares
the decisions with and without known content.
"""

import io
import json
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import starmap
from pathlib import Path

import numpy as np
import psutil
import typer
from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont, ImageOps

from veristream.events import Feedback, Image, Label, Post
from veristream.models.classifier import Classifier
from veristream.models.images import Encoded, as_jpeg, decode
from veristream.models.samples import Picture, Sample
from veristream.pipeline.item import Item
from veristream.pipeline.matching.index import CODE_BYTES
from veristream.pipeline.matching.judgement import KEPT_SIDE, Judgement
from veristream.pipeline.matching.known import KnownPosts
from veristream.pipeline.matching.sketch import without_borders
from veristream.pipeline.media.loader import MediaLoader
from veristream.pipeline.stage import Resources
from veristream.pipeline.stages.known_content import SIZE, TRIMMED, KnownContent

app = typer.Typer()
chance = random.Random(1)
NOW = datetime.now(UTC)


def rows(files: list[Path]) -> Iterator[dict]:
    for file in files:
        for row in map(json.loads, file.open()):
            yield row | {"images": [file.parent / image["path"] for image in row.get("images") or []]}


def sample(text: str, *pictures: np.ndarray, post_id: str = "new") -> Sample:
    post = Post(id=post_id, text=text, images=[Image(base64="-") for _ in pictures])
    return Sample(post, [Picture("", pixels) for pixels in pictures])


def arriving(text: str, *files: bytes) -> tuple[Sample, list[Picture]]:
    """A new post, and its pictures without borders, as the stage gets them."""
    decoded = [Encoded(data).pixels([SIZE, TRIMMED]) for data in files]
    return sample(text, *(whole for whole, _ in decoded)), [Picture("", trimmed) for _, trimmed in decoded]


def remember(known: KnownPosts, judged: Sample, label: Label = "fake") -> None:
    feedback = Feedback(id="f", at=NOW, post_id=judged.post.id, label=label)
    known.add(Judgement.of(feedback, judged))


def crop(image: Pillow.Image, left: float, top: float, right: float, bottom: float) -> Pillow.Image:
    width, height = image.size
    return image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


def halve(image: Pillow.Image) -> Pillow.Image:
    return image.resize((image.width // 2 or 1, image.height // 2 or 1))


def repost(image: Pillow.Image, quality: int = 85) -> bytes:
    return as_jpeg(np.asarray(image), quality)


def framed(image: Pillow.Image) -> Pillow.Image:
    width = round(max(image.size) * chance.uniform(0.02, 0.15))
    return ImageOps.expand(image, width, chance.choice(["white", "black", "red", "navy", "gold"]))


def captioned(image: Pillow.Image) -> Pillow.Image:
    strip = round(0.12 * image.height)
    larger = ImageOps.expand(image, (0, 0, 0, strip), "white")
    font = ImageFont.load_default(0.6 * strip)
    ImageDraw.Draw(larger).text((5, image.height), "THEY POISON THE WATER", "black", font)
    return larger


ALTERATIONS: dict[str, Callable[[Pillow.Image], bytes]] = {
    "half size": lambda image: repost(halve(image)),
    "JPEG quality 30": lambda image: repost(image, 30),
    "5% off every edge": lambda image: repost(crop(image, *[0.05] * 4)),
    "10% off one edge": lambda image: repost(crop(image, *chance.sample([0.1, 0, 0, 0], 4))),
    "10% off every edge": lambda image: repost(crop(image, *[0.1] * 4)),
    "0-8% off each edge, half size, quality 50": lambda image: repost(
        halve(crop(image, *(chance.uniform(0, 0.08) for _ in range(4)))), 50
    ),
    "black bars, to 16:9": lambda image: repost(ImageOps.pad(image, (1280, 720))),
    "white bars, to 9:16": lambda image: repost(ImageOps.pad(image, (720, 1280), color="white")),
    "a frame of 2-15%": lambda image: repost(framed(image)),
    "a caption strip of 12%": lambda image: repost(captioned(image)),
}


def detail(pixels: np.ndarray) -> np.ndarray:
    """A new picture out of an old one: a part of it, turned or mirrored. No set here has 100,000."""
    side = len(pixels)
    size = chance.randrange(side * 4 // 10, side * 7 // 10)
    top, left = chance.randrange(side - size), chance.randrange(side - size)
    part = pixels[top : top + size, left : left + size]
    return np.ascontiguousarray(chance.choice([part, part[:, ::-1], part[::-1], np.rot90(part)]))


def tally(known: KnownPosts, name: str, samples: list[tuple[Sample, list[Picture]]]) -> None:
    started = time.process_time()
    kinds = Counter(match.reason for match in starmap(known.match, samples) if match)
    each = (time.process_time() - started) / len(samples)
    copies, near = kinds["known_fake"] / len(samples), (kinds.total() - kinds["known_fake"]) / len(samples)
    print(f"| {name} | {len(samples):,} | {copies:.2%} | {near:.2%} | {each * 1000:.2f} ms |", flush=True)


@app.command()
def matching(
    files: list[Path], entries: int = 100_000, copies: int = 1000, pairs: Path | None = None
) -> None:
    """With --pairs FOLDER, save each match of an unrelated post: some are copies that the data missed."""
    # Rows of one group are copies of each other, so one row stands for each.
    groups = list({row.get("group") or row["id"]: row for row in rows(files)}.values())
    chance.shuffle(groups)
    pictured = [row for row in groups if row["images"]]
    plain = [row for row in groups if not row["images"] and row.get("text")]
    judged, strangers = pictured[: len(pictured) // 2], pictured[len(pictured) // 2 :]
    sentences = (s for row in plain[10_000:] for s in re.split(r"(?<=\.)\s", row.get("body") or "")[:40])
    texts = [*(row["text"] for row in plain[10_000:]), *dict.fromkeys(s for s in sentences if len(s) > 40)]
    originals = [decode(row["images"][0].read_bytes(), KEPT_SIDE) for row in judged]

    known, before = KnownPosts(), psutil.Process().memory_info().rss
    for number, (row, pixels) in enumerate(zip(judged, originals, strict=True)):
        remember(known, sample(row.get("text", ""), pixels, post_id=str(number)))
    for number, text in zip(range(len(judged), entries), texts, strict=False):
        remember(known, sample(text, detail(chance.choice(originals)), post_id=str(number)))
    grown = (psutil.Process().memory_info().rss - before) / 2**20
    print(f"{len(known.entries):,} entries in {grown:.0f} MiB; {len(judged):,} have whole pictures\n")

    print("| Posts | Count | Copy | Near match | CPU a post |\n|---|---|---|---|---|")
    opened = [(row.get("text", ""), Pillow.open(row["images"][0]).convert("RGB")) for row in judged[:copies]]
    for name, alter in ALTERATIONS.items():
        tally(known, name, [arriving(f" {text.upper()}!", alter(image)) for text, image in opened])
    tally(known, "new caption", [arriving("Look at this", repost(halve(image))) for _, image in opened])
    new_pictures = [arriving("", row["images"][0].read_bytes()) for row in strangers]
    tally(known, "unrelated picture", new_pictures)
    if pairs:
        save_pairs(pairs, known, new_pictures)


def save_pairs(folder: Path, known: KnownPosts, samples: list[tuple[Sample, list[Picture]]]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, (each, trimmed) in enumerate(samples):
        if match := known.match(each, trimmed):
            pair = Pillow.new("RGB", (256, 128))
            pair.paste(Pillow.fromarray(each.pictures[0].pixels))
            sketch = Pillow.open(io.BytesIO(match.entry.pictures[0][0][CODE_BYTES:]))
            pair.paste(sketch.resize((128, 128)), (128, 0))
            pair.save(folder / f"{number}.png")


@app.command()
def gain(file: Path, model: str = "default") -> None:
    classifier, known, seen = Classifier.load(model), KnownPosts(), set()
    stage = KnownContent(Resources(MediaLoader(), known=known))
    counts = Counter[tuple[str, str, str]]()
    ordered = sorted(rows([file]), key=lambda row: row["created_at"])
    for start in range(0, len(ordered), classifier.batch_size):
        batch = ordered[start : start + classifier.batch_size]
        samples = [
            Sample(
                Post(id=row["id"], text=row["text"], images=[Image(path=str(p)) for p in row["images"]]),
                [classifier.picture(path.read_bytes()) for path in row["images"]],
            )
            for row in batch
        ]
        for row, each, score in zip(batch, samples, classifier.scorer.score(samples), strict=True):
            item = Item(
                each.post,
                decoded=[
                    {SIZE: one, TRIMMED: Picture("", without_borders(one.pixels))} for one in each.pictures
                ],
            )
            stage.run([item])
            for system, findings in (("model", []), ("with known content", item.findings)):
                counts[system, row["label"], classifier.policy.verdict(item, score, findings).decision] += 1
            if not seen.issuperset(row["images"]):
                seen.update(row["images"])
                remember(known, each, row["label"])

    print(f"{len(ordered):,} posts, {len(known.entries)} labelled\n")
    print("| | Fakes flagged | Fakes flagged or in review | Real flagged | Real flagged or in review |")
    print("|---|---|---|---|---|")
    totals = Counter(row["label"] for row in ordered)
    for system in ("model", "with known content"):
        shares = (
            sum(counts[system, label, decision] for decision in decisions) / totals[label]
            for label in ("fake", "real")
            for decisions in (["flag"], ["flag", "review"])
        )
        print(f"| {system} | {' | '.join(f'{share:.1%}' for share in shares)} |")


if __name__ == "__main__":
    app()
