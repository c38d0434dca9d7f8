"""The one path from samples to verdicts, shared by the worker and every command."""

import math
import threading
from collections.abc import Sequence
from datetime import UTC, datetime

from cachetools import LRUCache

from veristream.events import ModelId, Verdict, digest
from veristream.models.images import content_key, decode
from veristream.models.policy import Policy
from veristream.models.samples import Picture, Sample, Score, Scorer

PICTURE_CACHE_BYTES = 32 * 2**20


class Decoder:
    """Decodes an image at a model's size, or raises ImageError. Safe to call from many threads."""

    def __init__(self, size: int, cache_bytes: int | None = PICTURE_CACHE_BYTES) -> None:
        self._size = size
        self._pictures = LRUCache[str, Picture](
            cache_bytes or math.inf, lambda picture: picture.pixels.nbytes
        )
        self._lock = threading.Lock()

    def __call__(self, data: bytes) -> Picture:
        key = content_key(data)
        with self._lock:
            picture = self._pictures.get(key)
        if picture is None:
            picture = Picture(key, decode(data, self._size))
            with self._lock:
                self._pictures[key] = picture
        return picture


class Classifier:
    """A scorer with its policy.

    classifier = Classifier.load()
    [verdict] = classifier.classify([Sample(Post(id="p1", text="Sharks swim on the motorway"))])
    """

    def __init__(self, scorer: Scorer, policy: Policy, model: ModelId, *, may_flag: bool = True) -> None:
        self.scorer = scorer
        self.picture = Decoder(scorer.image_size)
        self.policy = policy
        self.model = model
        self.trained_on: frozenset[str] = frozenset()
        self.batch_size = 16
        self._may_flag = may_flag
        self._rules = digest(model.name, model.version, policy.model_dump(), may_flag)

    @classmethod
    def load(cls, model: str = "default", *, engine: str = "auto", may_flag: bool = True) -> "Classifier":
        """Open a shipped model by name, or a bundle's folder, and warm it."""
        from veristream.models.loading import load

        return load(model, engine=engine, may_flag=may_flag)

    def classify(self, samples: Sequence[Sample]) -> list[Verdict]:
        """Return one verdict for each sample, in order. Each sample needs text or a picture."""
        scores = self.scorer.score(samples)
        now = datetime.now(UTC)
        return [self._verdict(sample, score, now) for sample, score in zip(samples, scores, strict=True)]

    def _verdict(self, sample: Sample, score: Score, now: datetime) -> Verdict:
        post = sample.post
        degraded = list(dict.fromkeys(sample.degraded + score.degraded))
        decision, reasons = self.policy.decide(score, degraded, may_flag=self._may_flag)
        return Verdict(
            verdict_id=digest(post.id, post.content_hash, self._rules, "model"),
            post_id=post.id,
            content_hash=post.content_hash,
            score=self.policy.probability(score.logit),
            decision=decision,
            decided_by="model",
            model=self.model,
            signals=score.signals,
            reasons=reasons,
            degraded=degraded,
            source=sample.source,
            scored_at=now,
        )
