"""Adds the model's score."""

from veristream.codes import Failure
from veristream.models.images import Size
from veristream.pipeline.item import Item
from veristream.pipeline.stage import ComputingStage, Resources


class Model(ComputingStage):
    name = "model"
    failure = Failure.MODEL_FAILED
    picture_size: Size

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        assert resources.classifier
        self._scorer = resources.classifier.scorer
        self.picture_size = resources.classifier.picture.size
        self.batch_size = resources.classifier.batch_size

    def wants(self, item: Item) -> bool:
        return item.has_content and not item.labelled

    def run(self, items: list[Item]) -> None:
        for item in items:
            if item.decoded:
                item.pictures = item.pictures_at(self.picture_size)
        for item, score in zip(items, self._scorer.score(items), strict=True):
            item.score = score
