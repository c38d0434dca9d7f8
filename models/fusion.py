"""Our own head: several linear views of a post, mixed by one expert for each kind of post, behind a gate.

views  [pairs, V]  each a logistic regression on one kind's rows, and 0 where its inputs are missing
mix    [K, 8, V+1] each expert's weights on the views, for each combination of text, image and body
gate   [pairs, K]  how much the post looks like each kind
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from veristream.codes import Reason
from veristream.events import Signals
from veristream.models import words
from veristream.models.batches import Floats
from veristream.models.bundle import Weights, under
from veristream.models.heads import PairScores
from veristream.models.pairs import BODY, IMAGE, TEXT, Indices, Mask, Pairs, product, unit

OPENING_CHARS = 1000
EVIDENCE = 0.5  # log-odds from which a group of views is named as a reason


class Features:
    """What the views read. `rarity` holds each sparse view's inverse document frequencies."""

    def __init__(self, pairs: Pairs, rarity: Weights) -> None:
        self.pairs = pairs
        self.rarity = rarity
        width = pairs.image.shape[1]
        self.text, self.image, self.lead = (unit(x[:, :width]) for x in (pairs.text, pairs.image, pairs.lead))
        self.wording = pairs.text[:, width:]  # empty unless the encoder is compact
        self.agreement = (self.text * self.image).sum(1, keepdims=True)
        self.similarity = (self.text * self.lead).sum(1, keepdims=True)  # EFND's eq. 10

    @cached_property
    def bilinear(self) -> Floats:
        """EFND's eq. 17. The towers already share a space, so its two projections are the identity."""
        joint = self.text * self.image
        return unit(np.sign(joint) * np.sqrt(np.abs(joint)))

    def of_bodies(self, count: Callable[[list[str]], csr_array], chars: int | None = None) -> csr_array:
        return count([reading.body[:chars] for reading in self.pairs.readings])

    def spread(self, name: str, rows: Any) -> Any:
        """A body is counted once, so its views have a row for each reading. Return one for each pair."""
        return rows[self.pairs.owner] if VIEWS[name].needs == BODY else rows

    def present(self, name: str) -> Mask:
        mask = self.pairs.having(VIEWS[name].needs)
        return mask & (self.pairs.author[:, 0] > 0) if name == "author" else mask

    def matrix(self, name: str) -> Any:
        found = VIEWS[name].read(self)
        return np.hstack(found) if isinstance(found, list) else words.tf_idf(found, self.rarity[name])

    @cached_property
    def for_gate(self) -> Floats:
        return np.hstack([self.text, words.characters(self.pairs.windows), self.image, self.lead])

    @property
    def gate_needs(self) -> Indices:
        """The input that each of the gate's columns comes from."""
        width = self.image.shape[1]
        return np.repeat([TEXT, IMAGE, BODY], [width + words.CHARACTERS, width, width])


@dataclass(frozen=True)
class View:
    needs: int
    reason: Reason
    read: Callable[[Features], list[Floats] | csr_array]  # dense blocks, or counts


VIEWS = {
    "text": View(TEXT, Reason.WORDING, lambda f: [f.text]),
    "wording": View(TEXT, Reason.WORDING, lambda f: [f.wording]),
    "words": View(TEXT, Reason.WORDING, lambda f: words.words(f.pairs.windows)),
    "letters": View(TEXT, Reason.WORDING, lambda f: f.pairs.letters),
    "image": View(IMAGE, Reason.PICTURE, lambda f: [f.image]),
    "agreement": View(TEXT | IMAGE, Reason.TEXT_UNLIKE_PICTURE, lambda f: [f.agreement]),
    "joint": View(
        TEXT | IMAGE, Reason.TEXT_WITH_PICTURE, lambda f: [f.text, f.image, f.bilinear, f.agreement]
    ),
    "lead": View(TEXT | BODY, Reason.ARTICLE_WORDING, lambda f: [f.text, f.lead, f.similarity]),
    "body_words": View(BODY, Reason.ARTICLE_WORDING, lambda f: f.of_bodies(words.words)),
    "body_letters": View(BODY, Reason.ARTICLE_WORDING, lambda f: f.of_bodies(words.letters, OPENING_CHARS)),
    "author": View(0, Reason.AUTHOR, lambda f: [f.pairs.author[:, 1:]]),
}
REASONS = list(dict.fromkeys(view.reason for view in VIEWS.values()))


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
    """A head that was started from another holds it whole, under `start.`, and reads it as one more view."""

    reads_body = True

    def __init__(self, weights: Weights, kinds: Sequence[str] = ()) -> None:
        self._kinds = kinds
        self._start = FusionHead(start) if (start := under("start", weights)) else None
        self._weights = {
            name: value.astype(np.float32) for name, value in weights.items() if not name.startswith("start.")
        }
        self._rarity = under("rarity", self._weights)
        # In the order of VIEWS; a view has a column for each kind that it was fitted on.
        self._columns = [name for name in VIEWS for _ in self._weights.get(f"bias.{name}", ())]
        self._groups = np.array([[VIEWS[name].reason == one for one in REASONS] for name in self._columns])

    def suspicion(self, windows: list[str]) -> Floats:
        scores = self._start.suspicion(windows) if self._start else np.zeros(len(windows), np.float32)
        if "words" in self._columns:
            scores += self._view("words", words.tf_idf(words.words(windows), self._rarity["words"])).max(1)
        return scores

    def weigh(self, pairs: Pairs, shown: int = TEXT | IMAGE | BODY) -> Weighed:
        """Inputs outside `shown` are hidden."""
        features = Features(pairs, self._rarity)
        gate = self._weights["gate.weight"]
        if shown != TEXT | IMAGE | BODY:
            gate = gate * (features.gate_needs & shown > 0)
        shares = gate_shares(product(features.for_gate, gate.T) + self._weights["gate.bias"])
        weights = blend(self._weights["mix"], shares, pairs.has & shown)
        parts = weights[:, : len(self._columns)] * self._views(features)
        logits, evidence = parts.sum(1) + weights[:, -1], product(parts, self._groups)
        if self._start:
            inherited = self._start.weigh(pairs, shown)
            logits += weights[:, -2] * inherited.logits
            evidence += weights[:, -2:-1] * inherited.evidence
        return Weighed(features, shares, logits, evidence)

    def judge(self, pairs: Pairs) -> PairScores:
        features, shares, logits, evidence = self.weigh(pairs)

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
