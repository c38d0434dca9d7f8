"""Sentences as the networks' inputs."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import orjson
from more_itertools import constrained_batches
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor

from veristream.models.hub import base_file, reaching

Ids = NDArray[np.int64]

SENTENCE_TOKENS = 96
ROW_TOKENS = 128
PAIR_TOKENS = 256


class Base(NamedTuple):
    """A pretrained model on huggingface.co, with the ids of its start and end marks."""

    name: str
    revision: str
    start: int
    end: int


ENCODER = Base(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    start=0,
    end=2,
)
ENTAILMENT = Base(
    "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7",
    "b5113eb38ab63efdd7f280f8c144ea8b13f978ce",
    start=1,
    end=2,
)


@cache
def vocabulary(base: Base) -> bytes:
    """A base's tokenizer as a SentencePiece model, which takes a fifth of the memory of its own."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    with reaching(base.name):
        source = orjson.loads(base_file(base.name, base.revision, "tokenizer.json").read_bytes())
    marks, unknown = {token["id"] for token in source["added_tokens"]}, source["model"]["unk_id"]
    model, kinds = ModelProto(), ModelProto.SentencePiece
    model.normalizer_spec.name = "identity"  # texts are already cleaned
    for number, (piece, score) in enumerate(source["model"]["vocab"]):
        kind = kinds.UNKNOWN if number == unknown else kinds.CONTROL if number in marks else kinds.NORMAL
        model.pieces.add(piece=piece, score=score, type=kind)
    return bytes(model.SerializeToString())


class Tokens:
    def __init__(self, base: Base, model: bytes) -> None:
        self._base = base
        self._encode = SentencePieceProcessor(model_proto=model).encode

    def sentence(self, text: str) -> list[int]:
        return [self._base.start, *self._encode(text)[: SENTENCE_TOKENS - 2], self._base.end]

    def pair(self, passage: str, claim: str) -> list[int]:
        second = self.sentence(claim)[1:]
        first = self._encode(passage)[: PAIR_TOKENS - len(second) - 2]
        return [self._base.start, *first, self._base.end, *second]


def packed(sentences: Sequence[list[int]]) -> Iterator[tuple[Ids, Ids]]:
    """Rows of ids and positions that hold several sentences each, so that nothing is padded.

    A sentence starts where the position is 0, and attends only to itself.
    """
    for row in constrained_batches(sentences, ROW_TOKENS):
        yield np.concatenate(row), np.concatenate([np.arange(len(ids)) for ids in row])
