"""The stages, in the order in which every post meets them."""

from veristream.pipeline.stage import Stage
from veristream.pipeline.stages.authors import Authors
from veristream.pipeline.stages.claims import Claims
from veristream.pipeline.stages.images import Images
from veristream.pipeline.stages.known_content import KnownContent
from veristream.pipeline.stages.model import Model
from veristream.pipeline.stages.picture_words import PictureWords

STAGES: tuple[type[Stage], ...] = (
    Authors,
    Images,
    Model,
    PictureWords,
    Claims,
    KnownContent,  # after the other queues, so that it knows the newest labels
)
PREPARING = STAGES[: STAGES.index(Model)]  # all that training runs
READING: tuple[type[Stage], ...] = (*PREPARING, PictureWords)  # all of a post's words, for a search
JUDGING = STAGES[STAGES.index(Model) :]
