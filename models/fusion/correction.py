"""What was learned from a user's labels: one linear term, added to a fixed model's logit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from veristream.codes import Reason
from veristream.models import words
from veristream.models.batches import Floats
from veristream.models.bundle import Weights
from veristream.models.embeddings import Embeddings
from veristream.models.fusion.coverage import Coverage, cell
from veristream.models.fusion.head import EVIDENCE
from veristream.models.fusion.readings import COUNTED_CHARS, PostReading
from veristream.models.meanings import Meanings
from veristream.models.pairs import product, unit
from veristream.models.samples import Sample, Score, Scorer

KNOWN = 1.0  # log-odds: a post that the labels raise so far is like those that were labelled


@dataclass
class Inputs:
    """What a correction reads: a row for each post."""

    meaning: Floats
    image: Floats  # the mean of its pictures
    words: csr_array  # counts
    abstained: Floats  # 1 where the base did, in one column

    @classmethod
    def of(
        cls,
        posts: Sequence[PostReading],
        scores: Sequence[Score],
        embeddings: Embeddings,
        meanings: Meanings,
        image_width: int,
    ) -> Inputs:
        encoded = meanings.of(text for post in posts for text in post.to_encode(parts=False))
        wholes = [next(post.excerpts(encoded)) for post in posts]
        images, _ = embeddings.of((picture for post in posts for picture in post.sample.pictures), [])
        none = np.zeros(image_width, np.float32)
        return cls(
            unit(np.stack([one.meaning for one in wholes])),
            unit(np.stack([sum((unit(images[key]) for key in one.keys if key), none) for one in wholes])),
            words.words([post.words[:COUNTED_CHARS] for post in posts]),
            np.array([[score.abstained] for score in scores], np.float32),
        )

    def blocks(self, rarity: Floats) -> dict[str, Any]:
        return vars(self) | {"words": words.tf_idf(self.words, rarity)}

    def terms(self, weights: Weights) -> dict[str, Floats]:
        """What each input adds to each post's logit."""
        blocks = self.blocks(weights["rarity"]).items()
        return {name: product(block, weights[name][:, None])[:, 0] for name, block in blocks}

    def added(self, weights: Weights) -> Floats:
        total: Floats = np.sum(list(self.terms(weights).values()), 0)
        return total


@dataclass
class Corrected:
    """`coverage` has the languages and lengths in which the labels had both classes."""

    base: Scorer
    embeddings: Embeddings
    meanings: Meanings
    weights: Weights
    coverage: Coverage

    def __post_init__(self) -> None:
        self.image_size = self.base.image_size

    def score(self, samples: Sequence[Sample]) -> list[Score]:
        if not (scores := self.base.score(samples)):
            return []
        posts = [PostReading(sample) for sample in samples]
        inputs = Inputs.of(posts, scores, self.embeddings, self.meanings, len(self.weights["image"]))
        terms = inputs.terms(self.weights)
        reasons = {Reason.WORDING: terms["meaning"] + terms["words"], Reason.PICTURE: terms["image"]}
        for row, (post, score, added) in enumerate(
            zip(posts, scores, np.sum(list(terms.values()), 0), strict=True)
        ):
            if not score.abstained or cell(post) in self.coverage.cells:
                named = [reason for reason, term in reasons.items() if term[row] > EVIDENCE]
                scores[row] = replace(
                    score,
                    logit=score.logit + float(added),
                    evidence=list(dict.fromkeys(score.evidence + named)),
                    unfamiliar=score.unfamiliar and bool(added < KNOWN),
                    abstained=False,
                )
        return scores
