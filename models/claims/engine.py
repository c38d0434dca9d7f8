"""Both networks on ONNX Runtime. Threads may share them, and no answer depends on another text."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import xxhash

from veristream.models.batches import Floats
from veristream.models.bundle import Weights, serialise
from veristream.models.claims.tokens import ENCODER, ENTAILMENT, Base, Tokens, packed
from veristream.models.engines.prepared import open_graph, prepared

RECIPE = 1  # raise it when export.py changes what it writes
WIDTH = 384
REMEMBERED = 1024  # answers, for reposts


def encoder_folder(adapter: Weights) -> Path:
    return _folder("encoder", ENCODER, adapter)


def entailment_folder() -> Path:
    return _folder("entailment", ENTAILMENT, {})


def _folder(name: str, base: Base, adapter: Weights) -> Path:
    key = f"{name}-{xxhash.xxh3_64_hexdigest(base.revision.encode() + serialise(adapter))}-{RECIPE}"
    return prepared(key, base.name, "veristream.models.claims.export", name, adapter)


class Meaning:
    def __init__(self, adapter: Weights) -> None:
        folder = encoder_folder(adapter)
        self.name = folder.name
        self._graph = open_graph(folder / "graph.onnx")
        self._tokens = Tokens(ENCODER, (folder / "vocabulary.model").read_bytes())
        self.remembered = lru_cache(REMEMBERED)(self.vectors)

    def vectors(self, sentences: Sequence[str]) -> Floats:
        """[sentences, WIDTH]. Each is the sum of its tokens, so a run of sentences is the sum of those."""
        sums = []
        for ids, positions in packed([self._tokens.sentence(one) for one in sentences]):
            [[outputs]] = self._graph.run(None, {"ids": ids[None], "positions": positions[None]})
            sums.append(np.add.reduceat(outputs, np.flatnonzero(positions == 0)))
        return np.concatenate(sums)


class Inference:
    """Natural language inference. It costs as much as encoding twenty tweets."""

    def __init__(self) -> None:
        folder = entailment_folder()
        self._graph = open_graph(folder / "graph.onnx")
        self._tokens = Tokens(ENTAILMENT, (folder / "vocabulary.model").read_bytes())
        self.remembered = lru_cache(REMEMBERED)(self.outputs)

    def outputs(self, passage: str, claim: str) -> Floats:
        """The logits of entailed, neutral and contradicted, and the 768 features behind them."""
        outputs: Floats = self._graph.run(None, {"ids": np.array(self._tokens.pair(passage, claim))})[0]
        return outputs
