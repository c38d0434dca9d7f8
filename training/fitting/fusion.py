"""Training `fusion`: encode each distinct picture and window once, then fit the head on the embeddings."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from sklearn.cluster import AgglomerativeClustering

from veristream.errors import InputError
from veristream.models.bundle import EncoderSpec, Weights
from veristream.models.engines.choice import open_engine
from veristream.models.pairs import Indices, Mask, Pairs, Reading, unit
from veristream.training.examples import Example, folds, labels
from veristream.training.features import pairs_of, stored_embeddings
from veristream.training.fitting.familiarity import fit_familiar
from veristream.training.fitting.recipe import Fitted, Recipe
from veristream.training.fitting.stacking import Stacker
from veristream.training.progress import say

KIND_ROWS = 30  # of each class, for a file to be a kind of its own
KIND_DISTANCE = 0.04  # between two files' mean texts, squared, as a share of the variance


def fit(
    examples: list[Example], ordinary: list[Example], spec: EncoderSpec, adapter: Weights, recipe: Recipe
) -> Fitted:
    """`ordinary` are harmless posts: the gate learns to recognise them, and they set no threshold."""
    if labels(ordinary).any():
        raise InputError("ordinary posts must all be labelled real")
    embeddings = stored_embeddings(spec, adapter, open_engine(spec, adapter, recipe.engine))
    everything = examples + ordinary
    readings = [Reading.of(one.sample, embeddings.windows, _in_order, body=True) for one in everything]
    pairs = pairs_of(embeddings, readings, recipe.network_start)

    fake, fold = labels(everything), folds(everything, recipe.split, recipe.seed)
    names, kind = _kinds([one.source for one in examples], fake[: len(examples)], pairs)
    if ordinary:
        names, kind = [*names, "ordinary"], np.append(kind, [len(names)] * len(ordinary))
    say(f"Fitting {len(everything):,} rows of {len(names)} kind(s): {', '.join(names)}")
    start = recipe.start
    head, held_out = Stacker(
        pairs, fake, kind, fold, recipe.seed, start.weights("head") if start else None
    ).fit()
    familiar = fit_familiar(pairs, fold == fold.max(), embeddings, recipe.seed)
    parts = {"encoder": adapter, "head": head, "familiar": familiar}
    logits = pairs.pool(held_out)[0][: len(examples)]
    return Fitted(spec, {"kinds": list(names)}, parts, examples, logits, {"engine": embeddings.engine.name})


def _in_order(windows: list[str]) -> np.ndarray:
    """Before there are word counts to pick by, a long text's first windows are read."""
    return np.zeros(len(windows), np.float32)


def _kinds(sources: Sequence[str], fake: Mask, pairs: Pairs) -> tuple[list[str], Indices]:
    """Files whose texts are alike are one kind. So are all, if one lacks a class, as fake.csv would."""
    files, source = np.unique(sources, return_inverse=True)
    counts = Counter(zip(source, fake, strict=True))
    cluster = np.zeros(len(files), int)
    if len(files) > 1 and len(counts) == 2 * len(files) and min(counts.values()) >= KIND_ROWS:
        texts = unit(pairs.text[pairs.starts[: len(sources)], : pairs.image.shape[1]])
        means = np.stack([texts[source == index].mean(0) for index in range(len(files))])
        chance = 1 / np.bincount(source)  # how far a mean strays by sampling alone
        distances = (
            np.square(means[:, None] - means).sum(2) / max(texts.var(0).sum(), 1e-9)
            - chance
            - chance[:, None]
        )
        cluster = AgglomerativeClustering(
            None, metric="precomputed", linkage="complete", distance_threshold=KIND_DISTANCE
        ).fit_predict(distances.clip(0))
    return [str(files[cluster == index][0]) for index in range(cluster.max() + 1)], cluster[source]
