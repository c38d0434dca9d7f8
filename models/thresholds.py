"""From a model's raw score to a probability, and the probabilities at which a post is held."""

import math

from pydantic import BaseModel, Field


class Thresholds(BaseModel, frozen=True):
    """A bundle's calibration and thresholds, which its manifest keeps under `policy`."""

    scale: float = Field(1.0, gt=0)
    shift: float = 0.0
    prevalence: float = 0.5  # the share of fakes at which the probability is calibrated
    fake: float = 0.5
    flag: float = 0.9
    review: float = 0.6
    method: str = "not fitted"  # how the thresholds were set, in words

    def logit(self, probability: float) -> float:
        """The inverse of `probability`. A threshold above 1 gets a logit that no post reaches."""
        probability = min(max(probability, 1e-12), 1 - 1e-12)
        return (math.log(probability / (1 - probability)) - self.shift) / self.scale

    def probability(self, logit: float) -> float | None:
        if not math.isfinite(logit):
            return None
        return 0.5 + 0.5 * math.tanh((self.scale * logit + self.shift) / 2)
