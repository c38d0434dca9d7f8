"""What goes into a scorer and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from veristream.events import Author, Post, Signals, Source


@dataclass(frozen=True, slots=True)
class Picture:
    """An image decoded at a model's size."""

    key: str  # hash of the encoded bytes
    pixels: NDArray[np.uint8]  # [size, size, 3]


@dataclass(slots=True)
class Sample:
    """A post with everything fetched that a model needs."""

    post: Post
    pictures: list[Picture] = field(default_factory=list)
    authors: list[Author] = field(default_factory=list)  # the author's profile, or an article's sharers
    degraded: list[str] = field(default_factory=list)
    at: datetime | None = None  # when it was posted, for the age of accounts
    source: Source | None = None


@dataclass(slots=True)
class Score:
    """A model's raw answer for one sample."""

    logit: float
    signals: Signals = field(default_factory=dict)
    evidence: list[str] = field(default_factory=list)  # codes for what raised the score
    unfamiliar: bool = False  # unlike anything in training
    degraded: list[str] = field(default_factory=list)


class Scorer(Protocol):
    """Samples in, raw scores out. Called from one thread at a time."""

    image_size: int

    def score(self, samples: Sequence[Sample]) -> list[Score]: ...
