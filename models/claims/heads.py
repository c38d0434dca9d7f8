"""From figures to answers: whether a pair is worth the ranker, is the same claim, and the stance."""

import numpy as np
from scipy.special import softmax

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


def stance_inputs(passage: str, claim: str, inferred: Floats) -> Floats:
    return np.concatenate([doubts(passage, claim), inferred])


class Heads:
    def __init__(self, weights: Weights) -> None:
        self._gate, self._same, self._stance = (under(name, weights) for name in ("gate", "same", "stance"))
        # Log-odds from which the ranker is asked, a claim is cited, and the match is sure.
        self.asked, self.cited, self.sure = map(float, weights["thresholds"])
        self.strictness = float(weights["strictness"][0])  # log-odds lost for each unit of `PostText.excess`
        self._asserts, self._denies = map(float, self._stance["thresholds"])

    def gate(self, features: Floats) -> Floats:
        return layers(features, self._gate)

    def same(self, gate: float, ranked: Floats) -> float:
        """The gate's log-odds and the ranker's, as one."""
        return float(self._same["weights"][:, 0] @ [gate, *ranked] + self._same["bias"][0])

    def stance(self, passage: str, claim: str, inferred: Floats) -> Stance:
        inputs = stance_inputs(passage, claim, inferred)[None]
        asserts, denies, _ = softmax(product(inputs, self._stance["weights"])[0] + self._stance["bias"])
        return "asserts" if asserts >= self._asserts else "denies" if denies >= self._denies else "unclear"
