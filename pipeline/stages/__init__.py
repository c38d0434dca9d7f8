"""The stages, in the order in which every post meets them."""

from veristream.pipeline.stage import Stage
from veristream.pipeline.stages.authors import Authors
from veristream.pipeline.stages.images import Images
from veristream.pipeline.stages.known_content import KnownContent
from veristream.pipeline.stages.model import Model

STAGES: tuple[type[Stage], ...] = (
    Authors,
    Images,
    Model,
    KnownContent,  # after the model's queue, so that it knows the newest labels
)
PREPARING = STAGES[: STAGES.index(Model)]  # all that training runs
JUDGING = STAGES[STAGES.index(Model) :]
