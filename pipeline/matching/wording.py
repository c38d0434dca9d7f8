"""Recognising a text that was retyped, without any model."""

from functools import cached_property

import regex

from veristream.events import Label, Post, digest
from veristream.models.disguises import as_seen
from veristream.models.text import normalise, unescape
from veristream.pipeline.matching import tone

KEPT_CHARS = 30_000  # of the text and of the body, each, in a judgement
KEPT_QUOTED_CHARS, KEPT_ALT_CHARS = 2000, 250

_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}+")
_RAISED_DIGIT = regex.compile(r"\p{No}")
_REPOST = regex.compile(r"^(?:\s*rt @\w+:?)+")
_PICTURE_LINK = regex.compile(r"https?://t\.co/\w+|pic\.twitter\.com/\w+")  # new at each upload
_TOKEN = regex.compile(r"[\p{L}\p{M}\p{N}]+|[\p{Sm}\p{Sc}%]")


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
            part = unescape(unescape(part) if tags else as_seen(part))
        return _PICTURE_LINK.sub(" ", _fold(part)) if self._post.images else _fold(part)

    @cached_property
    def telling_words(self) -> int:
        return tone.telling_words(" ".join(self._parts))

    def tone(self, label: Label) -> str:
        """A hash of what `key` leaves out, but a full copy of a post with this label must have too."""
        heads = [part[:KEPT_CHARS] for part in (self._post.text, self._post.body) if part]
        raised = _RAISED_DIGIT.findall("".join(heads))  # normalising would turn 10² into 102
        quoted = self._post.quoted[:KEPT_QUOTED_CHARS]
        if label == "fake":
            return digest(raised, quoted, tone.stance(" ".join(map(self._plain, heads))))
        alts = sorted(image.alt[:KEPT_ALT_CHARS] for image in self._post.images if image.alt)
        spelling = tone.spelling(" ".join(self._plain(head, tags=True) for head in heads))
        return digest(raised, quoted, alts, spelling)
