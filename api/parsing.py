"""Bytes to events. A bad optional field costs only itself, or it would be a way to dodge scoring.

post, degraded = parse_post(b'{"id": 1, "text": "hello", "created_at": "soon"}')
degraded == ["created_at_invalid"]
"""

import json
from base64 import b64encode
from collections.abc import Callable, Mapping
from itertools import accumulate, islice
from types import MappingProxyType
from typing import Any, TypeVar
from urllib.parse import unquote_to_bytes

import orjson
from pydantic import ValidationError

from veristream import limits, values
from veristream.errors import PostError
from veristream.events import Author, Feedback, Image, Post, Source
from veristream.fields import remap

T = TypeVar("T")
Faults = dict[str, str]  # each `degraded` code, with its cause in words

NO_FIELDS: Mapping[str, str] = MappingProxyType({})
_PROFILE: dict[str, Callable[[object], object]] = {
    "id": values.identifier,
    "verified": values.truth,
    "created_at": values.time,
    "followers": values.count,
    "friends": values.count,
    "posts": values.count,
    "reposts": values.count,
    "observed_at": values.time,
}
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[{]}'))


def parse_post(raw: bytes, fields: Mapping[str, str] = NO_FIELDS) -> tuple[Post, list[str]]:
    """Return a message's post and its `degraded` codes, or raise PostError. Image paths are dropped."""
    record = load_object(raw, fields)
    post, faults = read_post(record)
    return post, list(faults)


def parse_author(raw: bytes, fields: Mapping[str, str] = NO_FIELDS) -> tuple[Author, list[str]]:
    """Return a message of `author-profiles`, with codes for its bad fields, or raise PostError.

    The paths in `fields` are keyed by the author's own field names, such as `followers`.
    """
    record = load_object(raw, fields)
    faults: Faults = {}
    author = read_author(record, faults)
    if author is None or author.id is None:
        raise PostError("missing_id", "id is missing, or not a string or an integer")
    return author, list(faults)


def parse_feedback(raw: bytes) -> Feedback:
    """Return a message of `feedback`, or raise PostError. No field of a correction is guessed."""
    record = load_object(raw)
    post_id = _required(record, "post_id", values.identifier)
    if "label" not in record:
        raise PostError("missing_label", "label is missing: give fake, real, or null to withdraw")
    label = record["label"].strip().lower() if isinstance(record["label"], str) else record["label"]
    if label not in ("fake", "real", None):
        raise PostError("invalid_label", "label is not fake, real or null")
    post, source = record.get("post"), record.get("source")
    if post is not None and not isinstance(post, dict):
        raise PostError("invalid_post", "post is not an object")
    try:
        source = None if source is None else Source.model_validate(source)
    except ValidationError:
        raise PostError("invalid_source", "source needs a topic, a partition and an offset") from None
    return Feedback(
        id=_required(record, "id", values.identifier),
        at=_required(record, "at", values.time),
        post_id=post_id,
        label=label,
        source=source,
        moderator=_optional(record.get("moderator"), "moderator", values.identifier, {}),
        post=None if post is None else read_post(post | {"id": post_id})[0],
    )


def load_object(raw: bytes, fields: Mapping[str, str] = NO_FIELDS) -> dict[str, Any]:
    """Return a message's JSON object under our field names, or raise PostError."""
    if len(raw) > limits.MESSAGE_BYTES:
        raise PostError("message_too_large", f"{len(raw)} bytes; the limit is {limits.MESSAGE_BYTES}")
    return load_record(raw, fields)


def load_record(raw: bytes, fields: Mapping[str, str] = NO_FIELDS) -> dict[str, Any]:
    """As `load_object`, for a line of a file, which may be larger than a message."""
    if _too_deep(raw):
        raise PostError("nesting_too_deep", f"nested more than {limits.NESTING} levels deep")
    try:
        record = _mapped(orjson.loads(raw), fields)
        if not isinstance(record.get("id"), float):  # orjson rounds integers past 64 bits
            return record
    except orjson.JSONDecodeError:
        pass
    try:
        # Python's own parser also takes lone surrogates, NaN and raw control characters.
        return _mapped(json.loads(raw.decode("utf-8-sig", "replace"), strict=False), fields)
    except (ValueError, RecursionError) as error:
        cause = (
            f"{error.msg}: character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        )
        raise PostError("invalid_json", f"not JSON: {cause}") from None


def read_post(record: Mapping[str, Any], *, paths: bool = False) -> tuple[Post, Faults]:
    """Return the post in a record, or raise PostError. `paths` is for files, whose images may be files."""
    faults: Faults = {}
    post_id = _required(record, "id", values.identifier)
    text = _text(record, "text", faults)
    body = _text(record, "body", faults)
    images = _images(record.get("images"), paths, faults)
    if not (text or body or images):
        causes = "".join(f"; {cause}" for cause in faults.values())
        raise PostError("empty_post", f"no text and no image{causes}", post_id)
    created_at = _optional(record.get("created_at"), "created_at", values.time, faults)
    author = read_author(record.get("author"), faults)
    return Post(id=post_id, text=text, body=body, images=images, created_at=created_at, author=author), faults


def read_author(value: object, faults: Faults) -> Author | None:
    """Return the author in an object or a bare id, and add to `faults`."""
    if value is None:
        return None
    given = value if isinstance(value, dict) else {"id": value}
    profile = {
        name: found
        for name, read in _PROFILE.items()
        if name in given and (found := _optional(given[name], f"author.{name}", read, faults)) is not None
    }
    return Author.model_validate(profile) if profile else None


def _mapped(record: object, fields: Mapping[str, str]) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise PostError("not_an_object", "not a JSON object")
    return remap(record, fields) if fields else record


def _too_deep(raw: bytes) -> bool:
    """Measure nesting on the bytes, before a parser has built anything."""
    if raw.count(b"{") + raw.count(b"[") <= limits.NESTING:
        return False
    marks = raw.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_DEPTH_STEPS, _NOT_STRUCTURE)
    steps = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    return limits.NESTING + 1 in accumulate(memoryview(steps).cast("b"))


def _required(record: Mapping[str, Any], name: str, read: Callable[[object], T]) -> T:
    value = record.get(name)
    if value is None:
        raise PostError(f"missing_{name}", f"{name} is missing")
    try:
        return read(value)
    except ValueError as error:
        raise PostError(f"invalid_{name}", f"{name} is {error}") from None


def _optional(value: object, name: str, read: Callable[[object], T], faults: Faults) -> T | None:
    if values.absent(value):
        return None
    try:
        return read(value)
    except ValueError as error:
        shown = f" {value[:40]!a}" if isinstance(value, str) else ""
        faults[f"{name.replace('.', '_')}_invalid"] = f"{name}{shown} is {error}"
        return None


def _text(record: Mapping[str, Any], name: str, faults: Faults) -> str:
    value = record.get(name)
    if not isinstance(value, str):
        return _optional(value, name, values.text, faults) or ""
    if not value or value.isspace():
        return ""
    if len(value) > limits.TEXT_CHARS:
        faults[name + limits.OVER_LIMIT] = f"{name} is cut at {limits.TEXT_CHARS} characters"
    return values.text(value[: limits.TEXT_CHARS])


def _images(value: object, paths: bool, faults: Faults) -> list[Image]:
    if value is None:
        return []
    given = (item for item in (value if isinstance(value, list) else [value]) if not values.absent(item))
    images = [image for item in islice(given, limits.IMAGES) if (image := _image(item, paths, faults))]
    if next(given, None) is not None:
        faults["images" + limits.OVER_LIMIT] = f"only the first {limits.IMAGES} images are read"
    return images


def _image(item: object, paths: bool, faults: Faults) -> Image | None:
    """Return an image with exactly one field set. A `data:` URL becomes `base64`."""
    if isinstance(item, str):
        item = {"path" if paths and "://" not in item[:12] and item[:5].lower() != "data:" else "url": item}
    if not isinstance(item, dict):
        faults["image_invalid"] = "an image is not an object or a string"
        return None
    kinds = [kind for kind in ("base64", "path", "url") if not values.absent(item.get(kind))]
    if not kinds and all(map(values.absent, item.values())):
        return None
    kind = next((kind for kind in kinds if paths or kind != "path"), None)
    if kind is None and kinds:
        faults["image_path_refused"] = "an image's path is read only in files"
        return None
    if kind is None or not isinstance(item[kind], str):
        faults["image_invalid"] = "an image has no url or base64 string"
        return None
    value = values.text(item[kind]).strip()
    if value[:5].lower() == "data:":
        header, _, data = value.partition(",")
        encoded = header.lower().endswith(";base64")
        kind, value = "base64", data if encoded else b64encode(unquote_to_bytes(data)).decode()
    if not value:
        faults["image_invalid"] = "an image is empty"
    elif kind != "base64" and len(value) > limits.URL_CHARS:
        faults["image_url" + limits.OVER_LIMIT] = f"an image's {kind} is over {limits.URL_CHARS} characters"
    else:
        return Image(**{kind: value})
    return None
