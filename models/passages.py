"""A text as fusion and the matcher read it: sentences, and the runs of them that may state a claim."""

import regex

from veristream.models.disguises import as_seen
from veristream.models.text import clean_part, squeeze

Run = tuple[int, int]  # the first sentence, and one past the last

SENTENCE_CHARS = 240  # a longer one is cut at a space
FRAGMENT_BYTES = 12  # a shorter one, such as "Dr.", joins the next
RUN_CHARS = 420

_PLATFORM_MARKS = regex.compile(r"pic\.twitter\.com/\w+|\bRT @\w+:?")
_HASHTAG = regex.compile(r"(?<!&)#(\w+)")
_WORD_BREAK = regex.compile(r"_|(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll})")
_WRAPPED_LINE = regex.compile(r"(?<=[\w,]) ?\r?\n(?=\p{Ll})")
_SENTENCE_END = regex.compile(
    r"(?<=(?:\w\w\.|[!?\u061f\u06d4\u0964\u104b]|\.\.|\W\.)[\"'\u201d\u2019)]?) "
    r"|\n|(?<=\u3002)|(?<=[!?])(?=\p{Han})"
)
_PART = regex.compile(f"\\S.{{0,{SENTENCE_CHARS - 1}}}(?!\\S)|\\S{{{SENTENCE_CHARS}}}")
_LETTER = regex.compile(r"[\p{L}\p{N}]")


def sentences(text: str) -> list[str]:
    return split(cleaned(text)[0])


def cleaned(text: str) -> tuple[str, bool]:
    """A raw text as a person sees it, with hashtags spelled out as words, and whether any was skipped."""
    seen = _PLATFORM_MARKS.sub(" ", _WRAPPED_LINE.sub(" ", as_seen(text)))
    found, cut = clean_part(_HASHTAG.sub(lambda tag: " " + _WORD_BREAK.sub(" ", tag[1]), seen))
    return squeeze(found), cut or (not text.isascii() and clean_part(text)[1])


def split(text: str) -> list[str]:
    """The distinct sentences of a cleaned text."""
    found: list[str] = []
    for sentence in _SENTENCE_END.split(text):
        for part in filter(_LETTER.search, _PART.findall(sentence)):
            if found and len(found[-1].encode()) < FRAGMENT_BYTES:
                found[-1] += f" {part}"
            else:
                found.append(part)
    return list(dict.fromkeys(found))


def runs(parts: list[str]) -> list[Run]:
    """Each sentence alone, with the next, and with as many as fit. So filler cannot blur a claim."""
    found = []
    for start in range(len(parts)):
        end = _grown(parts, (start, start + 1), before=False)[1]
        found += [(start, stop) for stop in sorted({start + 1, min(start + 2, end), end})]
    return found


def surroundings(parts: list[str], run: Run) -> Run:
    """A run with its neighbours on both sides, where a writer says what to make of it."""
    return _grown(parts, run, before=True)


def _grown(parts: list[str], run: Run, *, before: bool) -> Run:
    start, end = run
    room = RUN_CHARS - sum(map(len, parts[start:end]))
    while True:
        size = end - start
        if end < len(parts) and len(parts[end]) <= room:
            room, end = room - len(parts[end]), end + 1
        if before and start and len(parts[start - 1]) <= room:
            room, start = room - len(parts[start - 1]), start - 1
        if end - start == size:
            return start, end
