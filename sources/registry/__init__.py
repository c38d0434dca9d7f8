"""Records in Confluent's framing: a zero byte, a schema's id in four bytes, and then the record."""

import asyncio
from collections.abc import Callable

from cachetools import LRUCache, TTLCache

from veristream.codes import Failure
from veristream.errors import PostError
from veristream.settings.parts import RegistrySettings
from veristream.sources.json_codec import Fields

ReadRecord = Callable[[bytes], Fields]

HEADER = 5
SCHEMAS = 1000
UNKNOWN_SECONDS = 10  # before the registry is asked again for a schema that it lacked


def json_in(raw: bytes) -> bytes | None:
    """Return the message's JSON, or None if only its schema can read it."""
    if len(raw) < HEADER or raw[0]:
        return raw
    return raw[HEADER:] if raw[HEADER : HEADER + 1] == b"{" and raw.rstrip().endswith(b"}") else None


class Registry:
    """Each record is read by the schema that wrote it, so old and new versions can share a topic."""

    def __init__(self, settings: RegistrySettings) -> None:
        self._settings = settings
        self._readers = LRUCache[bytes, ReadRecord](SCHEMAS)
        self._unknown: TTLCache[bytes, str] = TTLCache(SCHEMAS, UNKNOWN_SECONDS)

    def lacks(self, raw: bytes | None) -> bool:
        """Whether `learn` has anything to do for this message."""
        if not (self._settings.schema_registry and raw) or json_in(raw) is not None:
            return False
        return raw[:HEADER] not in self._readers and raw[:HEADER] not in self._unknown

    async def learn(self, raw: bytes | None) -> None:
        """Fetch the message's schema, or raise ServiceError if the registry cannot say whether it has it."""
        if raw and self.lacks(raw):
            header = raw[:HEADER]
            try:
                self._readers[header] = await asyncio.to_thread(self._fetch, int.from_bytes(header))
            except PostError as error:
                self._unknown[header] = str(error)

    def read(self, raw: bytes) -> Fields:
        header = raw[:HEADER]
        if reader := self._readers.get(header):
            try:
                return reader(raw)
            except Exception as error:  # the decoders share no base class for their errors
                problem = f"it does not fit schema {int.from_bytes(header)}: {error or repr(error)}"
                raise PostError(Failure.INVALID_RECORD, problem) from None
        if not self._settings.schema_registry:
            raise PostError(
                Failure.SCHEMA_REGISTRY_OFF,
                f"it is framed for a Schema Registry, with schema {int.from_bytes(header)}: "
                "set VERISTREAM_SCHEMA_REGISTRY to the registry's URL",
            )
        raise PostError(Failure.UNKNOWN_SCHEMA, self._unknown.get(header, "its schema is unknown"))

    def _fetch(self, number: int) -> ReadRecord:
        from veristream.sources.registry.client import reader_for  # slow to import

        return reader_for(self._settings, number)
