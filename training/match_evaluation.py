"""How well posts are matched to fact-checks."""

from collections import defaultdict
from collections.abc import Sequence, Set
from typing import Any

import numpy as np

from veristream.codes import Reason
from veristream.events import Verdict
from veristream.models.intervals import wilson
from veristream.training.rows import Row
from veristream.training.slices import Slices

DEPTH = 5
HELD = {Reason.ASSERTS_FALSE_CLAIM, Reason.ASSERTS_DISPUTED_CLAIM, Reason.MAY_ASSERT_CLAIM}


class MatchEvaluation:
    """A row repeats the fact-checks in its `matches`. One without any repeats none, unless it is a fake."""

    def __init__(self, listed: Set[str], by: Sequence[str] = ()) -> None:
        self._listed, self._absent = listed, 0
        self._slices: Slices[MatchEvaluation] = Slices(by, lambda: MatchEvaluation(listed))
        self._values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add(self, row: Row, verdict: Verdict, nearest: list[str]) -> None:
        for one in self._slices.of(row, verdict):
            one.add(row, verdict, nearest)
        right, cited = {key for key in row.matches or () if key in self._listed}, verdict.fact_checks
        if (row.matches and not right) or (row.matches is None and row.label == "fake"):
            self._absent += bool(row.matches)
            return
        values: dict[str, float] = {
            "cites_any": bool(cited),
            "held": not HELD.isdisjoint(verdict.reasons),
            "flagged": Reason.ASSERTS_FALSE_CLAIM in verdict.reasons,
        }
        if right:
            values["first_right"] = bool(cited) and cited[0].id in right
            values["map_at_5"] = average_precision(nearest[:DEPTH], right)
        for name, value in values.items():
            self._values["listed" if right else "others"][name].append(value)

    def figures(self) -> dict[str, Any]:
        by = self._slices.figures(MatchEvaluation.figures)
        return (
            {"not_on_the_list": self._absent}
            | ({"by": by} if by else {})
            | {
                kind: {name: float(np.mean(each)) for name, each in values.items()}
                | {
                    "rows": len(values["held"]),
                    "intervals": {
                        name: wilson(sum(each) / len(each), len(each)) for name, each in values.items()
                    },
                }
                for kind, values in self._values.items()
            }
        )


def average_precision(ranked: list[str], right: Set[str]) -> float:
    ranks = [rank for rank, key in enumerate(ranked, 1) if key in right]
    return sum(hits / rank for hits, rank in enumerate(ranks, 1)) / min(len(right), DEPTH)
