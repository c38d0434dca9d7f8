"""JSON bytes to a record."""

import json
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import orjson

from veristream import limits
from veristream.codes import Failure
from veristream.errors import PostError

Fields = dict[str, Any]

_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[{]}'))


def load_object(raw: bytes, shape: Callable[[Fields], Fields] | None = None) -> Fields:
    """Return the JSON object, passed through `shape`, or raise PostError."""
    if _too_deep(raw):
        raise PostError(Failure.NESTING_TOO_DEEP, f"nested more than {limits.NESTING} levels deep")
    try:
        record = _shaped(orjson.loads(raw), shape)
        if not isinstance(record.get("id"), float):  # orjson rounds integers past 64 bits
            return record
    except orjson.JSONDecodeError:
        pass
    try:
        # Python's own parser also takes lone surrogates, NaN and raw control characters.
        return _shaped(json.loads(raw.decode("utf-8-sig", "replace"), strict=False), shape)
    except (ValueError, RecursionError) as error:
        cause = (
            f"{error.msg}: character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        )
        raise PostError(Failure.INVALID_JSON, f"not JSON: {cause}") from None


def _shaped(record: object, shape: Callable[[Fields], Fields] | None) -> Fields:
    if not isinstance(record, dict):
        raise PostError(Failure.NOT_AN_OBJECT, "not a JSON object")
    return shape(record) if shape else record


def _too_deep(raw: bytes) -> bool:
    """Measure nesting on the bytes, before a parser has built anything."""
    if raw.count(b"{") + raw.count(b"[") <= limits.NESTING:
        return False
    marks = raw.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_DEPTH_STEPS, _NOT_STRUCTURE)
    steps = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    return limits.NESTING + 1 in accumulate(memoryview(steps).cast("b"))
