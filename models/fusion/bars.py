"""Higher thresholds for the posts that would otherwise pass their budgets of false alarms.

They are applied by bending the logit, so that one score and one pair of thresholds still decide every post.
"""

import numpy as np
from pydantic import BaseModel

from veristream.models.batches import Floats
from veristream.models.pairs import Mask, product

Levels = tuple[float, float]  # the logits from which a post is held, and flagged

GAP = 0.05  # the least between two levels


class Bars(BaseModel, frozen=True):
    """A cell is a language, a length, and whether there is a picture or an article."""

    fixed: float  # logits up to this one are left as they are
    usual: Levels
    kinds: list[Levels]  # blended by the gate's shares
    cells: dict[str, list[Levels]] = {}  # in place of those
    parts: dict[str, float] = {}  # added to the level for flags, for a part of a post in this cell

    def whole(self, logit: float, shares: Floats, cell: str) -> float:
        """Move the post's own levels onto the usual ones."""
        if logit <= self.fixed:
            return logit
        review, flag = shares @ self.cells.get(cell, self.kinds)
        flag = max(flag, review + GAP)
        return float(
            np.interp(logit, [self.fixed, review, flag], [self.fixed, *self.usual]) + max(logit - flag, 0)
        )

    def settled(self, least: Floats, most: Floats, shares: Floats) -> Mask:
        """Whether no logit in each range would hold its post, and all are on one side of `fixed`."""
        lowest = product(shares, np.array(self.kinds, np.float32)).min(1)
        found: Mask = (most < lowest) & ((most < self.fixed) | (least > self.fixed))
        return found

    def part(self, logit: float, shares: Floats, cell: str) -> float:
        """A part that would be flagged alone holds the post for review. Any other counts for nothing."""
        if logit < self.usual[1] or (lead := logit - (shares @ self.kinds)[1] - self.parts.get(cell, 0)) < 0:
            return -np.inf
        return float(np.interp(np.tanh(lead), [-0.1, 2], self.usual))  # in the lower half between the two
