"""Training `fusion`: encode each distinct picture and text once, then fit the head on the embeddings."""

from collections import Counter
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from more_itertools import chunked
from sklearn.cluster import AgglomerativeClustering

from veristream.errors import InputError
from veristream.models.batches import Floats
from veristream.models.bundle import EncoderSpec, Weights
from veristream.models.claims.models import shipped_encoder
from veristream.models.engines.choice import open_engine
from veristream.models.fusion.bars import Bars
from veristream.models.fusion.coverage import Coverage, cell
from veristream.models.fusion.head import FusionHead
from veristream.models.fusion.readings import PostReading
from veristream.models.fusion.scorer import Assessment, FusionScorer
from veristream.models.meanings import SHIPPED_BASE, open_meanings
from veristream.models.pairs import Indices, Mask, unit
from veristream.models.thresholds import Thresholds
from veristream.training.examples import FEWEST, Example, folds, labels
from veristream.training.features import CHUNK, StoredMeanings, pairs_of, stored_embeddings
from veristream.training.fitting.bars import fit_bars
from veristream.training.fitting.familiarity import fit_familiar
from veristream.training.fitting.guess import fit_guess
from veristream.training.fitting.recipe import Fitted, Recipe
from veristream.training.fitting.stacking import Stacker
from veristream.training.fitting.stand_ins import describe_traffic
from veristream.training.fitting.thresholds import ORDINARY, Budget, Budgets, from_labels
from veristream.training.progress import progress, say

LEFT_OUT = "Leaving out {:,} rows whose language and length lack a class, to abstain there"
KIND_ROWS = 30  # of each class, for a file to be a kind of its own
KIND_DISTANCE = 0.04  # between two files' mean texts, squared, as a share of the variance
LEAST_FAKE = 0.3  # the weight of the fakes of a kind that has ordinary posts, as a share
MOST_WEIGHT, UNOPPOSED = 5.0, 0.01  # of one row


def fit(
    examples: list[Example],
    ordinary: list[Example],
    spec: EncoderSpec,
    adapter: Weights,
    recipe: Recipe,
    budgets: Budgets,
) -> Fitted:
    """`ordinary` are everyday posts, which have budgets of their own."""
    rows = examples + ordinary
    posts = [PostReading(one.sample) for one in rows]
    cells = np.array([cell(post) for post in posts])
    coverage = Coverage.of(zip(cells.tolist(), labels(rows).tolist(), strict=True))
    kept = _covered(coverage, cells, labels(rows))
    everyday = (np.arange(len(rows)) >= len(examples))[kept]
    rows, posts, cells = list(compress(rows, kept)), list(compress(posts, kept)), cells[kept]

    embeddings = stored_embeddings(spec, adapter, open_engine(spec, adapter, recipe.engine))
    meanings = StoredMeanings(
        open_meanings(SHIPPED_BASE, sentence_adapter := shipped_encoder(), recipe.engine)
    )
    encoded = meanings.of(text for post in posts for text in post.to_encode(parts=False))
    wholes = [next(post.excerpts(encoded)) for post in posts]
    pairs = pairs_of(embeddings, wholes, recipe.network_start)

    fake, fold = labels(rows), np.unique(folds(rows, recipe.split, recipe.seed), return_inverse=True)[1]
    vectors = unit(np.stack([one.meaning for one in wholes]))
    sources = np.array([one.source for one in rows])
    named, kind = (
        _kinds(sources, fake, everyday, vectors) if recipe.merge else np.unique(sources, return_inverse=True)
    )
    names = list(map(str, named))
    say(f"Fitting {len(rows):,} rows of {len(names)} kind(s): {', '.join(names)}")
    stacker = Stacker(pairs, fake, kind, fold, _weights(fake, kind, cells, everyday), recipe.seed)
    *without_fold, head = stacker.fit()
    if any(captioned := [bool(one.texts) for one in wholes]):
        captions = pairs_of(embeddings, list(compress(wholes, captioned)), recipe.network_start)
        head |= fit_guess(FusionHead(head), captions, fold[captioned])
    familiar = fit_familiar(pairs, fold == fold.max(), stacker.features.meaning, recipe.seed)

    unset = Bars(fixed=0, usual=(0, 0), kinds=[(0, 0)] * len(names))
    scorer = FusionScorer(embeddings, meanings, FusionHead(head), {}, coverage, unset, recipe.network_start)
    judged = _out_of_fold(scorer, without_fold, list(zip(posts, cells.tolist(), strict=True)), fold)
    thresholds, bars = _levels(judged, rows, kind, everyday, budgets)
    logits = np.array([one.score(bars).logit for one in judged])

    traffic = describe_traffic(stacker.features, everyday, logits, recipe.seed)
    parts = {"encoder": adapter, "meaning": sentence_adapter, "head": head, "familiar": familiar} | traffic
    settings: dict[str, Any] = {
        "kinds": names,
        "coverage": coverage.model_dump(),
        "bars": bars.model_dump(mode="json"),
    }
    return Fitted(
        spec, SHIPPED_BASE | settings, parts, rows, logits, {"engine": embeddings.engine.name}, thresholds
    )


def _covered(coverage: Coverage, cells: np.ndarray, fake: Mask) -> Mask:
    kept: Mask = np.isin(cells, coverage.cells)
    if np.bincount(fake[kept], minlength=2).min() < FEWEST:
        raise InputError(
            "the fakes and the real posts differ in language or length, which is all that a model would "
            "learn: add both for the same language and length"
        )
    if lacking := Counter(cells[~kept].tolist()):
        listed = ", ".join(f"{name} {count:,}" for name, count in lacking.most_common(8))
        say(f"{LEFT_OUT.format(lacking.total())}: {listed}")
    return kept


def _weights(fake: Mask, kind: Indices, cells: np.ndarray, everyday: Mask) -> Floats:
    """Give all of a kind's languages and lengths one share of fakes, so that neither is evidence.

    Where a kind has only fakes, they count for little.
    """
    weights = np.ones(len(fake), np.float32)
    for own in (kind == one for one in np.unique(kind)):
        rate = max(fake[own].mean(), LEAST_FAKE * everyday[own].any())
        for rows in (own & (cells == name) for name in np.unique(cells[own])):
            if (seen := fake[rows].mean()) == 1:
                weights[rows] = UNOPPOSED
            elif seen:
                weights[rows] = np.where(fake[rows], rate / seen, (1 - rate) / (1 - seen)).clip(
                    max=MOST_WEIGHT
                )
    return weights


def _levels(
    judged: list[Assessment], rows: list[Example], kind: Indices, everyday: Mask, budgets: Budgets
) -> tuple[Thresholds, Bars]:
    fake, logits = labels(rows), np.array([one.whole.score.logit for one in judged])
    labelled = ~np.isin(kind, kind[everyday])  # beside ordinary posts, the share of fakes says nothing
    thresholds = from_labels(logits[labelled], fake[labelled], budgets)
    usual = Budget(budgets.flag, budgets.review)
    own = [
        one.budget or (ORDINARY if ordinary else usual) for one, ordinary in zip(rows, everyday, strict=True)
    ]
    return thresholds, fit_bars(judged, fake, kind, own, thresholds)


def _out_of_fold(
    scorer: FusionScorer, heads: list[Weights], posts: list[tuple[PostReading, str]], fold: Indices
) -> list[Assessment]:
    """Score each post as it would be served, by the head that has not seen it."""
    judged: dict[int, Assessment] = {}
    for number, head in enumerate(progress(heads, "Validating", len(heads))):
        unseeing = replace(scorer, head=FusionHead(head))
        for some in chunked(np.flatnonzero(fold == number).tolist(), CHUNK):
            judged.update(zip(some, unseeing.judge(dict(posts[index] for index in some)), strict=True))
    return [judged[index] for index in range(len(posts))]


def _kinds(sources: np.ndarray, fake: Mask, everyday: Mask, texts: Floats) -> tuple[list[str], Indices]:
    """Ordinary posts are a kind of their own."""
    kind = np.zeros(len(sources), np.intp)
    names, kind[~everyday] = _merged(sources[~everyday], fake[~everyday], texts[~everyday])
    kind[everyday] = len(names)
    return [*names, "ordinary"] if everyday.any() else names, kind


def _merged(sources: np.ndarray, fake: Mask, texts: Floats) -> tuple[list[str], Indices]:
    """Files whose texts are alike are one kind. So are all, if one lacks a class, as fake.csv would."""
    files, source = np.unique(sources, return_inverse=True)
    counts = Counter(zip(source, fake, strict=True))
    cluster = np.zeros(len(files), int)
    if len(files) > 1 and len(counts) == 2 * len(files) and min(counts.values()) >= KIND_ROWS:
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
