"""Where the model may judge: in a language and at a length of which it has seen both fakes and real posts.

Elsewhere it would have learned only which of the two its data happened to have.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any

from pydantic import BaseModel

from veristream.models.fusion.readings import PostReading

BANDS = {"short": 160, "medium": 400, "long": float("inf")}  # at most so many characters
SAMPLE_CHARS = 400
SURE = 0.3  # below this probability, as for most texts of three words, the language is undetermined
ENOUGH = 60  # rows of each class, or else one in SMALLEST_SHARE of all that class's rows
SMALLEST_SHARE = 100
_MISTAKEN_FOR_OTHERS = {"an", "fo", "fy", "gl", "la", "lb", "nn", "oc", "vo", "wa"}


@cache
def languages() -> Any:
    """Dialects and creoles are left out, since they draw posts away from their larger relatives."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True, min_confidence=SURE)
    identifier.set_languages({code for code in identifier.labels if len(code) == 2} - _MISTAKEN_FOR_OTHERS)
    return identifier


def cell(reading: PostReading) -> str:
    """Such as "en short", "und short" or "no words"."""
    if not (words := reading.words):
        return "no words"
    band = list(BANDS)[bisect_left(list(BANDS.values()), len(words))]
    return f"{languages().classify(words[:SAMPLE_CHARS])[0]} {band}"


class Coverage(BaseModel, frozen=True):
    """The cells that have both classes."""

    cells: list[str]

    @classmethod
    def of(cls, rows: Iterable[tuple[str, bool]]) -> Coverage:
        """From each training row's cell, and whether it is a fake."""
        counts = Counter(rows)
        needed = {
            fake: min(ENOUGH, 1 + sum(n for (_, one), n in counts.items() if one == fake) // SMALLEST_SHARE)
            for fake in (False, True)
        }
        names = {name for name, _ in counts}
        return cls(
            cells=sorted(name for name in names if all(counts[name, k] >= n for k, n in needed.items()))
        )
