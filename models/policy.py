"""From a raw score to a probability and a decision."""

import math

from pydantic import BaseModel, Field

from veristream.events import Decision
from veristream.limits import OVER_LIMIT
from veristream.models.samples import Score


class Policy(BaseModel, frozen=True):
    """The calibration and the thresholds of a bundle. Thresholds are probabilities."""

    scale: float = Field(1.0, gt=0)
    shift: float = 0.0
    prevalence: float = 0.5  # the share of fakes at which the probability is calibrated
    fake: float = 0.5
    flag: float = 0.9
    review: float = 0.6
    method: str = "not fitted"  # how the thresholds were set, in words

    def probability(self, logit: float) -> float | None:
        if not math.isfinite(logit):
            return None
        return 0.5 + 0.5 * math.tanh((self.scale * logit + self.shift) / 2)

    def decide(self, score: Score, degraded: list[str], *, may_flag: bool) -> tuple[Decision, list[str]]:
        """Return the decision and the codes that explain it."""
        probability = self.probability(score.logit)
        if probability is None:
            return "review", ["no_score"]
        reasons = ["unfamiliar"] if score.unfamiliar else []
        if probability >= self.flag:
            if not may_flag:
                reasons.append("flagging_off")
            return "review" if reasons else "flag", ["high_score", *score.evidence, *reasons]
        if probability >= self.review:
            return "review", ["raised_score", *score.evidence, *reasons]
        if any(code.endswith(OVER_LIMIT) for code in degraded):
            return "review", ["partly_unread", *reasons]
        return "allow", reasons
