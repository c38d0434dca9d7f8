"""Scoring a file's rows, and gathering the verdicts into figures."""

import heapq
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from itertools import islice
from typing import Any

from veristream.errors import InputError
from veristream.events import Decision, Verdict
from veristream.models.classifier import Classifier
from veristream.models.policy import Policy
from veristream.models.samples import Sample
from veristream.training.loaders import row_hashes
from veristream.training.metrics import PREVALENCE, measure
from veristream.training.predictions import Predictions
from veristream.training.rows import Row

MISTAKES_KEPT = 12  # of each kind


def scored(samples: Iterable[tuple[Row, Sample]], classifier: Classifier) -> Iterator[tuple[Row, Verdict]]:
    """Yield each row with its verdict, in order, holding one batch at a time."""
    rest = iter(samples)
    while batch := list(islice(rest, classifier.batch_size)):
        verdicts = classifier.classify([sample for _, sample in batch])
        yield from zip((row for row, _ in batch), verdicts, strict=True)


class Evaluation:
    """Gathers labelled rows' verdicts. Of each it keeps a few numbers, and only the worst mistakes whole.

    evaluation = Evaluation(classifier.policy, classifier.trained_on)
    for row, verdict in scored(evaluation.unseen(samples), classifier):
        evaluation.add(row, verdict)
    evaluation.figures()["accuracy"]
    """

    def __init__(
        self,
        policy: Policy,
        trained_on: Set[str] = frozenset(),
        *,
        keep_seen: bool = False,
        predictions: Predictions | None = None,
    ) -> None:
        self.policy = policy
        self.fake = array("b")
        self.scores = array("d")
        self._trained_on, self._keep_seen, self._predictions = trained_on, keep_seen, predictions
        self._groups: list[str | None] = []
        self._decisions: list[Decision] = []
        self._models = Counter[str]()
        self._degraded = Counter[str]()
        self._seen = self._unscored = self._unfamiliar = 0
        self._worst: dict[bool, list[tuple[float, int, Row, Verdict]]] = {True: [], False: []}

    def unseen(self, samples: Iterable[tuple[Row, Sample]]) -> Iterator[tuple[Row, Sample]]:
        """Count the rows that the model was trained on, and leave them out."""
        for row, sample in samples:
            seen = not self._trained_on.isdisjoint(row_hashes(sample)) if self._trained_on else False
            self._seen += seen
            if self._keep_seen or not seen:
                yield row, sample

    def add(self, row: Row, verdict: Verdict) -> None:
        self._models[f"{verdict.model.name} {verdict.model.version}"] += 1
        self._degraded.update(verdict.degraded)
        if self._predictions:
            self._predictions.write(row, verdict, self.policy.fake)
        if verdict.score is None:
            self._unscored += 1
            return
        fake = row.label == "fake"
        self.fake.append(fake)
        self.scores.append(verdict.score)
        self._groups.append(row.group)
        self._decisions.append(verdict.decision)
        self._unfamiliar += "unfamiliar" in verdict.reasons
        if fake != (verdict.score >= self.policy.fake):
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
            self.policy,
            self._groups,
            decisions=self._decisions,
            prevalence=prevalence,
        )
        return measured | {
            "models": dict(self._models),
            "unfamiliar": self._unfamiliar / len(self.scores),
            "unscored": self._unscored,
            "degraded": dict(self._degraded),
            "seen_in_training": self._seen,
            "seen_kept": self._keep_seen,
        }

    def _keep_mistake(self, fake: bool, error: float, row: Row, verdict: Verdict) -> None:
        kept = [*self._worst[fake], (error, -len(self.scores), row, verdict)]
        worst_of_group = {entry[2].group or entry[1]: entry for entry in sorted(kept)}
        self._worst[fake] = heapq.nlargest(MISTAKES_KEPT, worst_of_group.values())
