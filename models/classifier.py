"""A model with its policy."""

from collections.abc import Sequence

from veristream.events import ModelId, Verdict
from veristream.models.images import Size, content_key, decode
from veristream.models.policy import Policy
from veristream.models.samples import Picture, Sample, Scorer
from veristream.models.thresholds import Thresholds


class PictureFormat:
    """The pictures that a model takes. Calling it decodes one in this process, or raises ImageError."""

    def __init__(self, side: int) -> None:
        self.size = Size(side)

    def __call__(self, data: bytes) -> Picture:
        return Picture(content_key(data), decode(data, self.size.side))


class Classifier:
    """Scores samples that are ready. `veristream.pipeline` prepares them and adds the other stages.

    classifier = Classifier.load()
    [verdict] = classifier.classify([Sample(Post(id="p1", text="Sharks swim on the motorway"))])
    """

    def __init__(
        self, scorer: Scorer, thresholds: Thresholds, model: ModelId, *, may_flag: bool = True
    ) -> None:
        self.scorer = scorer
        self.picture = PictureFormat(scorer.image_size)
        self.thresholds = thresholds
        self.model = model
        self.policy = Policy(model, thresholds, may_flag=may_flag)
        self.trained_on: frozenset[str] = frozenset()
        self.batch_size = 16

    @classmethod
    def load(
        cls, model: str = "default", *, engine: str = "auto", may_flag: bool = True, warm: bool = True
    ) -> Classifier:
        """Open a shipped model by name, or a bundle's folder. Without `warm`, towers load at first use."""
        from veristream.models.loading import load_scorer  # slow, so a worker overlaps it with connecting

        bundle, scorer, batch_size = load_scorer(model, engine, warm=warm)
        classifier = cls(scorer, bundle.manifest.policy, bundle.id, may_flag=may_flag)
        classifier.batch_size, classifier.trained_on = batch_size, bundle.trained_on
        return classifier

    def classify(self, samples: Sequence[Sample]) -> list[Verdict]:
        """Return one verdict for each sample, in order. Each sample needs text or a picture."""
        scores = self.scorer.score(samples)
        return [self.policy.verdict(sample, score) for sample, score in zip(samples, scores, strict=True)]
