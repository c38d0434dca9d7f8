"""Sentences' vectors, from the encoder that the fact-check matcher uses too."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
from more_itertools import split_into

from veristream.models.batches import Batch, Floats
from veristream.models.bundle import Weights
from veristream.models.claims import engine
from veristream.models.claims.tokens import ENCODER, ROW_TOKENS, Base, Tokens, packed, vocabulary
from veristream.models.cores import usable_cores
from veristream.models.gpu import has_gpu

Sentences = tuple[str, ...]

SETTING = "sentence_encoder"
SHIPPED_BASE: dict[str, Any] = {SETTING: ENCODER._asdict()}


class Meanings(Protocol):
    name: str

    def of(self, texts: Iterable[Sentences]) -> dict[Sentences, Floats]:
        """A vector for each sentence of each text."""


def open_meanings(settings: Mapping[str, Any], adapter: Weights, name: str) -> Meanings:
    """`settings` are a head's, which pin the base model, and `name` is an engine's."""
    base = Base(**settings[SETTING])
    quantised = name == "int8" or (name == "auto" and not has_gpu())
    return _Quantised(base, adapter) if quantised else _InTorch(base, adapter, name)


class _Quantised:
    """The graph and its recent answers are shared with the matcher, so a post is encoded once for both."""

    def __init__(self, base: Base, adapter: Weights) -> None:
        self._encoder = engine.Meaning.shared(adapter, base)
        self._threads = ThreadPoolExecutor(usable_cores(), "meanings")
        self.name = self._encoder.name

    def of(self, texts: Iterable[Sentences]) -> dict[Sentences, Floats]:
        distinct = list(dict.fromkeys(texts))
        return dict(zip(distinct, self._threads.map(self._encoder.remembered, distinct), strict=True))


class _InTorch:
    def __init__(self, base: Base, adapter: Weights, name: str) -> None:
        from torch import nn

        from veristream.models.claims.minilm import SentenceEncoder
        from veristream.models.engines.choice import torch_engine

        self._engine = torch_engine(nn.ModuleDict({"text": SentenceEncoder.merged(adapter, base)}), name)
        self._tokens = Tokens(base, vocabulary(base))
        self.name = f"{engine.key('encoder', base, adapter)}-{self._engine.name}"

    def of(self, texts: Iterable[Sentences]) -> dict[Sentences, Floats]:
        if not (distinct := list(dict.fromkeys(texts))):
            return {}
        vectors = self._vectors([sentence for text in distinct for sentence in text])
        return dict(zip(distinct, map(np.stack, split_into(vectors, map(len, distinct))), strict=True))

    def _vectors(self, sentences: Sequence[str]) -> list[Floats]:
        """Every row has one width, which suits captured graphs. Each pad is a sentence of its own."""
        rows = list(packed([self._tokens.sentence(one) for one in sentences]))
        inputs = np.zeros((2, len(rows), ROW_TOKENS), np.int64)
        for number, row in enumerate(rows):
            inputs[:, number, : len(row[0])] = row
        [outputs] = self._engine.run([Batch("text", tuple(inputs))])
        return [
            vector
            for output, (_, positions) in zip(outputs, rows, strict=True)
            for vector in engine.sums(output[: len(positions)], positions)
        ]
