"""Frozen encoders' embeddings, kept on disk, so that a rerun or a resumed run encodes nothing twice."""

import hashlib
import sqlite3
import weakref
from collections.abc import Iterable, Sequence
from datetime import datetime

import numpy as np
from more_itertools import chunked
from PIL import Image

from veristream.models.batches import Floats, TextLayout, image_batch
from veristream.models.bundle import EncoderSpec, Weights, fingerprint, without_ranges
from veristream.models.embeddings import Embeddings, Engine
from veristream.models.hub import load_tokenizer
from veristream.models.meanings import Meanings, Sentences
from veristream.models.pairs import Pairs, Reading
from veristream.models.samples import Picture, Sample
from veristream.models.text import Windows, clean
from veristream.paths import cache_path
from veristream.training.progress import progress

CHUNK = 256
RANGE_PICTURES, RANGE_POSTS = 48, 96


class FeatureStore:
    def __init__(self, name: str) -> None:
        self._db = sqlite3.connect(cache_path("features") / f"{name}.db", timeout=60, check_same_thread=False)
        weakref.finalize(self, self._db.close)  # on whichever thread collects it
        self._db.execute("create table if not exists vectors (key text primary key, value blob)")

    def get(self, key: str) -> Floats | None:
        row = self._db.execute("select value from vectors where key = ?", (key,)).fetchone()
        return None if row is None else np.frombuffer(row[0], np.float32)

    def update(self, vectors: dict[str, Floats]) -> None:
        with self._db:
            rows = ((key, vector.tobytes()) for key, vector in vectors.items())
            self._db.executemany("insert or replace into vectors values (?, ?)", rows)


def stored_embeddings(spec: EncoderSpec, weights: Weights, engine: Engine) -> Embeddings:
    used = weights if engine.name.startswith("int8") else without_ranges(weights)
    return Embeddings(spec, weights, engine, FeatureStore(f"{fingerprint(spec, used)}-{engine.name}"))


class StoredMeanings:
    def __init__(self, meanings: Meanings) -> None:
        self.name, self._meanings, self._store = meanings.name, meanings, FeatureStore(meanings.name)

    def of(self, texts: Iterable[Sentences]) -> dict[Sentences, Floats]:
        keys = {text: hashlib.sha256("\n".join(text).encode()).hexdigest()[:32] for text in texts}
        found = {text: vector for text, key in keys.items() if (vector := self._store.get(key)) is not None}
        new = list(chunked((text for text in keys if text not in found), CHUNK))
        for some in progress(new, "Encoding sentences", len(new)) if len(new) > 4 else new:
            found |= (fresh := self._meanings.of(some))
            self._store.update({keys[text]: vectors for text, vectors in fresh.items()})
        return {text: vectors.reshape(len(text), -1) for text, vectors in found.items()}


def embed_all(
    embeddings: Embeddings, pictures: Sequence[Picture], texts: Sequence[str]
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """`Embeddings.of` for many items, with progress."""
    images: dict[str, Floats] = {}
    windows: dict[str, Floats] = {}
    starts = range(0, max(len(pictures), len(texts)), CHUNK)
    for at in progress(starts, "Encoding", len(starts)):
        found = embeddings.of(pictures[at : at + CHUNK], texts[at : at + CHUNK])
        images |= found[0]
        windows |= found[1]
    return images, windows


def pairs_of(embeddings: Embeddings, readings: Sequence[Reading], network_start: datetime) -> Pairs:
    pictures = {picture.key: picture for reading in readings for picture in reading.sample.pictures}
    texts = dict.fromkeys(text for reading in readings for text in reading.texts)
    found = embed_all(embeddings, list(pictures.values()), list(texts))
    return Pairs(readings, *found, embeddings.widths, network_start)


def with_ranges(spec: EncoderSpec, weights: Weights, samples: Sequence[Sample]) -> Weights:
    """Add what the int8 engine needs, since no training rows ship. ALIGN has no int8 engine."""
    from veristream.models.encoder import DualEncoder
    from veristream.models.engines.quantise import measure_ranges

    if spec.family == "align":
        return weights
    random = np.random.default_rng(0)
    drawn = [samples[index] for index in random.permutation(len(samples))]
    # Smooth colour and noise stand in for pictures where the rows have none.
    ramp = np.linspace(0, 255, spec.image_size)
    made = [np.stack(np.broadcast_arrays(ramp, ramp[:, None], blue), -1) for blue in (0, 255)]
    pictures = [
        Picture("", pixels.astype(np.uint8)) for pixels in (*made, random.integers(0, 256, made[0].shape))
    ]
    for picture in [sample.pictures[0] for sample in drawn if sample.pictures][:RANGE_PICTURES]:
        small = Image.fromarray(picture.pixels).resize((spec.image_size,) * 2, Image.Resampling.BILINEAR)
        pictures.append(Picture("", np.asarray(small)))
    windows, layout = Windows(load_tokenizer(spec)), TextLayout(spec, weights)
    posts = (sample.post for sample in drawn[:RANGE_POSTS])
    texts = [
        windows.tokens(clean(text[:1000])) for post in posts for text in {post.text: 0, post.body: 0} if text
    ]
    texts.append(windows.tokens(""))
    batches = [layout.batch([texts[index] for index in group]) for group in layout.groups(texts)]
    return weights | measure_ranges(DualEncoder.merged(spec, weights), [image_batch(pictures), *batches])
