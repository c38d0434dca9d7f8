"""The networks that read sentences, on any engine. Threads may share them.

Each takes packed rows (see `packed`) and gives an output for every token. A sequence's answer is their sum.
"""

import threading
from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from weakref import WeakValueDictionary

import numpy as np
import orjson
import xxhash
from cachetools import LRUCache
from more_itertools import flatten, split_into

from veristream.models.batches import Batch, Floats
from veristream.models.bundle import Weights, serialise
from veristream.models.claims.tokens import (
    PAIR_TOKENS,
    ROW_TOKENS,
    Base,
    Ids,
    Tokens,
    packed,
    padded,
    vocabulary,
)
from veristream.models.cores import usable_cores
from veristream.models.engines.choice import quantises, torch_engine
from veristream.models.engines.prepared import open_graph, prepared

Role = Literal["encoder", "ranker", "entailment"]
Sequences = Sequence[list[int]]

RECIPE = {"encoder": 2, "ranker": 2, "entailment": 4}  # raise one when export.py changes what it writes
WIDTH = 384  # of the encoder's vectors
REMEMBERED = 2048  # answers, for reposts and for the next stage

_open = WeakValueDictionary[tuple[str, str], "Network[Any]"]()
_opening = threading.Lock()


@dataclass(frozen=True)
class Blueprint:
    role: Role
    base: Base
    adapter: Weights

    @cached_property
    def key(self) -> str:
        digest = xxhash.xxh3_64_hexdigest(self.base.revision.encode() + serialise(self.adapter))
        return f"{self.role}-{digest}-{RECIPE[self.role]}"

    @property
    def row_tokens(self) -> int:
        return ROW_TOKENS if self.role == "encoder" else PAIR_TOKENS

    def prepared(self) -> Path:
        """The folder of its int8 graph."""
        what = orjson.dumps([self.role, *self.base]).decode()
        return prepared(self.key, self.base.name, "veristream.models.claims.export", what, self.adapter)

    def open(self, engine: str) -> Network[Any]:
        """There is one in a process, so a post is encoded once for the model and the matcher."""
        name = self.key, "int8" if quantises(engine) else engine
        with _opening:
            return _open.get(name) or _open.setdefault(name, Network(self, name[1]))


class Network[T: Hashable]:
    """The encoder takes a text's sentences. The others take a passage and a claim."""

    def __init__(self, blueprint: Blueprint, engine: str) -> None:
        self._runtime = _Quantised(blueprint) if engine == "int8" else _InTorch(blueprint, engine)
        self.name = self._runtime.name
        self.remembered = LRUCache[T, Floats](REMEMBERED)
        self._lock = threading.Lock()
        self._reads_pairs = blueprint.role != "encoder"

    def of(self, texts: Iterable[T]) -> dict[T, Floats]:
        """As `run`, for each distinct text that was not answered lately."""
        wanted = dict.fromkeys(texts)
        with self._lock:
            known = {text: self.remembered[text] for text in wanted if text in self.remembered}
        new = [text for text in wanted if text not in known]
        fresh = dict(zip(new, self.run(new), strict=True))
        with self._lock:
            self.remembered.update(fresh)
        return known | fresh

    def run(self, texts: Sequence[Any]) -> list[Floats]:
        """[sentences, WIDTH] for each text, or one row of outputs for each pair."""
        if not texts:
            return []
        tokens = self._runtime.tokens
        if self._reads_pairs:
            return [answer[0] for answer in self._runtime.run([[tokens.pair(*pair)] for pair in texts])]
        return self._runtime.run([[*map(tokens.sentence, text)] for text in texts])


class _Quantised:
    """Each core takes whole texts. A row never holds two, since its tokens share one scale."""

    def __init__(self, blueprint: Blueprint) -> None:
        folder = blueprint.prepared()
        self.name = folder.name
        self.tokens = Tokens(blueprint.base, (folder / "vocabulary.model").read_bytes())
        self._graph, self._width = open_graph(folder / "graph.onnx"), blueprint.row_tokens
        self._threads = ThreadPoolExecutor(usable_cores(), blueprint.role)

    def run(self, texts: Sequence[Sequences]) -> list[Floats]:
        return [*self._threads.map(self._one, texts)] if len(texts) > 1 else [self._one(texts[0])]

    def _one(self, text: Sequences) -> Floats:
        found = []
        for ids, positions in packed(text, self._width):
            [[outputs]] = self._graph.run(None, {"ids": ids[None], "positions": positions[None]})
            found.append(_sums(outputs, positions))
        return np.concatenate(found)


class _InTorch:
    """All the texts share rows of one width, which suits captured graphs."""

    def __init__(self, blueprint: Blueprint, engine: str) -> None:
        from torch import nn

        from veristream.models.claims.export import in_torch

        network = in_torch(blueprint.role, blueprint.base, blueprint.adapter)
        self._engine = torch_engine(nn.ModuleDict({"text": network}), engine)
        self._width = blueprint.row_tokens
        self.name = f"{blueprint.key}-{self._engine.name}"
        self.tokens = Tokens(blueprint.base, vocabulary(blueprint.base))

    def run(self, texts: Sequence[Sequences]) -> list[Floats]:
        rows = list(packed(list(flatten(texts)), self._width))
        [outputs] = self._engine.run([Batch("text", padded(rows, self._width))])
        answers = (_sums(output, positions) for output, (_, positions) in zip(outputs, rows, strict=True))
        return [np.stack(own) for own in split_into(flatten(answers), map(len, texts))]


def _sums(outputs: Floats, positions: Ids) -> Floats:
    return np.add.reduceat(outputs[: len(positions)], np.flatnonzero(positions == 0))
