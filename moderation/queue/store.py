"""The queue's SQLite file."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import Concatenate, Self

from filelock import FileLock, Timeout

from veristream.errors import ServiceError, SettingsError

log = logging.getLogger(__name__)

Db = sqlite3.Connection

FORMAT = 1
DAY = 86_400
DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Store:
    """Each call is one transaction, on one thread. A damaged or outdated file starts anew."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = FileLock(f"{path}.lock", timeout=0)
        self._thread = ThreadPoolExecutor(1, "store")

    async def __aenter__(self) -> Self:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._lock.acquire()
            self._db = await asyncio.wrap_future(self._thread.submit(self._open))
        except Timeout:
            raise ServiceError(f"Another page is running on {self._path}") from None
        except (OSError, sqlite3.Error) as error:
            self._lock.release()
            raise SettingsError(f"Cannot keep the queue in {self._path}: {error}") from None
        return self

    async def __aexit__(self, *_: object) -> None:
        self._thread.submit(self._db.close)
        self._thread.shutdown()
        self._lock.release()

    async def run[**P, T](self, work: Callable[Concatenate[Db, P], T], *args: P.args, **named: P.kwargs) -> T:
        def transaction() -> T:
            try:
                with self._db:
                    return work(self._db, *args, **named)
            except sqlite3.OperationalError as error:
                raise ServiceError(f"Cannot use {self._path}: {error}") from None

        return await asyncio.wrap_future(self._thread.submit(transaction))

    def _open(self) -> Db:
        db = self._connect()
        try:
            if db.execute("PRAGMA user_version").fetchone()[0] == FORMAT and _intact(db):
                return _tuned(db)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode not in DAMAGED:
                raise
        db.close()
        log.info("Building the queue in %s from the topics", self._path)
        for ending in ("", "-wal", "-shm"):
            Path(f"{self._path}{ending}").unlink(missing_ok=True)
        db = _tuned(self._connect())
        db.executescript(
            f"{files(__package__).joinpath('schema.sql').read_text()} PRAGMA user_version = {FORMAT}"
        )
        return db

    def _connect(self) -> Db:
        self._path.touch(0o600)
        db = sqlite3.connect(self._path)
        db.row_factory = sqlite3.Row
        return db


def _intact(db: Db) -> bool:
    return bool(db.execute("PRAGMA quick_check(1)").fetchone()[0] == "ok")


def _tuned(db: Db) -> Db:
    """A power cut may lose the last transactions, which are then read again from Kafka."""
    for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "secure_delete = ON", "cache_size = -65536"):
        db.execute(f"PRAGMA {pragma}")
    db.execute("PRAGMA temp_store = MEMORY")
    return db
