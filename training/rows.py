"""A row of a data file, whatever its layout."""

from dataclasses import dataclass, field
from typing import Any

from veristream.codes import Degraded
from veristream.events import Author, Label, Post


@dataclass(slots=True)
class Row:
    """A post with its label. Image paths are absolute."""

    post: Post
    label: Label | None = None
    group: str | None = None
    sharers: list[Author] = field(default_factory=list)
    degraded: list[Degraded] = field(default_factory=list)
    origin: str = ""  # the file or folder that it came from
    line: int = 0
    matches: list[str] | None = None  # the ids of the fact-checks that it repeats, if the file says
    columns: dict[str, Any] = field(default_factory=dict)  # all that the file has, under its own names
