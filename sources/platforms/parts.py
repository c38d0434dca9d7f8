"""Parts of an event. Authors write much of one, so a part of the wrong type costs only itself."""

from collections.abc import Iterable

from veristream.sources.json_codec import Fields


def inner(value: object, name: str) -> Fields:
    found = value.get(name) if isinstance(value, dict) else None
    return found if isinstance(found, dict) else {}


def each(value: Fields, name: str) -> list[Fields]:
    found = value.get(name)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def string(value: object) -> str:
    return value if isinstance(value, str) else str(value) if type(value) is int else ""


def strings(value: Fields, name: str) -> list[str]:
    found = value.get(name)
    return [*filter(None, map(string, found))] if isinstance(found, list) else []


def lines(parts: Iterable[object]) -> str:
    return "\n".join([part for part in parts if part and isinstance(part, str)])


def total(value: Fields, *names: str) -> int:
    return sum([count for name in names if type(count := value.get(name)) is int])
