"""A file's words for fake and real."""

from collections.abc import Sequence
from unicodedata import normalize

from veristream.errors import SettingsError
from veristream.events import Label

HINT = "say what it means with --fake-label and --real-label"


class LabelWords:
    """Only `fake` and `real` are known unasked: 1 and `true` mean fake in some files and real in others."""

    def __init__(self, fake: Sequence[str], real: Sequence[str]) -> None:
        if both := set(map(_word, fake)) & set(map(_word, real)):
            raise SettingsError(f"the label {min(both)!r} is given as both fake and real")
        self.given = bool(fake or real)
        self._labels: dict[str, Label] = {"fake": "fake", "real": "real"}
        self._labels.update({_word(word): "fake" for word in fake})
        self._labels.update({_word(word): "real" for word in real})

    def read(self, value: object) -> Label | None:
        return self._labels.get(_word(value))

    def is_code(self, value: object) -> bool:
        """Whether the file labels with numbers or truth values that nobody has explained."""
        word = _word(value)
        return not self.given and (word.lstrip("-").isdecimal() or word in ("true", "false", "yes", "no"))


def _word(value: object) -> str:
    written = str(value) if isinstance(value, str | int | float) else ""
    return normalize("NFKC", written).strip().casefold().removesuffix(".0")
