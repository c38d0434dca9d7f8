"""Our own head: several linear views of a post, mixed by one expert for each kind of post, behind a gate.

views  [pairs, V]  each a logistic regression on one kind's rows, and 0 where its inputs are missing
mix    [K, 8, V+1] each expert's weights on the views, for each combination of text, image and body
gate   [pairs, K]  how much the post looks like each kind
guess  [pairs, C]  the C views that read a caption's embedding, estimated without it
"""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from veristream.codes import Reason
from veristream.events import Signals
from veristream.models import words
from veristream.models.batches import Floats
from veristream.models.bundle import Weights, under
from veristream.models.claims.networks import WIDTH
from veristream.models.fusion.views import CAPTION, REASONS, VIEWS, Features
from veristream.models.heads import PairScores
from veristream.models.pairs import BODY, IMAGE, Indices, Mask, Pairs, product

EVIDENCE = 0.5  # log-odds from which a group of views is named as a reason

# Takes the pairs' guessed logits, their standard errors and the kinds' shares. It gives the pairs that
# need them their captions' embeddings, and returns which those are.
Captions = Callable[[Floats, Floats, Floats], Mask]


class Weighed(NamedTuple):
    features: Features
    shares: Floats  # [pairs, kinds]
    views: Floats  # [pairs, columns]
    logits: Floats
    evidence: Floats  # [pairs, reasons]: what each group of views added


def gate_shares(logits: Floats) -> Floats:
    """The gate has two outputs for each kind, since its fakes and its real posts need not look alike."""
    shares: Floats = softmax(logits, 1).reshape(len(logits), -1, 2).sum(2)
    return shares


def blend(mix: Floats, shares: Floats, has: Indices) -> Floats:
    """Return each pair's weights on the views, and last its offset."""
    weights: Floats = np.einsum("nk,knv->nv", shares, mix[:, has])
    return weights


class FusionHead:
    """In format 1, a head that was started from another holds it under `start.`, as one more view."""

    reads_body = True

    def __init__(self, weights: Weights, kinds: Sequence[str] = ()) -> None:
        self._kinds = kinds
        self._start = FusionHead(start) if (start := under("start", weights)) else None
        self._weights = {
            name: value.astype(np.float32) for name, value in weights.items() if not name.startswith("start.")
        }
        self._rarity, self._gate = under("rarity", self._weights), under("gate", self._weights)
        # In the order of VIEWS; a view has a column for each kind that it was fitted on.
        self._columns = [name for name in VIEWS for _ in self._weights.get(f"bias.{name}", ())]
        self._groups = np.array([[VIEWS[name].reason == one for one in REASONS] for name in self._columns])
        self._guess = under("guess", self._weights)
        self.captioned = np.array([VIEWS[name].needs == CAPTION for name in self._columns])

    @property
    def image_width(self) -> int:
        """Of a picture's embedding, from the gate's inputs. Not for format 1."""
        return int(self._gate["weight"].shape[1]) - 2 * WIDTH - words.CHARACTERS

    def suspicion(self, windows: list[str]) -> Floats:
        scores = self._start.suspicion(windows) if self._start else np.zeros(len(windows), np.float32)
        if "words" in self._columns:
            counts = words.tf_idf(words.words(windows), self._rarity["words"])
            screen = self._weights.get("screen")  # format 1 has none
            scores += self._view("words", counts).max(1) if screen is None else counts @ screen
        return scores

    def weigh(self, pairs: Pairs, captions: Captions | None = None) -> Weighed:
        """Without `captions`, the pairs come with theirs."""
        features = Features(pairs, self._rarity)
        shares = self._shares(features)
        weights = blend(self._weights["mix"], shares, pairs.has)
        on_views, offsets = weights[:, : len(self._columns)], weights[:, -1]
        views = np.zeros_like(on_views)
        views[:, ~self.captioned] = self._views(features, ~self.captioned)
        read = pairs.having(CAPTION)
        if captions and read.any():
            views[:, self.captioned], errors = self._guessed(features, on_views[:, self.captioned])
            read = captions((on_views * views).sum(1) + offsets, errors, shares)
        if read.any():
            views[np.ix_(read, self.captioned)] = self._views(features, self.captioned)[read]
        parts = on_views * views
        logits, evidence = parts.sum(1) + offsets, product(parts, self._groups)
        if self._start:
            inherited = self._start.weigh(pairs)
            logits += weights[:, -2] * inherited.logits
            evidence += weights[:, -2:-1] * inherited.evidence
        return Weighed(features, shares, views, logits, evidence)

    def judge(self, pairs: Pairs) -> PairScores:
        return self.explained(pairs, self.weigh(pairs))

    def explained(self, pairs: Pairs, weighed: Weighed) -> PairScores:
        features, shares, evidence = weighed.features, weighed.shares, weighed.evidence

        def explain(pair: int) -> tuple[Signals, list[Reason]]:
            signals: Signals = {"kind": self._kinds[shares[pair].argmax()]} if len(self._kinds) > 1 else {}
            if pairs.has[pair] & IMAGE and pairs.text[pair].any():
                signals["image_text_agreement"] = round(float(features.agreement[pair, 0]), 4)
            if pairs.has[pair] & BODY:
                signals["headline_body_similarity"] = round(float(features.similarity[pair, 0]), 4)
            strongest = np.argsort(-evidence[pair])
            return signals, [REASONS[index] for index in strongest if evidence[pair, index] > EVIDENCE]

        return PairScores(weighed.logits, explain)

    def _shares(self, features: Features) -> Floats:
        gate = product(features.for_gate, self._gate["weight"].T) + self._gate["bias"]
        if "counts" in self._gate:  # not in format 1, nor with one kind
            gate += sum(features.counts_for_gate) @ self._gate["counts"]
            gate += self._gate["inputs"][features.pairs.has]
        return gate_shares(gate)

    def _guessed(self, features: Features, weights: Floats) -> tuple[Floats, Floats]:
        """The captions' views, and the standard error of their weighted sum."""
        views, present = np.zeros_like(weights), features.pairs.having(CAPTION)
        if not self._guess:
            return views, np.full(len(views), np.inf, np.float32)
        views[present] = product(features.for_guess[present], self._guess["weight"].T) + self._guess["bias"]
        return views, np.sqrt((product(weights, self._guess["covariance"]) * weights).sum(1).clip(0))

    def _views(self, features: Features, wanted: Mask) -> Floats:
        columns = list(compress(self._columns, wanted))
        logits = np.zeros((len(features.image), len(columns)), np.float32)
        for name in dict.fromkeys(columns):
            if (present := features.present(name)).any():
                found = features.spread(name, self._view(name, features.matrix(name)))
                logits[:, [column == name for column in columns]] = found * present[:, None]
        return logits

    def _view(self, name: str, matrix: Any) -> Floats:
        logits: Floats = product(matrix, self._weights[f"view.{name}"]) + self._weights[f"bias.{name}"]
        return logits
