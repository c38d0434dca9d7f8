"""Fine-tunes the sentence encoder, so that a post lies nearer its claim than a claim on the same topic."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from more_itertools import constrained_batches, sliced
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, pad

from veristream.models.bundle import Weights
from veristream.models.claims.minilm import SentenceEncoder
from veristream.models.claims.tokens import ENCODER, ROW_TOKENS, Tokens, packed, padded, vocabulary
from veristream.models.passages import runs, sentences
from veristream.models.tensors import Hardware, stored
from veristream.training.claims.data import LISTED, LOOSE, Data, Row
from veristream.training.fitting.loop import Loop, shuffled
from veristream.training.progress import say

PAIRS = 24  # in a step, all of one language: otherwise it would learn to tell languages apart
ORDINARY = 8  # posts in a step that match nothing
SCALE = 20  # of a cosine, as a logit
DUPLICATE = 0.5  # claims whose letters have this cosine may be the same one
VALIDATION_STEPS = 16
LEARNING_RATE = 6e-4


@dataclass(frozen=True)
class Pair:
    post: list[str]
    claim: tuple[str, ...]
    rival: tuple[str, ...]  # the wrong claim with most of the post's letters
    language: str


Step = tuple[list[Pair], list[list[str]]]


def tune(data: Data, checkpoint: Path) -> Weights:
    torch.manual_seed(0)
    checks = data.checks(LISTED + LOOSE)
    training, validation = _pairs(
        checks, data.paired("encoder") + data.loosely_paired(), data.paired("validation")
    )
    ordinary = defaultdict[str, list[list[str]]](list)
    for row in data.ordinary("encoder"):
        ordinary[row["lang"]].append(sentences(row["text"]))

    def steps(pairs: list[Pair], random: np.random.Generator) -> list[Step]:
        found = []
        for language in sorted({pair.language for pair in pairs}):
            others = ordinary[language]
            for batch in shuffled([pair for pair in pairs if pair.language == language], PAIRS, random):
                drawn = random.integers(len(others), size=ORDINARY).tolist() if others else []
                found.append((batch, [others[number] for number in drawn]))
        return [found[number] for number in random.permutation(len(found))]

    contrast = Contrast()
    held_out = steps(validation, np.random.default_rng(0))[:VALIDATION_STEPS]

    def validate() -> float:
        return float(np.mean([contrast.loss(step).item() for step in held_out]))

    with torch.no_grad():
        say(f"Tuning the encoder on {len(training):,} pairs. Validation loss before: {validate():.4f}")
    Loop(
        contrast.encoder,
        contrast.hardware,
        lambda random: steps(training, random),
        contrast.loss,
        validate,
        epochs=1,
        learning_rate=LEARNING_RATE,
        checkpoint=checkpoint,
    ).run()
    return stored(contrast.encoder)


def _pairs(checks: list[Row], *shares: list[Row]) -> list[list[Pair]]:
    claims = [tuple(sentences(f"{row.get('claim', '')}\n{row.get('title', '')}")) for row in checks]
    places = {row["id"]: number for number, row in enumerate(checks)}
    letters = TfidfVectorizer(
        analyzer="char", ngram_range=(4, 4), max_df=max(20, len(claims) // 50), dtype=np.float32
    )
    weights = letters.fit_transform(map(" ".join, claims))
    by_run = weights.T.tocsr()

    def pairs(rows: list[Row]) -> list[Pair]:
        found = []
        for part in sliced(rows, 500):
            posts, right = [sentences(row["text"]) for row in part], [places[r["matches"][0]] for r in part]
            near = (letters.transform(map(" ".join, posts)) @ by_run).toarray()
            near[(weights[right] @ by_run).toarray() > DUPLICATE] = -1
            for row, post, claim, scores in zip(part, posts, right, near, strict=True):
                scores[[places[match] for match in row["matches"]]] = -1
                found.append(Pair(post, claims[claim], claims[scores.argmax()], row.get("lang", "")))
        return [pair for pair in found if pair.claim and pair.rival]

    return [pairs(rows) for rows in shares]


class Contrast:
    """InfoNCE in both directions. A post's cosine to a claim is that of its best run, as in serving."""

    def __init__(self) -> None:
        self.encoder, self.hardware = SentenceEncoder(), Hardware.choose()
        self.hardware.place(self.encoder)
        self._tokens = Tokens(ENCODER, vocabulary(ENCODER))

    def loss(self, step: Step) -> Tensor:
        pairs, ordinary = step
        claims = list(dict.fromkeys([pair.claim for pair in pairs] + [pair.rival for pair in pairs]))
        posts = [pair.post for pair in pairs] + ordinary
        vectors = self._sentence_vectors([*map(list, claims), *posts])
        targets = normalize(torch.stack([parts.sum(0) for parts in vectors[: len(claims)]]))
        cosines = []
        for post, parts in zip(posts, vectors[len(claims) :], strict=True):
            passages = torch.stack([parts[start:end].sum(0) for start, end in runs(post[: len(parts)])])
            cosines.append((normalize(passages) @ targets.T).amax(0))
        logits = SCALE * torch.stack(cosines)  # [posts, claims]
        right = torch.tensor([claims.index(pair.claim) for pair in pairs], device=logits.device)
        own = torch.arange(len(pairs), device=logits.device)
        twins = pad((right[:, None] == right) & (own[:, None] != own), (0, len(ordinary)))
        back = logits.T[right].masked_fill(twins, -torch.inf)
        return (cross_entropy(logits[: len(pairs)], right) + cross_entropy(back, own)) / 2

    def _sentence_vectors(self, texts: list[list[str]]) -> tuple[Tensor, ...]:
        """For each text, [sentences, 384] of those that fit one row."""
        leads = [next(constrained_batches(map(self._tokens.sentence, text), ROW_TOKENS)) for text in texts]
        flat = [ids for lead in leads for ids in lead]
        order = np.argsort([-len(ids) for ids in flat], kind="stable")  # like lengths fill rows better
        rows = list(packed([flat[number] for number in order], ROW_TOKENS))
        real = np.arange(ROW_TOKENS) < np.array([len(ids) for ids, _ in rows])[:, None]
        owners = np.repeat(order, [len(flat[number]) for number in order])
        *inputs, kept, owner = self.hardware.tensors([*padded(rows, ROW_TOKENS), real, owners])
        outputs = self.encoder(*inputs)[kept].float()
        sums: Tensor = outputs.new_zeros(len(flat), outputs.shape[1]).index_add(0, owner, outputs)
        return sums.split([len(lead) for lead in leads])  # type: ignore[no-any-return]
