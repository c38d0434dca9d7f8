"""Sentences' vectors, from the encoder that the fact-check matcher uses too."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from veristream.models.batches import Floats
from veristream.models.bundle import Weights
from veristream.models.claims.networks import Blueprint
from veristream.models.claims.tokens import ENCODER, Base

Sentences = tuple[str, ...]

SETTING = "sentence_encoder"
SHIPPED_BASE: dict[str, Any] = {SETTING: ENCODER._asdict()}


class Meanings(Protocol):
    name: str

    def of(self, texts: Iterable[Sentences]) -> dict[Sentences, Floats]:
        """A vector for each sentence of each text. A run of sentences is the sum of theirs."""


def open_meanings(settings: Mapping[str, Any], adapter: Weights, name: str) -> Meanings:
    """`settings` are a head's, which pin the base model, and `name` is an engine's."""
    return Blueprint("encoder", Base(**settings[SETTING]), adapter).open(name)
