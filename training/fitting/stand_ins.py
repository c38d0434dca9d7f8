"""Made-up ordinary posts, by which a correction keeps its base's budgets though no training row ships.

A bundle keeps only statistics: the topics' centres, the spread around them, and the scores that each had.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.cluster import MiniBatchKMeans

from veristream.models import words
from veristream.models.batches import Floats
from veristream.models.bundle import Weights, prefixed, under
from veristream.models.fusion.correction import Inputs
from veristream.models.fusion.views import Features
from veristream.models.pairs import IMAGE, Mask, unit
from veristream.training.fitting.thresholds import Logits

PART = "traffic"
FEWEST, MOST = 200, 20_000  # ordinary posts
ROWS_A_TOPIC = 100


def describe_traffic(features: Features, ordinary: Mask, logits: Logits, seed: int) -> dict[str, Weights]:
    """Return the bundle's part, if there are enough ordinary posts."""
    if ordinary.sum() < FEWEST:
        return {}
    posts = np.random.default_rng(seed).permutation(np.flatnonzero(ordinary))[:MOST]
    rows, logits = features.pairs.starts[posts], logits[posts]
    counts, pictured = (
        words.words([features.pairs.windows[row] for row in rows]),
        features.pairs.having(IMAGE)[rows],
    )
    part: Weights = {
        "logits": logits.astype(np.float32),
        "pictured": pictured,
        "lengths": np.diff(counts.indptr).astype(np.uint16),
        "word_counts": np.bincount(counts.indices, minlength=words.COLUMNS).astype(np.uint16),
    }
    part |= prefixed("meaning", _describe(features.meaning[rows], logits, seed))
    if pictured.any():
        part |= prefixed("image", _describe(features.image[rows[pictured]], logits[pictured], seed))
    return {PART: part}


def stand_ins(part: Weights, image_width: int, seed: int) -> tuple[Inputs, Logits]:
    """Draw posts, and return them with the base's logits."""
    random, logits, pictured = np.random.default_rng(seed), part["logits"], part["pictured"]
    image = np.zeros((len(logits), image_width), np.float32)
    if pictured.any():
        image[pictured] = _draw(under("image", part), logits[pictured], random)
    rows = np.repeat(np.arange(len(logits)), part["lengths"])
    columns = random.choice(words.COLUMNS, len(rows), p=part["word_counts"] / part["word_counts"].sum())
    counts = csr_array((np.ones(len(rows), np.float32), (rows, columns)), (len(logits), words.COLUMNS))
    counts.data[:] = 1
    meaning = _draw(under("meaning", part), logits, random)
    return Inputs(meaning, image, counts, np.zeros((len(logits), 1), np.float32)), logits.astype(np.float64)


def _describe(vectors: Floats, logits: Logits, seed: int) -> Weights:
    """A vector is its topic's centre, plus a step along the direction in which scores rise, plus noise."""
    clusters = MiniBatchKMeans(1 + len(vectors) // ROWS_A_TOPIC, random_state=seed).fit(vectors)
    topics, slope = (
        clusters.labels_,
        np.polyfit(logits, vectors - clusters.cluster_centers_[clusters.labels_], 1),
    )
    centres = clusters.cluster_centers_ + slope[1]
    rest = vectors - centres[topics] - logits[:, None] * slope[0]
    variances, directions = np.linalg.eigh(rest.T @ rest / len(rest))
    spread = (directions * np.sqrt(variances.clip(0))).T
    halves: dict[str, Any] = {"centres": centres, "slope": slope[0], "spread": spread}
    return {name: value.astype(np.float16) for name, value in halves.items()} | {
        "topics": topics.astype(np.uint8)
    }


def _draw(described: Weights, logits: Logits, random: np.random.Generator) -> Floats:
    noise = random.standard_normal((len(logits), len(described["spread"])), np.float32)
    centres = described["centres"][described["topics"]] + logits[:, None] * described["slope"]
    return unit((centres + noise @ described["spread"].astype(np.float32)).astype(np.float32))
