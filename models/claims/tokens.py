"""Sentences as the networks' inputs."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import orjson
import xxhash
from more_itertools import constrained_batches
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor

from veristream.models.hub import TOKENIZER, base_file, reaching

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
RANKER = Base(
    "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1", "1427fd652930e4ba29e8149678df786c240d8825", start=0, end=2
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
        source = orjson.loads(base_file(base.name, base.revision, TOKENIZER).read_bytes())
    marks, unknown = {token["id"] for token in source["added_tokens"]}, source["model"]["unk_id"]
    model, kinds = ModelProto(), ModelProto.SentencePiece
    model.normalizer_spec.name = "identity"  # texts are already cleaned
    for number, (piece, score) in enumerate(source["model"]["vocab"]):
        kind = kinds.UNKNOWN if number == unknown else kinds.CONTROL if number in marks else kinds.NORMAL
        model.pieces.add(piece=piece, score=score, type=kind)
    return bytes(model.SerializeToString())


class Tokens:
    _pieces: ClassVar[WeakValueDictionary[int, Any]] = WeakValueDictionary()  # the two MiniLMs have the same

    def __init__(self, base: Base, model: bytes) -> None:
        key = xxhash.xxh3_64_intdigest(model)
        if (pieces := self._pieces.get(key)) is None:
            pieces = self._pieces[key] = SentencePieceProcessor(model_proto=model)
        self._base, self._encode = base, pieces.encode

    def sentence(self, text: str) -> list[int]:
        return [self._base.start, *self._encode(text)[: SENTENCE_TOKENS - 2], self._base.end]

    def pair(self, passage: str, claim: str) -> list[int]:
        second = self.sentence(claim)[1:]
        first = self._encode(passage)[: PAIR_TOKENS - len(second) - 2]
        return [self._base.start, *first, self._base.end, *second]


def packed(sentences: Sequence[list[int]], width: int) -> Iterator[tuple[Ids, Ids]]:
    """Rows of ids and positions that hold several sentences each, so that nothing is padded.

    A sentence starts where the position is 0, and attends only to itself.
    """
    for row in constrained_batches(sentences, width):
        yield np.concatenate(row), np.concatenate([np.arange(len(ids)) for ids in row])


def padded(rows: Sequence[tuple[Ids, Ids]], width: int) -> tuple[Ids, Ids]:
    """The ids and the positions of packed rows, as two arrays. Each pad is a sentence of its own."""
    ids, positions = np.zeros((2, len(rows), width), np.int64)
    for number, row in enumerate(rows):
        ids[number, : len(row[0])], positions[number, : len(row[0])] = row
    return ids, positions
