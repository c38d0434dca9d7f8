"""The names that a field map may give paths for."""

from collections.abc import Iterable, Mapping

from veristream.errors import SettingsError
from veristream.events import Author, Post

FIELDS = (*Post.model_fields, *(f"author.{name}" for name in Author.model_fields), "label", "group")


def check_fields(fields: Mapping[str, str]) -> dict[str, str]:
    """Return the map, or raise SettingsError: a misspelt name would otherwise be ignored."""
    for name, path in fields.items():
        if name not in FIELDS:
            raise SettingsError(f"the field map names {name!r}, which is none of {', '.join(FIELDS)}")
        if not path:
            raise SettingsError(f"the field map gives no path for {name}")
    return dict(fields)


def parse_fields(pairs: Iterable[str]) -> dict[str, str]:
    """Read `name=path` pairs, as flags give them."""
    split = (pair.partition("=") for pair in pairs)
    return check_fields({name.strip(): path.strip() for name, _, path in split})
