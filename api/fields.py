"""The names that a field map may give paths for."""

from collections.abc import Iterable, Mapping, Sequence

from veristream.errors import SettingsError
from veristream.events import Author, Post

FieldMap = Mapping[str, str | Sequence[str]]

FIELDS = (
    *Post.model_fields,
    *(f"author.{name}" for name in Author.model_fields),
    "label",
    "group",
    "matches",
)


def check_fields(fields: FieldMap) -> dict[str, list[str]]:
    """Return each field's paths, or raise SettingsError: a misspelt name would otherwise be ignored."""
    checked = {name: [paths] if isinstance(paths, str) else list(paths) for name, paths in fields.items()}
    for name, paths in checked.items():
        if name not in FIELDS:
            raise SettingsError(f"the field map names {name!r}, which is none of {', '.join(FIELDS)}")
        if not (paths and all(paths)):
            raise SettingsError(f"the field map gives no path for {name}")
    return checked


def parse_fields(pairs: Iterable[str]) -> dict[str, list[str]]:
    """Read `name=path` pairs, as flags give them. A name may have several paths."""
    fields: dict[str, list[str]] = {}
    for name, _, path in (pair.partition("=") for pair in pairs):
        fields.setdefault(name.strip(), []).append(path.strip())
    return check_fields(fields)
