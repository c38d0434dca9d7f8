"""Fitting what counts as unfamiliar: a floor that few held-out rows fall below."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.cluster import KMeans

from veristream.models import words
from veristream.models.batches import Floats
from veristream.models.bundle import Weights, prefixed
from veristream.models.familiarity import embedding_likeness, letter_likeness
from veristream.models.pairs import IMAGE, TEXT, Mask, Pairs, unit

SHARE = 0.007  # of held-out rows, for each of the three measures
CLUSTERS = 128
CLUSTERED = 20_000  # rows, at most


def fit_letters(counts: csr_array, held: Mask) -> Weights:
    if held.all() or not held.any():
        return {}
    weights: Weights = {"rarity": words.rarity(counts[~held]).astype(np.float16)}
    return prefixed("letters", weights | _floor(letter_likeness(counts[held], weights)))


def fit_familiar(pairs: Pairs, held: Mask, meanings: Floats, seed: int) -> Weights:
    """`held` marks the readings that set the floors; the others are what the model knows."""
    held, text, image = held[pairs.owner], pairs.having(TEXT), pairs.having(IMAGE)
    return (
        fit_letters(pairs.letters[text], held[text])
        | prefixed("text", _fit_clusters(meanings[text], held[text], seed))
        | prefixed("image", _fit_clusters(pairs.image[image], held[image], seed))
    )


def _fit_clusters(vectors: Floats, held: Mask, seed: int) -> Weights:
    known = np.unique(unit(vectors[~held]), axis=0)
    if len(known) < 2 or not held.any():
        return {}
    known = np.random.default_rng(seed).permutation(known)[:CLUSTERED]
    mean = known.mean(0)
    clusters = KMeans(min(CLUSTERS, len(known) // 2), max_iter=20, random_state=seed).fit(unit(known - mean))
    weights = {"mean": mean, "centres": unit(clusters.cluster_centers_)}
    return weights | _floor(embedding_likeness(vectors[held], weights))


def _floor(likeness: Any) -> Weights:
    return {"floor": np.quantile(likeness, [SHARE], method="lower").astype(np.float32) - 1e-4}
