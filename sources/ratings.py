"""What a publisher's rating means. One that is not known is never guessed.

Ratings().read("FALSO: as imagens são antigas") == "false"
"""

import unicodedata
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import cast, get_args

import regex

from veristream.errors import SettingsError
from veristream.events import Truth

TRUTHS: tuple[Truth, ...] = get_args(Truth)
LONGEST = 200  # characters of a rating that are read

_ACCENTS = regex.compile(r"[\u0300-\u036f\u064b-\u065f\p{Cf}]")
_GAPS = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
_VERDICT_END = regex.compile(r"[.:!\n\u3002\uff1a]|\s[-\u2013\u2014]\s")
_EITHER = regex.compile(r"[/,&\[\]()]|\band\b|\bи\b")
_LEAD_IN = regex.compile(r"^(?:(?:this|that|the|user s) )?(?:claim |post )?is |^it s ")


def _folded(words: str) -> str:
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", words.casefold()))
    return _GAPS.sub(" ", plain).strip().replace("\u0131", "i")  # Turkish capitals lose the dotless i


@cache
def _known() -> dict[str, Truth]:
    known: dict[str, Truth] = {}
    for line in files(__package__).joinpath("ratings.txt").read_text("utf-8").splitlines():
        if line.startswith("["):
            truth = cast(Truth, line.strip("[]"))
        elif line and not line.startswith("#"):
            known |= dict.fromkeys(map(_folded, line.split(",")), truth)
    return known


class Ratings:
    """`mapped` are the user's `WORDS=TRUTH` pairs, which win over ours."""

    def __init__(self, mapped: Iterable[str] = ()) -> None:
        self._known = dict(_known())
        for words, _, truth in (pair.rpartition("=") for pair in mapped):
            if not words.strip() or truth.strip().lower() not in TRUTHS:
                raise SettingsError(f"--rating takes WORDS=TRUTH, where TRUTH is one of {', '.join(TRUTHS)}")
            self._known[_folded(words) or words.strip()] = cast(Truth, truth.strip().lower())

    def read(self, rating: str) -> Truth | None:
        """Read the whole rating, else the verdict that opens it, else the parts of that if all are known."""
        rating = rating.strip()[:LONGEST]
        opening, *rest = _VERDICT_END.split(rating, 1)
        if truth := self._word(rating):
            return truth
        parts = {
            self._word(part) for part in _EITHER.split(opening.lower()) if _folded(part).strip("0123456789")
        }
        if None in parts or not parts:
            return None
        if parts == {"true"} and _folded("".join(rest)):
            return None  # what follows is usually "but"
        return parts.pop() if len(parts) == 1 else "misleading"

    def _word(self, words: str) -> Truth | None:
        if "?" in words:
            return None
        folded = _folded(words) or words
        return self._known.get(folded) or self._known.get(_LEAD_IN.sub("", folded))
