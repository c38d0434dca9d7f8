"""Whether a post is like anything in training. A score on one that is not says little."""

import numpy as np
from scipy.sparse import csr_array

from veristream.models.batches import Floats
from veristream.models.bundle import Weights, under
from veristream.models.pairs import IMAGE, TEXT, Indices, Mask, Pairs, product, unit


def letter_likeness(counts: csr_array, weights: Weights) -> Floats:
    """How common a text's runs of letters were: low for another script or for noise."""
    totals = csr_array(
        (weights["rarity"][counts.indices].astype(np.float32), counts.indices, counts.indptr), counts.shape
    )
    likeness: Floats = -totals.sum(1) / np.maximum(np.diff(counts.indptr), 1)
    return likeness


def embedding_likeness(vectors: Floats, weights: Weights) -> Floats:
    """The cosine to the nearest cluster of training embeddings, around their mean."""
    likeness: Floats = product(unit(unit(vectors) - weights["mean"]), weights["centres"].T).max(1)
    return likeness


def unfamiliar(inputs: Floats | csr_array, familiar: Weights, measure: str) -> Mask:
    """Whether the inputs are strange to a model and to every model that it was started from.

    A model that never saw this kind of input has no floor for it, and no say.
    """
    likeness = embedding_likeness if isinstance(inputs, np.ndarray) else letter_likeness
    strange = []
    while familiar:
        if weights := under(measure, familiar):
            strange.append(likeness(inputs, weights) < weights["floor"])
        familiar = under("start", familiar)
    found: Mask = np.all(strange, 0) if strange else np.zeros(inputs.shape[0], bool)
    return found


def unfamiliar_pairs(pairs: Pairs, meanings: Floats, rows: Indices, familiar: Weights) -> Mask:
    """Whether each of those pairs has a strange text or a strange picture."""
    text = unfamiliar(pairs.letters[rows], familiar, "letters") | unfamiliar(meanings[rows], familiar, "text")
    image = unfamiliar(pairs.image[rows], familiar, "image")
    strange: Mask = (text & pairs.having(TEXT)[rows]) | (image & pairs.having(IMAGE)[rows])
    return strange
