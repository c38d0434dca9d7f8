"""Signs that a passage calls a claim untrue, or only asks about it.

Inference misses these: to it, "Bleach cures cancer. This is fake news." still says that bleach cures cancer.
"""

from functools import cache
from importlib.resources import files

import numpy as np
import regex

from veristream.models.batches import Floats
from veristream.models.text import clean

SIGNS = 4

_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Hangul}\p{Arabic}]")
_QUESTION = regex.compile(r"[?\u061f]")
_QUOTATION = regex.compile(r"[\"\u00ab\u201c\u201e]")


@cache
def _doubt() -> regex.Pattern[str]:
    lines = files(__package__).joinpath("doubts.txt").read_text("utf-8").splitlines()
    words = (clean(word) for line in lines if not line.startswith("#") for word in line.split(","))
    patterns = (
        ("" if _UNSPACED.match(word) else r"\b") + regex.escape(word.rstrip("$")) + r"\b" * word.endswith("$")
        for word in words
    )
    return regex.compile("|".join(patterns).replace("'", "['\u2019]"))


def doubts(passage: str, claim: str) -> Floats:
    """SIGNS values of 0 or 1. What the claim has too does not count: "the virus is a hoax" is a claim."""
    words, questions, quotations = (
        len(sign.findall(passage)) - len(sign.findall(claim)) for sign in (_doubt(), _QUESTION, _QUOTATION)
    )
    return np.array([words > 0, words > 1, questions > 0, quotations > 0], np.float32)
