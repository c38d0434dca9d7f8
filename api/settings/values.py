"""The types of settings, which read the spellings that flags and environment variables allow."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import orjson
from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_settings import NoDecode

from veristream.fields import check_fields, parse_fields

OFF = "off"
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def split_address(address: str) -> tuple[str, int]:
    """Turn `host:port` or `[::1]:port` into its parts. A bare `:port` means loopback."""
    host, _, port = address.strip().rpartition(":")
    if not port.isdecimal() or int(port) > 65535 or re.search(r"[/@\s]", host):
        raise ValueError("must be host:port")
    return host.strip("[]") or "127.0.0.1", int(port)


def _address(value: str) -> str:
    if value != OFF:
        split_address(value)
    return value


def _blob_url(value: str) -> str:
    if "{cid}" not in value or re.search("[{}]", re.sub(r"\{[cd]id\}", "", value)):
        raise ValueError("must be a URL with {cid}, and perhaps {did}")
    return value


def listed(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


def _map(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = orjson.loads(value)
    if isinstance(value, dict):
        return {name: [paths] if isinstance(paths, str) else paths for name, paths in value.items()}
    if isinstance(value, str | list) and not all("=" in item for item in listed(value)):
        raise ValueError("must be ours=theirs, such as text=payload.message")
    return parse_fields(listed(value)) if isinstance(value, str | list) else value


def span(text: str) -> timedelta | None:
    """Read `90m`, `2h` or `7d`."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhd])", text)
    return timedelta(**{_UNITS[found[2]]: float(found[1])}) if found else None


def _ago(value: Any) -> Any:
    if isinstance(value, str) and (back := span(value)) is not None:
        return datetime.now(UTC) - back
    return datetime.now(UTC) if value == "now" else value


Address = Annotated[str, AfterValidator(_address)]
BlobUrl = Annotated[str, AfterValidator(_blob_url)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]*$", max_length=200)]
# RFC 3339 (UTC if it names no zone), `now`, or a span back from now: `90m`, `2h`, `7d`.
Moment = Annotated[
    datetime, BeforeValidator(_ago), AfterValidator(lambda at: at if at.tzinfo else at.replace(tzinfo=UTC))
]
FieldPaths = Annotated[dict[str, list[str]], NoDecode, BeforeValidator(_map), AfterValidator(check_fields)]
Names = Annotated[list[str], NoDecode, BeforeValidator(listed)]
