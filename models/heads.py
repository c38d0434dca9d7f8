"""Scoring with a dual encoder and a head: `clip-lora`, and `fusion` of format 1."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate, groupby
from typing import Protocol

from veristream.codes import Degraded, Reason
from veristream.events import Signals
from veristream.models.batches import Floats
from veristream.models.bundle import Weights
from veristream.models.credibility import author_signals
from veristream.models.embeddings import Embeddings
from veristream.models.familiarity import unfamiliar_pairs
from veristream.models.pairs import Pairs, Reading, Suspicion
from veristream.models.samples import Sample, Score

PAIRS_AT_ONCE = 256  # bounds the memory that a batch of long posts with many pictures takes


@dataclass
class PairScores:
    logits: Floats  # one for each pair
    explain: Callable[[int], tuple[Signals, list[Reason]]] = lambda _: (
        {},
        [],
    )  # a pair's signals and evidence


class Head(Protocol):
    @property
    def reads_body(self) -> bool: ...

    @property
    def suspicion(self) -> Suspicion | None:
        """A cheap score for windows, to pick those of a long text that the encoder reads."""

    def judge(self, pairs: Pairs) -> PairScores: ...


class HeadScorer:
    def __init__(
        self, embeddings: Embeddings, head: Head, familiar: Weights, network_start: datetime
    ) -> None:
        self.image_size = embeddings.spec.image_size
        self.embeddings = embeddings
        self._head = head
        self._familiar = familiar
        self._network_start = network_start

    def score(self, samples: Sequence[Sample]) -> list[Score]:
        head, embeddings = self._head, self.embeddings
        readings = [
            Reading.of(sample, embeddings.windows, head.suspicion, head.reads_body) for sample in samples
        ]
        images, texts = embeddings.of(
            (picture for sample in samples for picture in sample.pictures),
            (text for reading in readings for text in reading.texts),
        )
        ends = accumulate(len(reading.keys) * max(len(reading.windows), 1) for reading in readings)
        parts = groupby(zip(readings, ends, strict=True), lambda placed: placed[1] // PAIRS_AT_ONCE)
        return [
            score
            for _, part in parts
            for score in self._judge(
                Pairs([reading for reading, _ in part], images, texts, embeddings.widths, self._network_start)
            )
        ]

    def _judge(self, pairs: Pairs) -> list[Score]:
        scored = self._head.judge(pairs)
        logits, deciding = pairs.pool(scored.logits)
        strange = unfamiliar_pairs(pairs, self.embeddings.meaning(pairs.text), deciding, self._familiar)
        return [
            pair_score(logit, pairs, scored, pair, odd, reading.degraded)
            for reading, logit, pair, odd in zip(pairs.readings, logits, deciding, strange, strict=True)
        ]


def pair_score(
    logit: float, pairs: Pairs, scored: PairScores, pair: int, strange: bool, degraded: list[Degraded]
) -> Score:
    """A post's score, explained by the pair that decided it."""
    signals, evidence = scored.explain(pair)
    return Score(
        float(logit), signals | author_signals(pairs.author[pair]), evidence, bool(strange), degraded
    )
