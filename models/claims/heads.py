"""From figures to answers: whether a pair is worth the next model, is the same claim, and the stance."""

import numpy as np
from scipy.special import log_softmax, softmax

from veristream.events import Stance
from veristream.models.batches import Floats
from veristream.models.bundle import Weights, under
from veristream.models.claims.doubts import doubts
from veristream.models.pairs import product

STANCES: tuple[Stance, ...] = ("asserts", "denies", "unclear")


def layers(x: Floats, weights: Weights) -> Floats:
    """A network of one hidden layer, which gives the log-odds that the claim is the same."""
    hidden = np.maximum(x @ weights["first"] + weights["first_bias"], 0)
    logits: Floats = hidden @ weights["second"] + weights["second_bias"]
    return logits


def judged_inputs(ranked: Floats, inferred: Floats) -> Floats:
    """What the `same` and `whole` heads read, for each of some pairs."""
    return np.hstack(
        [ranked[:, None], log_softmax(inferred[:, :3], 1), softmax(inferred[:, :3], 1), inferred[:, 3:]]
    )


def stance_inputs(passage: str, claim: str, inferred: Floats) -> Floats:
    return np.concatenate([doubts(passage, claim), inferred])


class Heads:
    def __init__(self, weights: Weights) -> None:
        self._gate, self._rank, self._same, self._whole, self._stance = (
            under(name, weights) for name in ("gate", "rank", "same", "whole", "stance")
        )
        # Log-odds from which the ranker is asked, inference is, a claim is cited, and the match is sure.
        self.asked, self.judged, self.cited, self._sure = map(float, weights["thresholds"])
        self.strictness = float(weights["strictness"][0])  # log-odds lost for each unit of `PostText.excess`
        self._asserts, self._denies = map(float, self._stance["thresholds"])

    def gate(self, features: Floats) -> Floats:
        return layers(features, self._gate)

    def rank(self, gate: float, ranker: Floats) -> float:
        """The gate's log-odds and the ranker's, as one."""
        return float(_linear(np.array([[gate, *ranker]], np.float32), self._rank)[0, 0])

    def same(self, ranked: float, inferred: Floats) -> tuple[float, bool]:
        """Those log-odds, corrected by inference, and whether the passage surely has the claim's point."""
        inputs = judged_inputs(np.array([ranked], np.float32), inferred[None])
        same, whole = (float(_linear(inputs, head)[0, 0]) for head in (self._same, self._whole))
        return same, whole >= self._sure

    def stance(self, passage: str, claim: str, inferred: Floats) -> Stance:
        inputs = stance_inputs(passage, claim, inferred)[None]
        asserts, denies, _ = softmax(_linear(inputs, self._stance)[0])
        return "asserts" if asserts >= self._asserts else "denies" if denies >= self._denies else "unclear"


def _linear(x: Floats, weights: Weights) -> Floats:
    logits: Floats = product(x, weights["weights"]) + weights["bias"]
    return logits
