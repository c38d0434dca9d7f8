"""The head of Setiawan et al. (2025), algorithm 1: pooled outputs, concatenated, into a linear layer."""

import numpy as np

from veristream.models.bundle import Weights
from veristream.models.heads import PairScores
from veristream.models.pairs import Pairs, product


class LinearHead:
    reads_body = False
    suspicion = None

    def __init__(self, weights: Weights) -> None:
        self._weight = weights["weight"].astype(np.float32)
        self._bias = weights["bias"].astype(np.float32)

    def judge(self, pairs: Pairs) -> PairScores:
        return PairScores(product(np.hstack([pairs.image, pairs.text]), self._weight.T)[:, 0] + self._bias)
