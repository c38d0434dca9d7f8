"""Printing: strangers' text made safe, and tables."""

import re
from collections.abc import Sequence

# Control characters, which start escape sequences; direction overrides; and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Return `text` on one line, with whatever a terminal would act on spelt out."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), " ".join(text.split()))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def table(rows: Sequence[Sequence[object]], *, markdown: bool = False) -> str:
    """The first row is the header. A float gets three decimals, and None an empty cell."""
    from tabulate import tabulate

    cells = [[f"{cell:.3f}" if isinstance(cell, float) else cell for cell in row] for row in rows]
    return tabulate(cells, "firstrow", "github" if markdown else "plain", disable_numparse=True)
