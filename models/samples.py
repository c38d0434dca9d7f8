"""What goes into a scorer and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from veristream.codes import Degraded, Reason
from veristream.events import Author, Post, Signals, Source


@dataclass(frozen=True, slots=True)
class Picture:
    """An image decoded at one size."""

    key: str  # hash of the encoded bytes
    pixels: NDArray[np.uint8]  # [height, width, 3]
    partial: bool = False  # the file was cut short, and this is what there was
    later: tuple[NDArray[np.uint8], ...] = ()  # a few more frames, if it is an animation

    @property
    def frames(self) -> list[Picture]:
        """Each as a picture. A later one's key is the file's, `#` and a number."""
        return [self, *(Picture(f"{self.key}#{number}", one) for number, one in enumerate(self.later, 1))]


@dataclass(slots=True, eq=False)
class Sample:
    """A post with everything fetched that a model needs."""

    post: Post
    pictures: list[Picture] = field(default_factory=list)
    authors: list[Author] = field(default_factory=list)  # the author's profile, or an article's sharers
    degraded: list[Degraded] = field(default_factory=list)
    at: datetime | None = None  # when it was posted, for the age of accounts
    source: Source | None = None
    received_at: datetime | None = None  # Kafka's timestamp
    image_hashes: list[str | None] | None = None  # if any image is a URL


@dataclass(slots=True)
class Score:
    """A model's raw answer for one sample."""

    logit: float
    signals: Signals = field(default_factory=dict)
    evidence: list[Reason] = field(default_factory=list)  # what raised the score
    unfamiliar: bool = False  # unlike anything in training
    degraded: list[Degraded] = field(default_factory=list)
    abstained: bool = False  # training lacked fakes or real posts of this language and length


class Scorer(Protocol):
    """Samples in, raw scores out. Called from one thread at a time."""

    image_size: int

    def score(self, samples: Sequence[Sample]) -> list[Score]: ...
