"""The map of dotted paths that fits our fields to a platform's events or a file's columns.

remap({"payload": {"message": "hello"}}, {"text": "payload.message"})["text"] == "hello"
"""

from collections.abc import Mapping
from typing import Any


def lookup(value: Any, path: str) -> Any:
    """Follow a path, or return None. In a list, a number picks one item and a name is sought in each."""
    if isinstance(value, dict) and path in value:  # also a flattened column, such as "user.id"
        return value[path]
    step, _, rest = path.partition(".")
    if isinstance(value, dict):
        return lookup(value.get(step), rest) if rest else None
    if not isinstance(value, list):
        return None
    if step.isdecimal():
        item = value[int(step)] if int(step) < len(value) else None
        return lookup(item, rest) if rest else item
    found = (lookup(item, path) for item in value)
    return [one for item in found for one in (item if isinstance(item, list) else [item]) if one is not None]


def remap(record: Mapping[str, Any], fields: Mapping[str, str]) -> dict[str, Any]:
    """Return the record with our fields filled from their paths.

    A field whose path is absent keeps its own name, so that posts in our shape can share the topic.
    """
    found = {name: value for name, path in fields.items() if (value := lookup(record, path)) is not None}
    ours = dict(record)
    profile = {}
    for name, value in found.items():
        if fields[name] in fields and fields[name] not in found:
            continue  # with text=title and body=text, a record without a title keeps its text as text
        if name.startswith("author."):
            profile[name.removeprefix("author.")] = value
        else:
            ours[name] = value
    if profile:
        author = ours.get("author")
        ours["author"] = (author if isinstance(author, dict) else {"id": author}) | profile
    return ours
