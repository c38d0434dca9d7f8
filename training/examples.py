"""Labelled samples in memory, and their division into folds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import compress
from pathlib import Path
from typing import Literal

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import StratifiedGroupKFold

from veristream.errors import InputError
from veristream.events import digest
from veristream.models.classifier import PictureFormat
from veristream.models.pairs import Indices, Mask
from veristream.models.samples import Picture, Sample
from veristream.training.fitting.thresholds import Budget
from veristream.training.loaders import Reader, row_hashes
from veristream.training.loaders.reader import Labels

Split = Literal["auto", "group", "time"]

FOLDS = 5
FEWEST = FOLDS  # of each class


@dataclass(slots=True)
class Example:
    sample: Sample
    fake: bool
    group: str | None
    source: str  # a short name for its file
    budget: Budget | None = None  # of a real post, if not the usual one


def load_examples(
    reader: Reader, files: Sequence[Path], image_size: int, reposts: int | None, given: Labels = "required"
) -> list[Example]:
    """Read labelled files. Of rows with one group, label and picture, at most `reposts` are kept."""
    pictures: dict[str, Picture] = {}  # rows that share a picture share its pixels
    examples = []
    seen = Counter[tuple[object, ...]]()
    for file in files:
        source = file.resolve().parent.name if file.stem in ("train", "test", "all") else file.stem
        for row, sample in reader.samples(reader.rows(file, given), PictureFormat(image_size)):
            sample.pictures = [pictures.setdefault(picture.key, picture) for picture in sample.pictures]
            if row.group and sample.pictures and reposts:
                repost = (row.group, row.label, *(picture.key for picture in sample.pictures))
                seen[repost] += 1
                if seen[repost] > reposts:
                    continue
            examples.append(Example(sample, row.label == "fake", row.group, source))
    return examples


def labels(examples: Sequence[Example]) -> Mask:
    return np.array([example.fake for example in examples], bool)


def hashes(examples: Iterable[Example]) -> set[str]:
    return {one for example in examples for one in row_hashes(example.sample)}


def data_digest(examples: Sequence[Example]) -> str:
    return digest([(*row_hashes(example.sample), example.fake, example.group) for example in examples])


def require_both_classes(examples: Sequence[Example]) -> None:
    fakes = int(labels(examples).sum())
    if min(fakes, len(examples) - fakes) < FEWEST:
        raise InputError(
            f"training needs at least {FEWEST} rows of each class, "
            f"not {fakes} fake and {len(examples) - fakes} real"
        )


def groups(examples: Sequence[Example]) -> Indices:
    """Number the groups. A row without one joins the rows that share its text or a picture."""
    marks: dict[tuple[str, str], int] = {}
    edges = []
    for index, example in enumerate(examples):
        post = example.sample.post
        own = [("row", one) for one in row_hashes(example.sample)]
        if example.group:
            own.append(("group", example.group))
        else:
            own += [("picture", picture.key) for picture in example.sample.pictures]
            own += [("text", post.text.casefold())] if post.text else []
        edges += [(index, marks.setdefault(mark, index)) for mark in own]
    graph = coo_array((np.ones(len(edges)), tuple(np.array(edges).T)), (len(examples),) * 2)
    numbers: Indices = connected_components(graph, directed=False)[1]
    return numbers


def folds(examples: Sequence[Example], split: Split, seed: int, count: int = FOLDS) -> Indices:
    """Give each example a fold, and a group's rows the same one.

    A file whose rows all have times is cut into spans of time, the latest last, unless `split` is `group` or
    a span would hold every row of a class. Any other is stratified by label.
    """
    group, fake = groups(examples), labels(examples)
    fold_of = np.full(group.max() + 1, -1)
    for source in dict.fromkeys(example.source for example in examples):
        rows = np.array(
            [i for i, one in enumerate(examples) if one.source == source and fold_of[group[i]] < 0], int
        )
        times = [time for row in rows if (time := examples[row].sample.at)]
        if split == "time" and len(times) < len(rows):
            raise InputError(
                f"a split by time needs created_at, which {len(rows) - len(times)} rows of {source} lack"
            )
        if len(rows) and split != "group" and len(times) == len(rows):
            fold_of[group[rows]] = spans = _spans(times, group[rows], count)
            if split == "time" or all(len(set(spans[fake[rows] == label])) > 1 for label in (False, True)):
                continue
        if len(set(group[rows])) < count or np.bincount(fake[rows]).max() < count:
            fold_of[group[rows]] = np.unique(group[rows], return_inverse=True)[1] % count
            continue
        splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
        for fold, (_, held) in enumerate(splitter.split(rows, fake[rows], group[rows])):
            fold_of[group[rows[held]]] = fold
    result: Indices = fold_of[group]
    if len(set(result)) < 2:
        raise InputError("every row is in one group, so none can be held out for validation")
    return result


def hold_out(examples: Sequence[Example], split: Split, seed: int) -> tuple[list[Example], list[Example]]:
    """Return the rows to learn from, and the last fold for validation."""
    fold = folds(examples, split, seed)
    held = fold == fold.max()
    return list(compress(examples, ~held)), list(compress(examples, held))


def _spans(times: list[datetime], group: Indices, count: int) -> Indices:
    """Order the groups by their first post, and cut them into spans with about as many rows."""
    sizes = Counter(group[np.argsort([time.timestamp() for time in times], kind="stable")])
    ends = np.cumsum(list(sizes.values()))
    span = {
        one: int((end - sizes[one] / 2) * count / len(group)) for one, end in zip(sizes, ends, strict=True)
    }
    return np.array([span[one] for one in group])
