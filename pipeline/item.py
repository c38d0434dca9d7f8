"""A post on its way through the stages."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from veristream.errors import ImageError, PostError
from veristream.events import Signals, Verdict
from veristream.models.images import Size
from veristream.models.policy import Finding
from veristream.models.samples import Picture, Sample, Score
from veristream.pipeline.media.decoders import Decoded, Sizes

TEXT_CHARS_A_UNIT = 300  # about one window of the encoder
BODY_CHARS_A_UNIT = 5000  # beside a headline, a body's words are only counted


class Access(IntEnum):
    """What a post may do with shared state: cached profiles and moderators' labels."""

    NONE = 0  # a replay, or a row of a file
    READ = 1  # a post that is read again for a label
    WRITE = 2  # live traffic


@dataclass(slots=True, eq=False)
class Item(Sample):
    """Stages add to it. It ends with a verdict or an error, unless it is cancelled."""

    access: Access = Access.NONE
    sizes: Sizes = ()  # at which its pictures are wanted
    decoded: list[Decoded] = field(default_factory=list)
    lost_images: Sequence[ImageError] = ()
    picture_words: str = ""  # read from its pictures
    score: Score | None = None
    findings: list[Finding] = field(default_factory=list)
    signals: Signals = field(default_factory=dict)
    verdict: Verdict | None = None
    error: PostError | None = None
    cancelled: bool = False

    def pictures_at(self, size: Size) -> list[Picture]:
        """`size` must be among the `picture_sizes` of some stage."""
        return [pictures[size] for pictures in self.decoded]

    def frames_at(self, size: Size) -> list[Picture]:
        """As `pictures_at`, with the later frames of animations."""
        return [frame for picture in self.pictures_at(size) for frame in picture.frames]

    @property
    def has_content(self) -> bool:
        return bool(self.post.text or self.post.body or self.decoded)

    @property
    def labelled(self) -> bool:
        """Whether a moderator's label decides, so that nothing else need be asked."""
        return bool(self.findings) and any(one.by == "moderator" and one.asks for one in self.findings)

    @property
    def cost(self) -> int:
        """Roughly the work of scoring it. A short text is 1."""
        post = self.post
        text = (len(post.text or post.body) + len(post.quoted)) // TEXT_CHARS_A_UNIT + len(
            post.body
        ) // BODY_CHARS_A_UNIT
        return 1 + text + len(self.decoded)
