"""What a training run is asked for, and what it gives back."""

from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path

from pydantic import JsonValue

from veristream.events import digest
from veristream.models.bundle import NETWORK_START, Arch, Bundle, EncoderSpec, Weights
from veristream.models.thresholds import Thresholds
from veristream.paths import cache_path
from veristream.training.examples import Example, Split, data_digest
from veristream.training.fitting.thresholds import Logits


@dataclass(frozen=True)
class Recipe:
    arch: Arch = "fusion"
    backbone: str | None = None  # by default SigLIP 2: compact for fusion, full for clip-lora
    start_from: str | None = None
    epochs: int | None = None  # at most; by default the architecture's own
    rank: int = 16
    parts: tuple[str, ...] = ("image", "text", "similarity", "credibility")  # the inputs that efnd uses
    split: Split = "auto"
    merge: bool = True  # files with similar texts into one kind
    reposts: int = 5
    seed: int = 0
    engine: str = "auto"  # encodes the rows that the head and the thresholds are fitted on
    network_start: datetime = NETWORK_START

    @property
    def start(self) -> Bundle | None:
        return Bundle.open(self.start_from) if self.start_from else None

    def checkpoint(self, examples: list[Example]) -> Path:
        start = self.start
        return cache_path("runs") / digest(asdict(self), start and start.id.version, data_digest(examples))


@dataclass
class Fitted:
    """A model, and its logits for rows that it did not learn from."""

    encoder: EncoderSpec | None
    head: dict[str, JsonValue]
    parts: dict[str, Weights]
    validation: list[Example]
    logits: Logits
    notes: dict[str, JsonValue] = field(default_factory=dict)
    thresholds: Thresholds | None = None  # unless they are to be fitted on those logits
