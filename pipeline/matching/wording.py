"""Recognising a text that was retyped or reworded, without any model."""

from functools import cache, cached_property
from zlib import crc32

import numpy as np
import regex
from numpy.typing import NDArray

from veristream.events import Label, Post, digest
from veristream.models.text import normalise, unescape
from veristream.pipeline.matching import tone
from veristream.pipeline.matching.index import CODE_BYTES, fixed_noise

KEPT_CHARS = 30_000  # of the text and of the body, each, in a judgement
RADIUS = 72  # bits in which the codes of two texts with this overlap may differ
OVERLAP = 0.7  # Jaccard index of the stems of a reworded claim
FEWEST_STEMS = 5  # shared. Strangers often share fewer
MOST_STEMS = 256  # of a long text, those with the lowest hashes stand for the rest

_GRAMMAR = frozenset(
    regex.findall(
        r"\w+",
        "about after all also and any are been being but can could did does for from had has have her here "
        "his how into its just like now off one our out over she some than that the their them then there "
        "these they this those very was were what when where which who why will with would you your",
    )
)
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}+")
_RAISED_DIGIT = regex.compile(r"\p{No}")
_REPOST = regex.compile(r"^(?:\s*rt @\w+:?)+")
_PICTURE_LINK = regex.compile(r"https?://t\.co/\w+|pic\.twitter\.com/\w+")  # new at each upload
_LINK_OR_MENTION = regex.compile(r"https?://\S+|@\w+")
_TOKEN = regex.compile(r"[\p{L}\p{M}\p{N}]+|[\p{Sm}\p{Sc}%]")
_ATTRIBUTES = r"""(?:\s++[\w:-]++=(?:"[^"<>]*+"|'[^'<>]*+'|[^\s<>]++))*+\s*+/?>"""
_INLINE_TAG = regex.compile(f"</?(?:a|b|code|em|font|i|mark|small|span|strong|u){_ATTRIBUTES}", regex.I)
_BLOCK_TAG = regex.compile(f"</?(?:br|div|h[1-6]|hr|li|ol|p|pre|ul){_ATTRIBUTES}", regex.I)
_UNSPACED_PAIR = regex.compile(f"[{tone.UNSPACED}]{{2}}")
_UNSPACED_RUN = regex.compile(f"[{tone.UNSPACED}]+")


def _fold(text: str) -> str:
    if not text.isascii():
        text = normalise(_INVISIBLE.sub("", text))[0]
    return _REPOST.sub("", text.casefold())


class Wording:
    """A post's text and body, less markup, case, spacing, punctuation, emoji and invisible characters."""

    def __init__(self, post: Post) -> None:
        self._post = post
        self._parts = [self._plain(part) for part in (post.text, post.body) if part]
        tokens = [token for part in self._parts for token in _TOKEN.findall(part)]
        self.key = digest(" ".join(tokens)) if tokens else ""

    def _plain(self, part: str, *, tags: bool = False) -> str:
        """A text too long to be kept whole keeps its markup, so that the key stored for it stays right."""
        if len(part) < KEPT_CHARS:
            if "<" in part and not tags:
                part = _BLOCK_TAG.sub(" ", _INLINE_TAG.sub("", part))
            part = unescape(unescape(part))
        return _PICTURE_LINK.sub(" ", _fold(part)) if self._post.images else _fold(part)

    @cached_property
    def telling_words(self) -> int:
        return tone.telling_words(" ".join(self._parts))

    def tone(self, label: Label) -> str:
        """A hash of what `key` leaves out, but a full copy of a post with this label must have too."""
        heads = [part[:KEPT_CHARS] for part in (self._post.text, self._post.body) if part]
        raised = _RAISED_DIGIT.findall("".join(heads))  # normalising would turn 10² into 102
        if label == "fake":
            return digest(raised, tone.stance(" ".join(map(self._plain, heads))))
        return digest(raised, tone.spelling(" ".join(self._plain(head, tags=True) for head in heads)))

    def claims(self) -> list["Claim"]:
        """The text and the body, each if it is long enough to be told from a stranger's."""
        return [Claim(stems) for stems in map(_stems, self._parts) if len(stems) >= FEWEST_STEMS]


def _stems(text: str) -> list[int]:
    """Hashes of the words' first five letters. The shortest words go: in most languages they are grammar."""
    text = _LINK_OR_MENTION.sub(" ", text)
    stems = set()
    if not text.isascii():
        stems = {pair.encode() for pair in _UNSPACED_PAIR.findall(text, overlapped=True)}
        text = _UNSPACED_RUN.sub(" ", text)
    words = set(_TOKEN.findall(text)) - _GRAMMAR
    stems.update(word[:5].encode() for word in words if len(word.encode()) > 2 or word.isdigit())
    return sorted(set(map(crc32, stems)))[:MOST_STEMS]


@cache
def _directions() -> NDArray[np.int8]:
    return fixed_noise(2**13)


class Claim:
    """A new text, ready to be looked up or remembered."""

    def __init__(self, stems: list[int]) -> None:
        self._stems = np.array(stems, "<u4")
        directions = _directions()[self._stems % len(_directions())]
        self.codes = np.packbits(directions.sum(axis=0, dtype=np.int16) > 0)[None]  # Charikar's SimHash

    def pack(self) -> bytes:
        return self.codes.tobytes() + self._stems.tobytes()

    def compare(self, packed: bytes) -> float | None:
        """The overlap with a known text, or None if it is too small."""
        ours, theirs = set(self._stems.tolist()), np.frombuffer(packed[CODE_BYTES:], "<u4").tolist()
        shared = len(ours.intersection(theirs))
        overlap = shared / len(ours.union(theirs))
        return overlap if shared >= FEWEST_STEMS and overlap >= OVERLAP else None
