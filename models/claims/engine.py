"""Both networks on ONNX Runtime. Threads may share them, and no answer depends on another text."""

import json
import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import ClassVar
from weakref import WeakValueDictionary

import numpy as np
import xxhash

from veristream.models.batches import Floats
from veristream.models.bundle import Weights, serialise
from veristream.models.claims.tokens import ENCODER, ENTAILMENT, Base, Ids, Tokens, packed
from veristream.models.engines.prepared import open_graph, prepared

RECIPE = 1  # raise it when export.py changes what it writes
WIDTH = 384
REMEMBERED = 1024  # answers, for reposts


def encoder_folder(adapter: Weights, base: Base = ENCODER) -> Path:
    return _folder("encoder", base, adapter)


def entailment_folder() -> Path:
    return _folder("entailment", ENTAILMENT, {})


def key(name: str, base: Base, adapter: Weights) -> str:
    return f"{name}-{xxhash.xxh3_64_hexdigest(base.revision.encode() + serialise(adapter))}-{RECIPE}"


def sums(outputs: Floats, positions: Ids) -> Floats:
    """Add up each sentence's tokens in a packed row."""
    return np.add.reduceat(outputs, np.flatnonzero(positions == 0))


def _folder(name: str, base: Base, adapter: Weights) -> Path:
    return prepared(
        key(name, base, adapter),
        base.name,
        "veristream.models.claims.export",
        json.dumps([name, *base]),
        adapter,
    )


class Meaning:
    _open: ClassVar[WeakValueDictionary[str, "Meaning"]] = WeakValueDictionary()
    _opening = threading.Lock()

    @classmethod
    def shared(cls, adapter: Weights, base: Base = ENCODER) -> "Meaning":
        """One for each adapter in a process."""
        with cls._opening:
            name = key("encoder", base, adapter)
            return cls._open.get(name) or cls._open.setdefault(name, cls(adapter, base))

    def __init__(self, adapter: Weights, base: Base) -> None:
        folder = encoder_folder(adapter, base)
        self.name = folder.name
        self._graph = open_graph(folder / "graph.onnx")
        self._tokens = Tokens(base, (folder / "vocabulary.model").read_bytes())
        self.remembered = lru_cache(REMEMBERED)(self.vectors)

    def vectors(self, sentences: Sequence[str]) -> Floats:
        """[sentences, WIDTH]. Each is the sum of its tokens, so a run of sentences is the sum of those."""
        found = []
        for ids, positions in packed([self._tokens.sentence(one) for one in sentences]):
            [[outputs]] = self._graph.run(None, {"ids": ids[None], "positions": positions[None]})
            found.append(sums(outputs, positions))
        return np.concatenate(found)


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
