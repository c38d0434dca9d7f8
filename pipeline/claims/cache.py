"""Claims as they are indexed, kept on disk, since encoding 100,000 takes many minutes."""

import logging
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress

import numpy as np
import xxhash

from veristream.models.claims.letters import Grams
from veristream.paths import cache_path
from veristream.pipeline.claims.nearest import Vector

log = logging.getLogger(__name__)

RECIPE = 2  # raise it when a claim's sentences or letters change
Text = tuple[str, str]  # a claim and its title


class ClaimCache:
    """Processes may share it. If it cannot be used, claims are encoded again."""

    def __init__(self, models: str) -> None:
        self._path = cache_path("engines") / f"{models}-claims-{RECIPE}.sqlite"
        self._usable = True

    def get(self, texts: Sequence[Text]) -> dict[Text, tuple[Grams, Vector]]:
        keys = {_key(text): text for text in texts}
        rows = self._run(f"SELECT * FROM claims WHERE key IN ({','.join('?' * len(keys))})", [*keys])
        return {
            keys[key]: (np.frombuffer(letters, np.int32), np.frombuffer(vector, np.int8))
            for key, letters, vector in rows
        }

    def put(self, entries: dict[Text, tuple[Grams, Vector]]) -> None:
        rows = [(_key(text), found.tobytes(), vector.tobytes()) for text, (found, vector) in entries.items()]
        places = ",".join(["(?, ?, ?)"] * len(rows))
        self._run(f"INSERT OR IGNORE INTO claims VALUES {places}", [value for row in rows for value in row])

    def _run(self, statement: str, values: list[bytes]) -> list[tuple[bytes, bytes, bytes]]:
        if not (self._usable and values):
            return []
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS claims (key BLOB PRIMARY KEY, letters, vector)")
                return database.execute(statement, values).fetchall()
        except sqlite3.DatabaseError as error:
            log.warning("Every start will encode the fact-checks, as %s fails: %s", self._path, error)
            self._usable = False
            if not isinstance(error, sqlite3.OperationalError):  # damaged, and not just full or read-only
                with suppress(OSError):
                    self._path.unlink()
            return []


def _key(text: Text) -> bytes:
    return xxhash.xxh3_128_digest("\0".join(text).encode())
