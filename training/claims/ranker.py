"""Fine-tunes the ranker on what the gate lets through, to tell the same claim from the same topic."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from veristream.models.bundle import Weights
from veristream.models.claims.minilm import Ranker
from veristream.models.claims.models import Pair
from veristream.models.claims.tokens import PAIR_TOKENS, RANKER, Tokens, packed, padded, vocabulary
from veristream.models.tensors import Hardware, stored
from veristream.pipeline.claims.matcher import Order
from veristream.training.claims.examples import ClaimExample, Kind, duplicate
from veristream.training.fitting.loop import Loop, shuffled
from veristream.training.progress import say

POSTS = 16  # in a step
RIVALS = 2  # wrong claims for a post, in an epoch
NEAR: dict[Kind, float] = {"ordinary": 0.15, "true news": 0.6}  # the nearest so many of their posts are used
REPEATS: dict[Kind, int] = {"checkthat": 2}  # in an epoch, since they are few and most like ordinary posts
TWIN, UNLIKE = 0.85, 0.7  # cosines to the right claim. A claim between them may or may not be the same
VALIDATION_POSTS = 800
EPOCHS, LEARNING_RATE = 2, 5e-4


class Question(NamedTuple):
    """A post's pairs. The right ones are its claim, and that claim in other words or languages."""

    kind: Kind
    right: list[Pair]
    wrong: list[Pair]  # the nearest first


def tune_ranker(examples: Sequence[ClaimExample], orders: Sequence[Order], checkpoint: Path) -> Weights:
    """`orders` are the examples' candidates, as the gate ranks them."""
    torch.manual_seed(0)
    training, validation = (
        list(_questions([pair for pair in zip(examples, orders, strict=True) if pair[0].share == share]))
        for share in ("encoder", "validation")
    )
    training = [one for one in training for _ in range(REPEATS.get(one.kind, 1))]
    trial = RankerLoss()

    def steps(questions: list[Question], random: np.random.Generator) -> list[list[Question]]:
        return shuffled([_drawn(one, random) for one in questions], POSTS, random)

    held_out = steps(validation, np.random.default_rng(0))[: VALIDATION_POSTS // POSTS]

    def validate() -> float:
        return float(np.mean([trial.loss(step).item() for step in held_out]))

    with torch.no_grad(), trial.hardware.autocast():
        say(f"Tuning the ranker on {len(training):,} posts. Validation loss before: {validate():.4f}")
    Loop(
        trial.ranker,
        trial.hardware,
        lambda random: steps(training, random),
        trial.loss,
        validate,
        epochs=EPOCHS,
        learning_rate=LEARNING_RATE,
        checkpoint=checkpoint,
    ).run()
    return stored(trial.ranker)


def _questions(ordered: list[tuple[ClaimExample, Order]]) -> Iterator[Question]:
    for kind, share in NEAR.items():
        own = sorted((order for one, order in ordered if one.kind == kind and order), key=lambda o: -o[0][0])
        for order in own[: math.ceil(share * sum(one.kind == kind for one, _ in ordered))]:
            yield Question(kind, [], [one.to_rank for gate, one in order if gate > order[0][0] - 2])

    for example, order in ordered:
        candidates = [one for _, one in order]
        right = [one.vector for one in candidates if one.claim.id in example.matches]
        if example.kind in ("checkthat", "claimnorm") and right:
            likeness = [(one, np.dot(right, one.vector).max()) for one in candidates]
            yield Question(
                example.kind,
                [one.to_rank for one, cosine in likeness if cosine >= TWIN],
                [one.to_rank for one, cosine in likeness if cosine < UNLIKE and not duplicate(example, one)],
            )


def _drawn(question: Question, random: np.random.Generator) -> Question:
    """One right pair, the nearest wrong one, and others of the next few."""
    kind, right, wrong = question
    others = random.permutation(range(1, min(len(wrong), 5)))[: RIVALS - 1]
    chosen = [right[random.integers(len(right))]] if right else []
    return Question(kind, chosen, wrong[:1] + [wrong[number] for number in others])


class RankerLoss:
    """The right pair must beat the wrong ones, and "none" at log-odds 0. A wrong one must lose to "none"."""

    def __init__(self) -> None:
        self.ranker, self.hardware = Ranker(), Hardware.choose()
        self.hardware.place(self.ranker)
        self._tokens = Tokens(RANKER, vocabulary(RANKER))

    def loss(self, step: list[Question]) -> Tensor:
        logits = self._logits([pair for one in step for pair in one.right + one.wrong])
        losses = []
        for one, own in zip(step, logits.split([len(one.right + one.wrong) for one in step]), strict=True):
            losses.append(pad(own[len(one.right) :], (0, 1)).logsumexp(0))
            if one.right:
                losses.append(pad(own, (0, 1)).logsumexp(0) - own[0])
        return torch.stack(losses).sum() / len(step)

    def _logits(self, pairs: list[Pair]) -> Tensor:
        sequences = [self._tokens.pair(*pair) for pair in pairs]
        order = _filling(list(map(len, sequences)))
        rows = list(packed([sequences[number] for number in order], PAIR_TOKENS))
        ids, positions = padded(rows, PAIR_TOKENS)
        first = (positions == 0) & (np.arange(PAIR_TOKENS) < np.array([[len(row)] for row, _ in rows]))
        *inputs, kept, places = self.hardware.tensors([ids, positions, first, np.argsort(order)])
        logits: Tensor = self.ranker(*inputs)[kept][places, 0]
        return logits


def _filling(lengths: list[int]) -> list[int]:
    """An order in which they fill rows well: first fit, from the longest down."""
    rows: list[list[int]] = []
    for number in np.argsort(lengths)[::-1].tolist():
        fitting = (row for row in rows if sum(lengths[one] for one in (*row, number)) <= PAIR_TOKENS)
        if (row := next(fitting, None)) is None:
            rows.append(row := [])
        row.append(number)
    return [number for row in rows for number in row]
