"""A record to a post. A bad optional field costs only itself, or it would be a way to dodge scoring."""

from base64 import b64encode
from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from typing import Any
from urllib.parse import unquote_to_bytes

from veristream import limits
from veristream.codes import Degraded, Failure, over_limit
from veristream.errors import PostError
from veristream.events import Author, Image, Post
from veristream.sources import values

Faults = dict[Degraded, str]  # each with its cause in words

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
_CARRIED: dict[str, Callable[[object], object]] = {
    "lang": partial(values.short_text, most=limits.LANG_CHARS),
    "url": partial(values.short_text, most=limits.URL_CHARS),
    "reach": values.count,
}


def read_post(record: Mapping[str, Any], *, paths: bool = False) -> tuple[Post, Faults]:
    """Return the post in a record, or raise PostError. `paths` is for files, whose images may be files."""
    faults: Faults = {}
    post_id = required(record, "id", values.identifier)
    if "deleted" in record and _optional(record["deleted"], "deleted", values.truth, faults):
        return Post(id=post_id, deleted=True), faults
    text = _text(record, "text", faults)
    body = _text(record, "body", faults)
    quoted = _text(record, "quoted", faults) if "quoted" in record else ""
    images = _images(record.get("images"), paths, faults)
    if not (text or body or quoted or images or over_limit(faults)):
        causes = "".join(f"; {cause}" for cause in faults.values())
        raise PostError(Failure.EMPTY_POST, f"no text and no image{causes}", post_id)
    created_at = _optional(record.get("created_at"), "created_at", values.time, faults)
    author = read_author(record.get("author"), faults)
    carried: dict[str, Any] = {
        name: _optional(record[name], name, read, faults) for name, read in _CARRIED.items() if name in record
    }
    post = Post(
        id=post_id,
        text=text,
        body=body,
        quoted=quoted,
        images=images,
        created_at=created_at,
        author=author,
        **carried,
    )
    return post, faults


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


def required[T](record: Mapping[str, Any], name: str, read: Callable[[object], T]) -> T:
    value = record.get(name)
    if value is None:
        raise PostError(Failure(f"missing_{name}"), f"{name} is missing")
    try:
        return read(value)
    except ValueError as error:
        raise PostError(Failure(f"invalid_{name}"), f"{name} is {error}") from None


def _optional[T](value: object, name: str, read: Callable[[object], T], faults: Faults) -> T | None:
    if values.absent(value):
        return None
    try:
        return read(value)
    except ValueError as error:
        shown = f" {value[:40]!a}" if isinstance(value, str) else ""
        faults[Degraded(f"{name.replace('.', '_')}_invalid")] = f"{name}{shown} is {error}"
        return None


def _text(record: Mapping[str, Any], name: str, faults: Faults, most: int = limits.TEXT_CHARS) -> str:
    value = record.get(name)
    if not isinstance(value, str):
        return _optional(value, name, values.text, faults) or ""
    if not value or value.isspace():
        return ""
    if len(value) > most:
        faults[Degraded(f"{name}_over_limit")] = f"{name} is cut at {most} characters"
    return values.text(value[:most])


def _images(value: object, paths: bool, faults: Faults) -> list[Image]:
    if value is None:
        return []
    given = (item for item in (value if isinstance(value, list) else [value]) if not values.absent(item))
    images = [image for item in islice(given, limits.IMAGES) if (image := _image(item, paths, faults))]
    if next(given, None) is not None:
        faults[Degraded.IMAGES_OVER_LIMIT] = f"only the first {limits.IMAGES} images are read"
    return images


def _image(item: object, paths: bool, faults: Faults) -> Image | None:
    """Return an image with one source set, or a video with none. A `data:` URL becomes `base64`."""
    if isinstance(item, str):
        item = {"path" if paths and "://" not in item[:12] and item[:5].lower() != "data:" else "url": item}
    if not isinstance(item, dict):
        faults[Degraded.IMAGE_INVALID] = "an image is not an object or a string"
        return None
    kinds = [kind for kind in ("base64", "path", "url") if not values.absent(item.get(kind))]
    described: dict[str, Any] = {"video": item.get("video") is True or None}
    described["alt"] = _text(item, "alt", faults, limits.ALT_CHARS) or None
    if not kinds and described["video"]:
        return Image(**described)
    if not kinds and all(map(values.absent, item.values())):
        return None
    kind = next((kind for kind in kinds if paths or kind != "path"), None)
    if kind is None and kinds:
        faults[Degraded.IMAGE_PATH_REFUSED] = "an image's path is read only in files"
        return None
    if kind is None or not isinstance(item[kind], str):
        faults[Degraded.IMAGE_INVALID] = "an image has no url or base64 string"
        return None
    value = values.text(item[kind]).strip()
    if value[:5].lower() == "data:":
        header, _, data = value.partition(",")
        encoded = header.lower().endswith(";base64")
        kind, value = "base64", data if encoded else b64encode(unquote_to_bytes(data)).decode()
    if not value:
        faults[Degraded.IMAGE_INVALID] = "an image is empty"
    elif kind != "base64" and len(value) > limits.URL_CHARS:
        faults[Degraded.IMAGE_URL_OVER_LIMIT] = f"an image's {kind} is over {limits.URL_CHARS} characters"
    else:
        return Image(**{kind: value}, **described)
    return None
