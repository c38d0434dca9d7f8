"""What a text's words alone leave out: whether they claim anything, and the marks that can reverse them."""

from functools import cache
from importlib.resources import files

import regex

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
CLAIM_WORDS = 2  # from which a text states something, as in "the earth is flat"

_LINK = regex.compile(r"https?://\S")
_WORD = regex.compile(
    rf"(?<![@\w])[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+|(?<=[{UNSPACED}])\p{{Latin}}+", regex.V1
)
_UNSPACED_LETTER = regex.compile(f"[[{UNSPACED}]--[\\p{{Hiragana}}\\p{{M}}]]", regex.V1)
_STRETCHED = regex.compile(r"(\p{L})\1{2,}")
_NUMBER = regex.compile(r"(?<![\p{L}\p{N}])[-.]?\d++(?:[-.,:/]\d++)*+")
_QUESTION = regex.compile(r"[?\u061f\u203d][?!\u061f\s]*+")
_QUOTE = regex.compile(r"[\"\u00ab\u00bb\u201c-\u201f\u300c-\u300f]|^\W*?(?:['\u2018>])")
_DASH = regex.compile(r"\p{Pd}")
# Crosses, bans and thumbs down; laughing, doubting and sneering faces; a clown, a cap, dung, a bin, a skull.
_DOUBT = regex.compile(
    r"[\u2049\u2612\u26d4\u2715-\u2718\u274c\u274e\u2753\u2754\U0001f196\U0001f44e\U0001f645\U0001f6ab"
    r"\U0001f600-\U0001f606\U0001f609\U0001f60f-\U0001f612\U0001f615\U0001f61b-\U0001f61d\U0001f639"
    r"\U0001f643\U0001f644\U0001f914\U0001f921\U0001f923\U0001f925\U0001f926\U0001f928\U0001f92a\U0001f92d"
    r"\U0001f937\U0001f971\U0001f974\U0001f9d0\U0001f9e2\U0001f402\U0001f480\U0001f4a9\U0001f5d1\U0001f6a9]"
    r"|(?<!\w)[:;]-?[)dp](?!\w)"
)
_EMPHASIS = regex.compile(r"[\s!]+|\.\s*$")
_CURLY = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


@cache
def _small_talk() -> frozenset[str]:
    lines = files(__package__).joinpath("small_talk.txt").read_text("utf-8").splitlines()
    return frozenset(word for line in lines if not line.startswith("#") for word in line.casefold().split())


def telling_words(folded: str) -> int:
    """Count the distinct words that are not small talk, up to CLAIM_WORDS. A link is specific by itself."""
    if _LINK.search(folded):
        return CLAIM_WORDS
    # Where words have no spaces, count one for every three letters.
    count, seen = 0 if folded.isascii() else len(set(_UNSPACED_LETTER.findall(folded))) // 3, set()
    for match in _WORD.finditer(folded):
        if count >= CLAIM_WORDS:
            break
        word = match[0]
        spellings = {word, _STRETCHED.sub(r"\1", word), _STRETCHED.sub(r"\1\1", word)}
        laughter = len(set(word)) <= 2
        if word not in seen and (word[0].isdigit() or (not laughter and _small_talk().isdisjoint(spellings))):
            count += 1
        seen.add(word)
    return min(count, CLAIM_WORDS)


def stance(folded: str) -> tuple[object, ...]:
    """What a copy of a fake must share with it: signed numbers, questions, quotation marks and mockery."""
    doubts = sorted(set(_DOUBT.findall(folded)))
    numbers = _NUMBER.findall(_DASH.sub("-", folded))
    return numbers, len(_QUESTION.findall(folded)), len(_QUOTE.findall(folded)), doubts


def spelling(folded: str) -> str:
    """What a copy of a real post must share with it: everything but spacing and emphasis."""
    return _EMPHASIS.sub("", _DASH.sub("-", folded.translate(_CURLY)))
