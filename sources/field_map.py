"""The map of dotted paths that fits our fields to a platform's events or a file's columns.

remap({"payload": {"message": "hello"}}, {"text": ["payload.message"]})["text"] == "hello"
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from veristream.errors import PostError
from veristream.sources.json_codec import load_object

Paths = Mapping[str, Sequence[str]]

BROKEN = object()  # a path led into JSON that cannot be read. No field takes it, so the field is degraded


def lookup(value: Any, path: str) -> Any:
    """Follow a path, or return None. In a list, a number picks one item and a name is sought in each."""
    if isinstance(value, str):
        value = embedded(value)
    if isinstance(value, dict) and path in value:  # also a flattened column, such as "user.id"
        return value[path]
    step, _, rest = path.partition(".")
    if isinstance(value, dict):
        return lookup(value.get(step), rest) if rest else None
    if not isinstance(value, list):
        return BROKEN if value is BROKEN else None
    if step.isdecimal():
        item = value[int(step)] if int(step) < len(value) else None
        return lookup(item, rest) if rest else item
    found = (lookup(item, path) for item in value)
    return [one for item in found for one in (item if isinstance(item, list) else [item]) if one is not None]


def embedded(text: str) -> Any:
    """Return the list or object that a string holds, as a database's JSON column does, or else the string."""
    if not text.lstrip().startswith(("[", "{")):
        return text
    try:
        return load_object(b'{"": %b}' % text.encode(errors="replace"))[""]
    except PostError:
        return BROKEN


def first_present(found: Iterable[Any]) -> Any:
    """The first value that is not null or empty. Failing that, an empty text, which is still a value."""
    empty = None
    for value in found:
        if value not in (None, "", []):
            return value
        empty = "" if value == "" else empty
    return empty


def mapped(record: Mapping[str, Any], fields: Paths) -> dict[str, Any]:
    """Return the value of each field for which one of its paths is present."""
    found = {name: first_present(lookup(record, path) for path in paths) for name, paths in fields.items()}
    return {name: value for name, value in found.items() if value is not None}


def remap(record: Mapping[str, Any], fields: Paths) -> dict[str, Any]:
    """Return the record with our fields filled from their paths.

    A field whose paths are absent keeps its own name, so that posts in our shape can share the topic.
    """
    found, ours, profile = mapped(record, fields), dict(record), {}
    for name, value in found.items():
        if all(path in fields and path not in found for path in fields[name]):
            continue  # with text=title and body=text, a record without a title keeps its text as text
        if name.startswith("author."):
            profile[name.removeprefix("author.")] = value
        else:
            inner = embedded(value) if name in ("images", "author") and isinstance(value, str) else value
            ours[name] = value if inner is BROKEN else inner  # such as the id "[deleted]"
    if profile:
        author = ours.get("author")
        ours["author"] = (author if isinstance(author, dict) else {"id": author}) | profile
    return ours
