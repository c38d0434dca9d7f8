"""Adds the model's score."""

from veristream.codes import Failure
from veristream.models.hashes import SEEN, post_hash, row_hashes
from veristream.pipeline.item import Item
from veristream.pipeline.stage import ComputingStage, Resources


class Model(ComputingStage):
    name = "model"
    failure = Failure.MODEL_FAILED

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        assert resources.classifier
        self._scorer, self._trained_on = resources.classifier.scorer, resources.classifier.trained_on
        self.picture_sizes = (resources.classifier.picture.size,)
        self.batch_size = resources.classifier.batch_size

    def wants(self, item: Item) -> bool:
        return item.has_content and not item.labelled

    def run(self, items: list[Item]) -> None:
        for item in items:
            if item.decoded:
                item.pictures = item.frames_at(*self.picture_sizes)
        for item, score in zip(items, self._scorer.score(items), strict=True):
            item.score = score
            if (
                self._trained_on
                and item.access
                and self._trained_on & {post_hash(item.post), *row_hashes(item)}
            ):
                item.signals[SEEN] = 1.0
