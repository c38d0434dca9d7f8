"""What a stage is, and what it may use."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from veristream.codes import Failure
from veristream.models.classifier import Classifier
from veristream.models.images import Size
from veristream.pipeline.item import Item
from veristream.pipeline.media.loader import MediaLoader
from veristream.settings.parts import OcrSettings

if TYPE_CHECKING:
    from veristream.pipeline.claims.matcher import Matcher
    from veristream.pipeline.matching.known import KnownPosts
    from veristream.pipeline.profiles import ProfileCache


@dataclass(frozen=True)
class Resources:
    """Each stage takes what it needs from these. Without a broker there are no profiles or known posts."""

    media: MediaLoader
    classifier: Classifier | None = None
    profiles: ProfileCache | None = None
    known: KnownPosts | None = None
    matcher: Matcher | None = None
    ocr: OcrSettings = field(default_factory=OcrSettings)


class Stage(ABC):
    """Takes a batch of posts and adds to each. It reports findings, and never decides."""

    name: ClassVar[str]  # in metrics and messages
    failure: ClassVar[Failure] = Failure.INTERNAL_ERROR  # the dead letter of a post that it raises on
    picture_sizes: tuple[Size, ...] = ()  # at which it will call `Item.pictures_at`

    def __init__(self, resources: Resources) -> None:
        self.resources = resources

    @abstractmethod
    def wants(self, item: Item) -> bool:
        """The other posts pass this stage without waiting. It is called for every post, so keep it cheap."""

    def warm(self) -> None:  # noqa: B027
        """Load what a first post would wait for. A worker calls this before it is ready."""


class WaitingStage(Stage):
    """Waits for servers or other processes, on the event loop."""

    each_alone: ClassVar[bool] = False  # each post is a batch of its own, so a slow one holds up no other

    @abstractmethod
    async def run(self, items: list[Item]) -> None: ...


class ComputingStage(Stage):
    """Computes on a thread of its own. If it raises, it gets parts of the batch again."""

    batch_size = 256

    @abstractmethod
    def run(self, items: list[Item]) -> None: ...
