"""Text as a person sees it, for the models and the matchers alike: without markup, look-alikes or spacing."""

import regex

from veristream.models.text import CLEAN_CHARS, normalise, unescape, without_tags

LONGEST_WORD = 14
WORD_LETTERS = 3.5  # the mean length of pieces from which a run of letters is taken for English words

# fmt: off
_CYRILLIC = dict(zip("аеорсухАВЕКМНОРСТХУ", "aeopcyxABEKMHOPCTXY", strict=True))  # noqa: RUF001
_OTHERS = dict(zip(
    "іјѕһԁԛԝӏүкмтнвпгиІЈЅԚԜҮαβεικνορτυχωηγϲϳΑΒΕΖΗΙΚΜΝΟΡΤΥΧօոսհց",
    "ijshdqwlykmthbnruIJSQWYabeikvoptuxwnycjABEZHIKMNOPTYXonuhg", strict=True,
))
_SMALL_CAPITALS = str.maketrans("ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘʀꜱᴛᴜᴠᴡʏᴢɑɡ", "abcdefghijklmnoprstuvwyzag")
# fmt: on
_LIKE_LATIN = _CYRILLIC | _OTHERS
_TO_LATIN = str.maketrans(_LIKE_LATIN)
_TO_CYRILLIC = str.maketrans({latin: cyrillic for cyrillic, latin in _CYRILLIC.items()})

_OTHER_SCRIPT = r"[\p{Cyrillic}\p{Greek}\p{Armenian}]"
_ANY_OTHER = regex.compile(_OTHER_SCRIPT)
_MIXED = regex.compile(f"\\p{{Latin}}{_OTHER_SCRIPT}|{_OTHER_SCRIPT}\\p{{Latin}}")
_SURELY_OTHER = regex.compile(f"[{_OTHER_SCRIPT}--[{''.join(_LIKE_LATIN)}]]", regex.V1)
_SURELY_LATIN = regex.compile(f"[\\p{{Latin}}--[{''.join(_CYRILLIC.values())}]]", regex.V1)
_WORD = regex.compile(r"\p{L}+")

# Joiners stay, since they change emoji and Persian words. Strokes drawn through letters go.
_UNSEEN = regex.compile(
    r"[[\p{Default_Ignorable_Code_Point}\p{Cf}\u0332-\u0338]--[\u200c\u200d\ufe0f]]"
    r"|(?<=[\p{Latin}\p{Cyrillic}\p{ASCII}])[\u200c\u200d\ufe0f]",
    regex.V1,
)
_LETTER = r"[\p{Latin}\p{Cyrillic}\p{Greek}\p{Han}]"
_ALONE = r"\p{P}{0,3}\S\p{P}{0,3}(?!\S)"
_SPACED = regex.compile(f"(?<!\\S){_ALONE}(?: {{1,5}}{_ALONE}){{2,}}")
_MAY_BE_SPACED = regex.compile(r"[ .*_\u00b7-]\S[ .*_\u00b7-]\S(?!\w)")  # a quick test, which few texts pass
_DOTTED = regex.compile(f"(?<!\\w){_LETTER}([.*_\u00b7-]){_LETTER}(?:\\1{_LETTER}){{2,}}(?!\\w)")
_THREE_LETTERS = regex.compile(f"(?:{_LETTER}\\P{{L}}{{1,9}}){{2}}{_LETTER}")
_CLAUSE_END = regex.compile(r"(?<=[,.:;!?])(?=\p{L})")
_ASCII_RUN = regex.compile(r"[A-Za-z][A-Za-z0-9']{4,}")


def as_seen(text: str) -> str:
    """Letter case, punctuation and line breaks stay."""
    text = unescape(without_tags(text))
    if not text.isascii():
        text = _one_script(normalise(_UNSEEN.sub("", text))[0][:CLEAN_CHARS].translate(_SMALL_CAPITALS))
    if _MAY_BE_SPACED.search(text):
        text = _SPACED.sub(_closed_up, _DOTTED.sub(lambda word: word[0][::2], text))
    return text


def _one_script(text: str) -> str:
    """Only a text that mixes scripts within a word is changed, so true Russian or Greek never is."""
    if not (_ANY_OTHER.search(text) and _MIXED.search(text)):
        return text
    words = _WORD.findall(text)
    mostly_latin = 4 * sum(map(bool, map(_SURELY_OTHER.search, words))) < len(words)

    def respelled(match: regex.Match[str]) -> str:
        word = match[0]
        latin, other = _SURELY_LATIN.search(word), _SURELY_OTHER.search(word)
        if not other and (latin or mostly_latin):
            return word.translate(_TO_LATIN)
        return word.translate(_TO_CYRILLIC) if not latin and _ANY_OTHER.search(word) else word

    return _WORD.sub(respelled, text)


def _closed_up(match: regex.Match[str]) -> str:
    """A wider gap ends a word. Where there is none, English word frequencies say where words end."""
    if not _THREE_LETTERS.search(match[0]):
        return match[0]
    words = [word.replace(" ", "") for word in regex.split(" {2,}", match[0])]
    if len(words) > 1 or "://" in words[0]:
        return " ".join(words)
    return _CLAUSE_END.sub(" ", _ASCII_RUN.sub(_segmented, words[0]))


def _segmented(match: regex.Match[str]) -> str:
    import wordninja  # takes 0.2 s, and few texts need it

    pieces = wordninja.split(match[0])
    english = len(match[0]) >= LONGEST_WORD or len(match[0]) >= WORD_LETTERS * len(pieces)
    return " ".join(pieces) if english else match[0]
