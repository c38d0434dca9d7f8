"""Scoring a file's rows, and gathering the verdicts into figures."""

import heapq
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any

from more_itertools import chunked

from veristream.codes import Reason
from veristream.errors import InputError
from veristream.events import Decision, Verdict
from veristream.models.classifier import Classifier
from veristream.models.samples import Sample
from veristream.models.thresholds import Thresholds
from veristream.training.loaders import row_hashes
from veristream.training.metrics import PREVALENCE, measure
from veristream.training.predictions import Predictions
from veristream.training.rows import Row
from veristream.training.slices import Slices

MISTAKES_KEPT = 12  # of each kind


def scored[T](samples: Iterable[tuple[T, Sample]], classifier: Classifier) -> Iterator[tuple[T, Verdict]]:
    """Yield each row with the model's verdict on its prepared sample, in order, a batch at a time."""
    for batch in chunked(samples, classifier.batch_size):
        verdicts = classifier.classify([sample for _, sample in batch])
        yield from zip((row for row, _ in batch), verdicts, strict=True)


class Evaluation:
    """Gathers labelled rows' verdicts. Of each it keeps a few numbers, and only the worst mistakes whole.

    evaluation = Evaluation(classifier.thresholds, classifier.trained_on)
    for row, sample, verdict in reader.verdicts(rows, classifier):
        if evaluation.counts(sample):
            evaluation.add(row, verdict)
    evaluation.figures()["accuracy"]
    """

    def __init__(
        self,
        thresholds: Thresholds,
        trained_on: Set[str] = frozenset(),
        *,
        keep_seen: bool = False,
        predictions: Predictions | None = None,
        by: Sequence[str] = (),
    ) -> None:
        self.thresholds = thresholds
        self.fake = array("b")
        self.scores = array("d")
        self._trained_on, self._keep_seen, self._predictions = trained_on, keep_seen, predictions
        self._groups: list[str | None] = []
        self._decisions: list[Decision] = []
        self._models = Counter[str]()
        self._degraded = Counter[str]()
        self._seen = self._unscored = self._unfamiliar = self._abstained = 0
        self._slices: Slices[Evaluation] = Slices(by, lambda: Evaluation(thresholds))
        self._worst: dict[bool, list[tuple[float, int, Row, Verdict]]] = {True: [], False: []}

    def counts(self, sample: Sample) -> bool:
        """Whether to add this row. One that the model was trained on is counted apart, and left out."""
        seen = bool(self._trained_on) and not self._trained_on.isdisjoint(row_hashes(sample))
        self._seen += seen
        return self._keep_seen or not seen

    def add(self, row: Row, verdict: Verdict) -> None:
        self._models[f"{verdict.model.name} {verdict.model.version}"] += 1
        self._degraded.update(verdict.degraded)
        if self._predictions:
            self._predictions.write(row, verdict, self.thresholds.fake)
        if verdict.score is None:
            self._unscored += 1
            return
        for one in self._slices.of(row, verdict):
            one.add(row, verdict)
        fake = row.label == "fake"
        self.fake.append(fake)
        self.scores.append(verdict.score)
        self._groups.append(row.group)
        self._decisions.append(verdict.decision)
        self._unfamiliar += Reason.UNFAMILIAR in verdict.reasons
        self._abstained += Reason.ABSTAINED in verdict.reasons
        if fake != (verdict.score >= self.thresholds.fake):
            self._keep_mistake(fake, abs(fake - verdict.score), row, verdict)

    def mistakes(self, *, fake: bool) -> list[tuple[Row, Verdict]]:
        """The most confident mistakes on rows with this label, worst first and one from each group."""
        return [(row, verdict) for *_, row, verdict in sorted(self._worst[fake], reverse=True)]

    def figures(self, prevalence: float = PREVALENCE) -> dict[str, Any]:
        if not self.scores:
            if self._seen and not self._keep_seen:
                raise InputError(
                    f"no row is left: the model was trained on {self._seen} of them. "
                    "Evaluate on other rows, or pass --keep-seen"
                )
            raise InputError("no labelled row was scored")
        measured = measure(
            self.fake,
            self.scores,
            self.thresholds,
            self._groups,
            decisions=self._decisions,
            prevalence=prevalence,
        )
        by = self._slices.figures(lambda one: one.figures(prevalence))
        return (
            measured
            | ({"by": by} if by else {})
            | {
                "thresholds": self.thresholds.model_dump(include={"flag", "review", "method"}),
                "abstained": self._abstained / len(self.scores),
                "models": dict(self._models),
                "unfamiliar": self._unfamiliar / len(self.scores),
                "unscored": self._unscored,
                "degraded": dict(self._degraded),
                "seen_in_training": self._seen,
                "seen_kept": self._keep_seen,
            }
        )

    def _keep_mistake(self, fake: bool, error: float, row: Row, verdict: Verdict) -> None:
        kept = [*self._worst[fake], (error, -len(self.scores), row, verdict)]
        worst_of_group = {entry[2].group or entry[1]: entry for entry in sorted(kept)}
        self._worst[fake] = heapq.nlargest(MISTAKES_KEPT, worst_of_group.values())
