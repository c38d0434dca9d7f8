"""The matcher's models, each loaded when it is first needed."""

import threading
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import safetensors.numpy

from veristream.models.bundle import Weights
from veristream.models.claims import engine
from veristream.models.claims.heads import Heads
from veristream.models.claims.letters import Letters

T = TypeVar("T")
SHIPPED = Path(__file__).parent / "shipped"


def shipped_encoder() -> Weights:
    """The adapter of the sentence encoder, which a fusion bundle keeps a copy of."""
    return safetensors.numpy.load_file(SHIPPED / "encoder.safetensors")


class ClaimModels:
    """`folder` is what training wrote. Loading may raise BundleError, and the first time it downloads."""

    def __init__(self, folder: Path = SHIPPED) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._networks: dict[str, Any] = {}

    def prepare(self) -> None:
        """Download and convert the networks, without loading them."""
        engine.encoder_folder(self._weights("encoder"))
        engine.entailment_folder()

    @property
    def encoder(self) -> engine.Meaning:
        return self._once("encoder", lambda: engine.Meaning.shared(self._weights("encoder")))

    @property
    def inference(self) -> engine.Inference:
        return self._once("inference", engine.Inference)

    @cached_property
    def letters(self) -> Letters:
        return Letters(self._weights("letters")["rarity"])

    @cached_property
    def heads(self) -> Heads:
        return Heads(self._weights("heads"))

    def _weights(self, part: str) -> Weights:
        return safetensors.numpy.load_file(self._folder / f"{part}.safetensors")

    def _once(self, name: str, load: Callable[[], T]) -> T:
        if name not in self._networks:
            with self._lock:
                if name not in self._networks:
                    self._networks[name] = load()
        network: T = self._networks[name]
        return network
