"""The one way from bytes to a post, for the worker, `check`, feedback and files.

post, faults = Parser({"text": "message"}).post(b'{"id": 1, "message": "hello", "created_at": "soon"}')
list(faults) == ["created_at_invalid"]
"""

from functools import partial

from veristream import limits
from veristream.codes import Failure
from veristream.errors import PostError
from veristream.events import Author, Post
from veristream.fields import FieldMap, check_fields
from veristream.sources.field_map import remap
from veristream.sources.json_codec import Fields, load_object
from veristream.sources.posts import Faults, read_author, read_post


class Parser:
    """Each method raises PostError. In a `file`, an entry may outgrow a message and name image files."""

    def __init__(self, fields: FieldMap | None = None, *, file: bool = False) -> None:
        self.fields = check_fields(fields or {})
        self._shape = partial(remap, fields=self.fields) if self.fields else None
        self._file = file

    def post(self, raw: bytes) -> tuple[Post, Faults]:
        return self.read(self.decode(raw))

    def decode(self, raw: bytes) -> Fields:
        """Return the message's values under our field names."""
        if len(raw) > limits.MESSAGE_BYTES and not self._file:
            raise PostError(
                Failure.MESSAGE_TOO_LARGE, f"{len(raw)} bytes; the limit is {limits.MESSAGE_BYTES}"
            )
        return load_object(raw, self._shape)

    def rename(self, record: Fields) -> Fields:
        """As `decode`, for a record that was part of a larger document."""
        return self._shape(record) if self._shape else record

    def read(self, record: Fields) -> tuple[Post, Faults]:
        """Return the post in values that have our field names."""
        return read_post(record, paths=self._file)


def parse_author(raw: bytes) -> tuple[Author, Faults]:
    """Return a message of `author-profiles`, or raise PostError."""
    faults: Faults = {}
    author = read_author(Parser().decode(raw), faults)
    if author is None or author.id is None:
        raise PostError(Failure.MISSING_ID, "id is missing, or not a string or an integer")
    return author, faults
