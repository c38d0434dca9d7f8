"""Scoring with a fusion bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
from more_itertools import constrained_batches, flatten, split_into

from veristream.models.batches import Floats
from veristream.models.bundle import Weights
from veristream.models.embeddings import Embeddings
from veristream.models.familiarity import unfamiliar_pairs
from veristream.models.fusion.bars import Bars
from veristream.models.fusion.coverage import Coverage, cell
from veristream.models.fusion.head import FusionHead
from veristream.models.fusion.readings import PostReading
from veristream.models.fusion.views import CAPTION
from veristream.models.heads import PAIRS_AT_ONCE, pair_score
from veristream.models.meanings import Meanings
from veristream.models.pairs import Mask, Pairs
from veristream.models.samples import Sample, Score

ABSTAINED = -3.0  # the logit of a post that is not judged
MARGIN = 3.0  # standard errors by which a guess must miss the levels. Two blur the ranking too much


class Answer(NamedTuple):
    """The head's, for one excerpt with its worst picture."""

    score: Score
    shares: Floats  # of the kinds


@dataclass
class Assessment:
    whole: Answer
    parts: list[Answer]
    cell: str

    def score(self, bars: Bars) -> Score:
        logits = [bars.whole(self.whole.score.logit, self.whole.shares, self.cell)]
        logits += [bars.part(part.score.logit, part.shares, self.cell) for part in self.parts]
        deciding = [self.whole, *self.parts][int(np.argmax(logits))].score
        return replace(deciding, logit=max(logits), degraded=self.whole.score.degraded)


@dataclass
class FusionScorer:
    embeddings: Embeddings
    meanings: Meanings
    head: FusionHead
    familiar: Weights
    coverage: Coverage
    bars: Bars
    network_start: datetime

    def __post_init__(self) -> None:
        self.image_size = self.embeddings.spec.image_size
        self._widths = self.head.image_width, self.head.image_width + self.embeddings.spec.compact

    def score(self, samples: Sequence[Sample]) -> list[Score]:
        posts = [PostReading(sample) for sample in samples]
        covered = {post: name for post in posts if (name := cell(post)) in self.coverage.cells}
        scores = dict(zip(covered, (one.score(self.bars) for one in self.judge(covered)), strict=True))
        return [scores.get(one) or Score(ABSTAINED, abstained=True, degraded=one.degraded) for one in posts]

    def judge(self, posts: Mapping[PostReading, str]) -> list[Assessment]:
        """Take each post with its language and length."""
        for post in posts:
            post.pick(self.head.suspicion)
        meanings = self.meanings.of(text for post in posts for text in post.to_encode())
        excerpts = [list(post.excerpts(meanings)) for post in posts]
        images, _ = self.embeddings.of((picture for post in posts for picture in post.sample.pictures), [])
        answers: list[Answer] = []
        for some in constrained_batches(flatten(excerpts), PAIRS_AT_ONCE, get_len=lambda one: len(one.keys)):
            answers += self._answers(Pairs(some, images, {}, self._widths, self.network_start))
        return [
            Assessment(whole, parts, posts[post] + _shape(post))
            for post, (whole, *parts) in zip(posts, split_into(answers, map(len, excerpts)), strict=True)
        ]

    def _answers(self, pairs: Pairs) -> list[Answer]:
        weighed = self.head.weigh(pairs, partial(self._read_captions, pairs))
        scored, (logits, deciding) = self.head.explained(pairs, weighed), pairs.pool(weighed.logits)
        strange = unfamiliar_pairs(pairs, weighed.features.meaning, deciding, self.familiar)
        return [
            Answer(pair_score(logit, pairs, scored, pair, odd, reading.degraded), weighed.shares[pair])
            for reading, logit, pair, odd in zip(pairs.readings, logits, deciding, strange, strict=True)
        ]

    def _read_captions(self, pairs: Pairs, logits: Floats, errors: Floats, shares: Floats) -> Mask:
        """A caption costs nearly as much as its picture, so it is encoded only where it could matter."""
        settled = self.bars.settled(logits - MARGIN * errors, logits + MARGIN * errors, shares)
        read = pairs.having(CAPTION) & ~settled
        if captions := list(compress(pairs.windows, read)):
            _, texts = self.embeddings.of([], captions)
            pairs.text[read] = [texts[caption] for caption in captions]
        return read


def _shape(post: PostReading) -> str:
    return " picture" * bool(post.sample.pictures) + " article" * bool(post.body)
