"""JSON bytes to a record."""

import json
from base64 import b64encode
from datetime import date
from itertools import accumulate
from typing import Any

import orjson

from veristream import limits
from veristream.codes import Failure
from veristream.errors import PostError

Fields = dict[str, Any]

_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[{]}'))


def load_object(raw: bytes, *, exact: bool = False) -> Fields:
    """Return the JSON object, or raise PostError. Only `id` keeps integers past 64 bits, unless `exact`."""
    if _too_deep(raw):
        raise PostError(Failure.NESTING_TOO_DEEP, f"nested more than {limits.NESTING} levels deep")
    try:
        record = _object(orjson.loads(raw))
        if not (exact or isinstance(record.get("id"), float)):
            return record
    except orjson.JSONDecodeError:
        pass
    try:
        # Python's own parser also takes lone surrogates, NaN and raw control characters.
        return _object(json.loads(raw.decode("utf-8-sig", "replace"), strict=False))
    except (ValueError, RecursionError) as error:
        cause = (
            f"{error.msg}: character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        )
        raise PostError(Failure.INVALID_JSON, f"not JSON: {cause}") from None


def as_json_values(record: Fields) -> Fields:
    """Return a record of Avro, Parquet or pandas as JSON would have given it."""
    options = orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY
    try:
        return _object(orjson.loads(orjson.dumps(record, _json_value, options)))
    except orjson.JSONEncodeError:  # a lone surrogate, or an integer past 64 bits
        return _object(json.loads(json.dumps(record, default=_json_value, skipkeys=True)))


def _json_value(value: Any) -> Any:
    """Bytes that are not text can only be a picture."""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return f"data:;base64,{b64encode(value).decode()}"
    if isinstance(value, date):
        return value.isoformat()
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _object(record: object) -> Fields:
    if not isinstance(record, dict):
        raise PostError(Failure.NOT_AN_OBJECT, "not a JSON object")
    return record


def _too_deep(raw: bytes) -> bool:
    """Measure nesting on the bytes, before a parser has built anything."""
    if raw.count(b"{") + raw.count(b"[") <= limits.NESTING:
        return False
    marks = raw.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_DEPTH_STEPS, _NOT_STRUCTURE)
    steps = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    return limits.NESTING + 1 in accumulate(memoryview(steps).cast("b"))
