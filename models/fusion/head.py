"""Our own head: several linear views of a post, mixed by one expert for each kind of post, behind a gate.

views  [pairs, V]  each a logistic regression on one kind's rows, and 0 where its inputs are missing
mix    [K, 8, V+1] each expert's weights on the views, for each combination of text, image and body
gate   [pairs, K]  how much the post looks like each kind
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from veristream.codes import Reason
from veristream.events import Signals
from veristream.models import words
from veristream.models.batches import Floats
from veristream.models.bundle import Weights, under
from veristream.models.fusion.views import REASONS, VIEWS, Features
from veristream.models.heads import PairScores
from veristream.models.pairs import BODY, IMAGE, TEXT, Indices, Pairs, product

EVIDENCE = 0.5  # log-odds from which a group of views is named as a reason


class Weighed(NamedTuple):
    features: Features
    shares: Floats  # [pairs, kinds]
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

    def suspicion(self, windows: list[str]) -> Floats:
        scores = self._start.suspicion(windows) if self._start else np.zeros(len(windows), np.float32)
        if "words" in self._columns:
            counts = words.tf_idf(words.words(windows), self._rarity["words"])
            screen = self._weights.get("screen")  # format 1 has none
            scores += self._view("words", counts).max(1) if screen is None else counts @ screen
        return scores

    def weigh(self, pairs: Pairs) -> Weighed:
        features = Features(pairs, self._rarity)
        gate = product(features.for_gate, self._gate["weight"].T) + self._gate["bias"]
        if "counts" in self._gate:  # not in format 1, nor with one kind
            gate += sum(features.counts_for_gate) @ self._gate["counts"] + self._gate["inputs"][pairs.has]
        shares = gate_shares(gate)
        weights = blend(self._weights["mix"], shares, pairs.has)
        parts = weights[:, : len(self._columns)] * self._views(features)
        logits, evidence = parts.sum(1) + weights[:, -1], product(parts, self._groups)
        if self._start:
            inherited = self._start.weigh(pairs)
            logits += weights[:, -2] * inherited.logits
            evidence += weights[:, -2:-1] * inherited.evidence
        return Weighed(features, shares, logits, evidence)

    def judge(self, pairs: Pairs) -> PairScores:
        return self.explained(pairs, self.weigh(pairs))

    def explained(self, pairs: Pairs, weighed: Weighed) -> PairScores:
        features, shares, logits, evidence = weighed

        def explain(pair: int) -> tuple[Signals, list[Reason]]:
            signals: Signals = {"kind": self._kinds[shares[pair].argmax()]} if len(self._kinds) > 1 else {}
            if pairs.has[pair] & TEXT and pairs.has[pair] & IMAGE:
                signals["image_text_agreement"] = round(float(features.agreement[pair, 0]), 4)
            if pairs.has[pair] & BODY:
                signals["headline_body_similarity"] = round(float(features.similarity[pair, 0]), 4)
            strongest = np.argsort(-evidence[pair])
            return signals, [REASONS[index] for index in strongest if evidence[pair, index] > EVIDENCE]

        return PairScores(logits, explain)

    def _views(self, features: Features) -> Floats:
        logits = np.zeros((len(features.text), len(self._columns)), np.float32)
        for name in dict.fromkeys(self._columns):
            if (present := features.present(name)).any():
                found = features.spread(name, self._view(name, features.matrix(name)))
                logits[:, [column == name for column in self._columns]] = found * present[:, None]
        return logits

    def _view(self, name: str, matrix: Any) -> Floats:
        logits: Floats = product(matrix, self._weights[f"view.{name}"]) + self._weights[f"bias.{name}"]
        return logits
