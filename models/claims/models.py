"""The matcher's models, each loaded when it is first needed."""

from functools import cached_property
from pathlib import Path

import safetensors.numpy

from veristream.models.bundle import Weights
from veristream.models.claims.heads import Heads
from veristream.models.claims.letters import Letters
from veristream.models.claims.networks import Blueprint, Network, Role
from veristream.models.claims.tokens import ENCODER, ENTAILMENT, RANKER, Base
from veristream.models.engines.choice import quantises
from veristream.models.hub import TOKENIZER, WEIGHTS, base_file, reaching
from veristream.models.meanings import Sentences

Pair = tuple[str, str]  # a passage and a claim

BASES: dict[Role, Base] = {"encoder": ENCODER, "ranker": RANKER, "entailment": ENTAILMENT}
SHIPPED = Path(__file__).parent / "shipped"


def shipped_encoder() -> Weights:
    """The adapter of the sentence encoder, which a fusion bundle keeps a copy of."""
    return safetensors.numpy.load_file(SHIPPED / "encoder.safetensors")


class ClaimModels:
    """`folder` is what training wrote. Loading may raise BundleError, and the first time it downloads."""

    def __init__(self, folder: Path = SHIPPED, engine: str = "auto") -> None:
        self._folder, self._engine = folder, engine

    def prepare(self) -> None:
        """Download the networks, and convert them if the engine is int8, without loading them."""
        for role, base in BASES.items():
            if quantises(self._engine):
                self.blueprint(role).prepared()
            else:
                with reaching(base.name):
                    for name in ("config.json", TOKENIZER, WEIGHTS):
                        base_file(base.name, base.revision, name)

    def load(self) -> None:
        """All that the folder has, which during training is not yet the ranker."""
        _ = self.encoder, self.inference, (self._folder / "ranker.safetensors").exists() and self.ranker

    def blueprint(self, role: Role) -> Blueprint:
        return Blueprint(role, BASES[role], {} if role == "entailment" else self._weights(role))

    @cached_property
    def encoder(self) -> Network[Sentences]:
        return self.blueprint("encoder").open(self._engine)

    @cached_property
    def ranker(self) -> Network[Pair]:
        """One log-odds for a pair. It costs as much as encoding three tweets."""
        return self.blueprint("ranker").open(self._engine)

    @cached_property
    def inference(self) -> Network[Pair]:
        """The logits of entailed, neutral and contradicted, and the 768 features behind them.

        A pair costs as much as encoding twenty tweets.
        """
        return self.blueprint("entailment").open(self._engine)

    @cached_property
    def letters(self) -> Letters:
        return Letters(self._weights("letters")["rarity"])

    @cached_property
    def heads(self) -> Heads:
        return Heads(self._weights("heads"))

    def _weights(self, part: str) -> Weights:
        return safetensors.numpy.load_file(self._folder / f"{part}.safetensors")
