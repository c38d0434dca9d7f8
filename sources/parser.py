"""The one way from bytes to posts, for the worker, `check`, feedback and files.

[(post, faults)] = Parser({"text": "message"}).posts(b'{"id": 1, "message": "hello", "created_at": "soon"}')
list(faults) == ["created_at_invalid"]
"""

from contextlib import suppress
from typing import Self

from veristream import limits
from veristream.codes import Failure
from veristream.errors import PostError
from veristream.events import Author, Post
from veristream.fields import FieldMap, check_fields
from veristream.settings.parts import InputSettings
from veristream.sources import values
from veristream.sources.field_map import remap
from veristream.sources.json_codec import Fields, load_object
from veristream.sources.platforms import PLATFORMS, recognised
from veristream.sources.posts import Faults, read_author, read_post
from veristream.sources.registry import Registry, json_in

Parsed = tuple[Post, Faults] | PostError


class Parser:
    """Its methods raise PostError. In a `file`, an entry may outgrow a message and name image files.

    For a message from Kafka, await `registry.learn` first.
    """

    def __init__(
        self, fields: FieldMap | None = None, settings: InputSettings | None = None, *, file: bool = False
    ) -> None:
        self.fields = check_fields(fields or {})
        self._settings = settings = settings or InputSettings()
        self.platform = PLATFORMS[settings.platform] if settings.platform else None
        self.registry = Registry(settings)
        self._file = file

    @classmethod
    def of(cls, settings: InputSettings) -> Self:
        return cls(settings.fields, settings)

    def posts(self, raw: bytes) -> list[Parsed]:
        """A platform's event may hold no post, or a page of them, of which a bad one costs only itself."""
        found: list[Parsed] = []
        for record in self.records(raw):
            try:
                found.append(self.read(record))
            except PostError as refusal:  # copied without its frames, which hold the whole message
                found.append(PostError(refusal.code, str(refusal), refusal.post_id))
        return found

    def records(self, raw: bytes) -> list[Fields]:
        """Return the values of each post in a message, under our field names."""
        found = self.split(self.decode(raw))
        if self.fields and any(isinstance(record.get("id"), float) for record in found):
            return self.split(self.decode(raw, exact=True))
        return found

    def decode(self, raw: bytes, *, exact: bool = False) -> Fields:
        """Return a message's values under their own names."""
        if len(raw) > limits.MESSAGE_BYTES and not self._file:
            raise PostError(
                Failure.MESSAGE_TOO_LARGE, f"{len(raw)} bytes; the limit is {limits.MESSAGE_BYTES}"
            )
        if (text := json_in(raw)) is None:
            return self.registry.read(raw)
        return load_object(text, exact=exact)

    def split(self, event: Fields) -> list[Fields]:
        """As `records`, for an event that is already decoded. The field map applies after the platform."""
        found = [event]
        if self.platform and self.platform.recognises(event):
            posts = self.platform.posts(event, self._settings)
            found = [event | post for post in posts] if self.fields or self._file else posts
        return [remap(record, self.fields) for record in found] if self.fields else found

    def read(self, record: Fields) -> tuple[Post, Faults]:
        """Return the post in values that have our field names."""
        try:
            return read_post(record, paths=self._file)
        except PostError as error:
            if (name := recognised(record)) in (None, self._settings.platform):
                raise
            hint = f"{error}. It looks like an event of {name}: use --platform {name}"
            raise PostError(error.code, hint, error.post_id) from None

    def deleted_id(self, key: bytes | None) -> str | None:
        """The id in a tombstone's key, which Kafka Connect may have written as a record of one field."""
        with suppress(PostError, ValueError):
            if key and key.startswith((b"{", b"\0")):
                record = self.decode(key)
                held = record.get("payload", record)
                [value] = held.values() if isinstance(held, dict) else [held]
                return values.identifier(value)
            return values.identifier((key or b"").decode(errors="replace"))
        return None


def parse_author(record: Fields) -> tuple[Author, Faults]:
    """Return the profile in a message of `author-profiles`, or raise PostError."""
    faults: Faults = {}
    author = read_author(record, faults)
    if author is None or author.id is None:
        raise PostError(Failure.MISSING_ID, "id is missing, or not a string or an integer")
    return author, faults
