"""Text as every model sees it: cleaned, and cut into windows that fit an encoder."""

import html
import unicodedata
from itertools import pairwise

import regex
from tokenizers import Tokenizer

from veristream import limits

Tokens = tuple[int, ...]

WINDOW_TOKENS = 64
LEAD_CHARS = 400  # more than one window holds
CLEAN_CHARS = 2 * limits.TEXT_CHARS  # cleaning can lengthen a text

_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}\p{Cf}\u2800]|[\p{Cc}--\s]", regex.V1)
_MARK = r"[\p{M}\uff9e\uff9f]"  # the two half-width sound marks become combining ones
_MARKS = regex.compile(f"(?<!{_MARK})({_MARK}{{{limits.MARKS}}}){_MARK}+")
_ENDLESS_ENTITY = regex.compile(r"&#[0-9]{4000,};?")  # `html.unescape` raises on so many digits
# Shortened links and handles are random strings: they cost tokens and say nothing.
_NOISE = regex.compile(r"https?://[!-~]{1,200}|(?<!\w)@\w{1,30}")
_REPEATED = regex.compile(r"(?<!\S)((?:\S{1,40}+\s){1,16}?)\1{2,}|(\D)\2{15,}")
_SENTENCE_END = regex.compile(r"(?<=\w\w[.!?\u2026]{1,3}[\"'\u201d\u2019)]?) |(?<=[\u3002\n])")
_ATTRIBUTES = r"""(?:\s++[\w:-]++=(?:"[^"<>]*+"|'[^'<>]*+'|[^\s<>]++))*+\s*+/?>"""
_INLINE = "a|abbr|b|big|cite|code|em|font|i|img|ins|mark|q|small|span|strong|sub|sup|tt|u|wbr"
_BLOCK = "article|blockquote|body|br|center|div|h[1-6]|hr|html|li|ol|p|pre|section|table|td|tr|ul"
_INLINE_TAG = regex.compile(f"</?(?:{_INLINE}){_ATTRIBUTES}|<!--[^<>]*-->", regex.I)
_BLOCK_TAG = regex.compile(f"</?(?:{_BLOCK}){_ATTRIBUTES}", regex.I)


def without_tags(text: str) -> str:
    """Drop HTML's common tags. One that starts or ends a block becomes a line break."""
    return _BLOCK_TAG.sub("\n", _INLINE_TAG.sub("", text)) if "<" in text else text


def unescape(text: str) -> str:
    return html.unescape(_ENDLESS_ENTITY.sub("\ufffd", text)) if "&" in text else text


def normalise(text: str) -> tuple[str, bool]:
    """Return NFKC in linear time, and whether a run of combining marks had to be shortened for that."""
    if text.isascii():
        return text, False
    text, runs = _MARKS.subn(r"\1", text)
    return unicodedata.normalize("NFKC", text), runs > 0


def clean_part(text: str) -> tuple[str, bool]:
    """Return what `clean` does, and whether any of the text was skipped."""
    text, shortened = normalise(_INVISIBLE.sub("", unescape(text)))
    lines = (" ".join(line.split()) for line in _NOISE.sub(" ", text.lower()).splitlines())
    text = "\n".join(line for line in lines if line)
    return text[:CLEAN_CHARS], shortened or len(text) > CLEAN_CHARS


def clean(text: str) -> str:
    """Undo what changes a text's bytes but not what a reader sees. Line breaks stay."""
    return clean_part(text)[0]


def squeeze(cleaned: str) -> str:
    """Keep one of a phrase said three times in a row, or of a long run of one character."""
    return _REPEATED.sub(lambda match: match[1] or match[2], cleaned)


def sentences(cleaned: str) -> list[str]:
    return [sentence for part in _SENTENCE_END.split(cleaned) if (sentence := part.strip())]


class Windows:
    """Cuts cleaned text into pieces of at most WINDOW_TOKENS tokens."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self._tokenizer = tokenizer
        self._room = WINDOW_TOKENS - tokenizer.num_special_tokens_to_add(False)

    def split(self, cleaned: str) -> list[str]:
        """Return the text whole if it fits, else its distinct sentences, so that filler blurs no claim."""
        if len(cleaned) <= 2 * LEAD_CHARS and len(whole := self._cut(cleaned.replace("\n", " "))) <= 1:
            return whole
        pieces = (piece for sentence in dict.fromkeys(sentences(cleaned)) for piece in self._cut(sentence))
        return list(dict.fromkeys(pieces))

    def tokens(self, cleaned: str) -> Tokens:
        """Return the first window's tokens, with the model's start and end marks."""
        encoding = self._tokenizer.encode(
            cleaned[: 2 * LEAD_CHARS].replace("\n", " "), add_special_tokens=False
        )
        encoding.truncate(self._room)
        return tuple(self._tokenizer.post_process(encoding).ids)

    def _cut(self, text: str) -> list[str]:
        if len(text.encode()) < self._room:  # a token is at least one byte
            return [text] if text else []
        offsets = self._tokenizer.encode(text, add_special_tokens=False).offsets
        starts = [0, *(start for start, _ in offsets[self._room :: self._room]), len(text)]
        return [piece for start, end in pairwise(starts) if (piece := text[start:end].strip())]
