"""Every run behind the tables. Each is named MODEL/SET, and leaves its predictions in the output folder."""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from veristream.errors import InputError
from veristream.models.classifier import Classifier
from veristream.models.hub import DEFAULT_BACKBONE
from veristream.models.thresholds import Thresholds
from veristream.training.evaluation import scored
from veristream.training.examples import Example, folds, labels, load_examples
from veristream.training.fitting.recipe import Recipe
from veristream.training.fitting.thresholds import Budgets
from veristream.training.loaders import Reader, row_hashes
from veristream.training.papers import frozen
from veristream.training.progress import say
from veristream.training.train import choose_encoder, image_size, train_on

SETS = ("fakeddit", "politifact", "gossipcop", "mediaeval", "snopes")
PROBES = ("text", "image", "both")
RANKS = (4, 8, 16)
ABLATIONS = {
    "image": ("image",),
    "text": ("text",),
    "credibility-text": ("credibility", "text"),
    "similarity-text": ("similarity", "text"),
    "credibility-image": ("credibility", "image"),
}
CROSS_FOLDS = 3


class Result(BaseModel):
    fake: list[bool]
    groups: list[str | None]
    scores: list[float]
    policy: Thresholds = Thresholds()
    cpu_seconds: float = 0  # of training

    @classmethod
    def of(cls, rows: list[Example], scores: list[float]) -> Result:
        return cls(fake=[one.fake for one in rows], groups=[one.group for one in rows], scores=scores)


class Runs:
    def __init__(self, reader: Reader, data: Path, out: Path, align: str | None = None) -> None:
        self._reader, self._data, self._out, self._align = reader, data, out, align
        self.sets = [name for name in SETS if self._file(name, "train") and self._file(name, "test")]
        if not self.sets:
            raise InputError(f"{data} holds no SET/train.* with SET/test.*, for any of: {', '.join(SETS)}")

    def run(self, only: str = "") -> None:
        for name, work in self._plan():
            path = self._out / f"{name}.json"
            if re.search(only, name) and not path.exists():
                say(f"== {name}")
                result = work()
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(result.model_dump_json())

    def result(self, name: str) -> Result | None:
        path = self._out / f"{name}.json"
        return Result.model_validate_json(path.read_bytes()) if path.exists() else None

    def _plan(self) -> Iterator[tuple[str, Callable[[], Result]]]:
        recipes = {
            "fusion": Recipe(),
            "fusion-full": Recipe(backbone=DEFAULT_BACKBONE, engine="plain"),
            "clip-lora-r16": Recipe("clip-lora"),
            "efnd": Recipe("efnd"),
        }
        for name in self.sets:
            yield f"default/{name}", partial(self._tested, "default", name)
            for model, recipe in recipes.items():
                yield f"{model}/{name}", partial(self._trained, f"{model}/{name}", name, recipe)
            for inputs in PROBES:
                yield f"probe-{inputs}/{name}", partial(self._probed, DEFAULT_BACKBONE, inputs, name, name)
        if (name := "fakeddit") in self.sets:
            for rank in RANKS:  # each on half of the rows, for one epoch
                run = f"short-lora-r{rank}/{name}"
                yield run, partial(self._trained, run, name, Recipe("clip-lora", rank=rank, epochs=1), 2)
            yield f"hybrid/{name}", partial(self._hybrid, name)
            for inputs in PROBES:
                if self._align:
                    yield f"align-{inputs}/{name}", partial(self._probed, self._align, inputs, name, name)
                if "snopes" in self.sets:
                    yield (
                        f"transfer-{inputs}/snopes",
                        partial(self._probed, DEFAULT_BACKBONE, inputs, name, "snopes"),
                    )
        if (name := "politifact") in self.sets:
            for label, parts in ABLATIONS.items():
                run = f"efnd-{label}/{name}"
                yield run, partial(self._trained, run, name, Recipe("efnd", parts=parts))
        for name in (name for name in ("politifact", "gossipcop") if name in self.sets):
            yield f"efnd-folds/{name}", partial(self._cross_validated, name)

    def _file(self, name: str, side: str) -> Path | None:
        return min((self._data / name).glob(f"{side}*"), default=None)

    def _rows(self, name: str, side: str, size: int) -> list[Example]:
        file = self._file(name, side)
        assert file
        return load_examples(self._reader, [file], size, Recipe.reposts if side == "train" else None)

    def _train(self, run: str, rows: Callable[[int], list[Example]], recipe: Recipe) -> str:
        encoder = choose_encoder(recipe)
        examples = rows(image_size(encoder))
        return str(train_on(examples, [], encoder, self._out / run, recipe, Budgets()).folder)

    def _trained(self, run: str, name: str, recipe: Recipe, every: int = 1) -> Result:
        began = sum(os.times()[:4])
        model = self._train(run, lambda size: self._rows(name, "train", size)[::every], recipe)
        spent = sum(os.times()[:4]) - began
        return self._tested(model, name, recipe.engine).model_copy(update={"cpu_seconds": spent})

    def _tested(self, model: str, name: str, engine: str = "auto") -> Result:
        classifier = Classifier.load(model, engine=engine)
        rows = self._rows(name, "test", classifier.scorer.image_size)
        if seen := sum(not classifier.trained_on.isdisjoint(row_hashes(one.sample)) for one in rows):
            say(f"Warning: {model} was trained on {seen} of the test rows of {name}")
        return _scored(classifier, rows)

    def _cross_validated(self, name: str) -> Result:
        """Stratified by label as in the paper, but a group stays in one fold."""
        rows = self._rows(name, "train", image_size(None))
        fold = folds(rows, "group", 0, CROSS_FOLDS)
        scores = np.zeros(len(rows))
        for held in range(CROSS_FOLDS):
            rest = [rows[index] for index in np.flatnonzero(fold != held)]
            model = self._train(f"efnd-folds/{name}-{held}", lambda _, rest=rest: rest, Recipe("efnd"))  # type: ignore[misc]
            tested = [rows[index] for index in np.flatnonzero(fold == held)]
            scores[fold == held] = _scored(Classifier.load(model), tested).scores
        return Result.of(rows, scores.tolist())

    def _sides(self, backbone: str, source: str, target: str) -> tuple[list[Example], list[Example]]:
        size = frozen.frozen(backbone).spec.image_size
        return self._rows(source, "train", size), self._rows(target, "test", size)

    def _probed(self, backbone: str, inputs: str, source: str, target: str) -> Result:
        train, test = self._sides(backbone, source, target)
        x, unseen = (frozen.pooled(backbone, [one.sample for one in rows])[inputs] for rows in (train, test))
        fold = folds(train, "auto", 0)
        return Result.of(test, frozen.probe(x, labels(train), fold == fold.max(), unseen).tolist())

    def _hybrid(self, name: str) -> Result:
        train, test = self._sides(DEFAULT_BACKBONE, name, name)
        samples = [one.sample for one in train + test]
        features = [frozen.pooled(DEFAULT_BACKBONE, samples)["both"], *frozen.side_features(samples)]
        fold = folds(train, "auto", 0)
        return Result.of(test, frozen.hybrid(features, labels(train), fold == fold.max()).tolist())


def _scored(classifier: Classifier, rows: list[Example]) -> Result:
    verdicts = [verdict for _, verdict in scored(((one, one.sample) for one in rows), classifier)]
    result = Result.of(rows, [0.5 if verdict.score is None else verdict.score for verdict in verdicts])
    result.policy = classifier.thresholds
    return result
