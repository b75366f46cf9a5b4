"""A SQLite file shared by threads and processes.

A commit survives the death of any process. To survive a power cut it needs `sync`, which waits for the disk
after the write lock is released; SQLite's own synchronous=FULL would hold up every other writer meanwhile.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from banditd.records.errors import Unavailable
from banditd.store.base import PATIENCE_SECONDS, Full

# SQLite's own busy handler sleeps for up to 100 ms at a time, far longer than any commit here.
_RETRY_SECONDS = 0.0002
_ROWS_A_STATEMENT = 128
# At this size, which it reaches only with no learner, a writer waits to fold the write-ahead log itself.
_MOST_WAL_PAGES = 32_768
_RESTART_PATIENCE_SECONDS = 0.02


class Database:
    def __init__(self, path: Path) -> None:
        self._path, self.folder = path, path.parent
        self._writer_lock, self._reader_lock = threading.Lock(), threading.Lock()
        with translated_errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._writer, self._reader = _connect(path, 0), _connect(path, PATIENCE_SECONDS)

    def prepare_for_writing(self) -> None:
        with translated_errors():
            self._when_free("PRAGMA journal_mode = WAL")
            self._when_free("PRAGMA synchronous = NORMAL")
            self._when_free(f"PRAGMA wal_autocheckpoint = {_MOST_WAL_PAGES}")
            self._when_free(f"PRAGMA journal_size_limit = {(_MOST_WAL_PAGES + 4096) * 4096}")
            self._when_free("SELECT count(*) FROM sqlite_schema")  # Makes the log's file.
            sync_path(self._path.parent)

    def sync(self) -> None:
        """Wait until every commit so far, of any process, is on the disk."""
        with translated_errors():
            sync_path(self._path.with_name(f"{self._path.name}-wal"))

    def fold_wal(self) -> None:
        """Copy recent commits into the database, beside the writers.

        The log can start over only if they pause. Each copy leaves less for the next, so that pause is short.
        """
        with translated_errors(), closing(_connect(self._path, _RESTART_PATIENCE_SECONDS)) as connection:
            ((_, pages, _),) = connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
            if pages > _MOST_WAL_PAGES // 2:
                for mode in ("PASSIVE", "PASSIVE", "RESTART"):
                    connection.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()

    def query(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        with translated_errors(), self._reader_lock:
            return self._reader.execute(statement, values).fetchall()

    @contextmanager
    def transaction(self, *, synced: bool = False) -> Iterator[sqlite3.Connection]:
        with translated_errors(), self._writer_lock:
            self._when_free("BEGIN IMMEDIATE")
            with self._writer:
                yield self._writer
        if synced:
            self.sync()

    def _when_free(self, statement: str) -> None:
        give_up = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                self._writer.execute(statement)
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                    raise
                time.sleep(_RETRY_SECONDS)

    def close(self) -> None:
        with self._writer_lock, self._reader_lock:
            self._reader.close()
            self._writer.close()


def insert(connection: sqlite3.Connection, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    """Many rows a statement: `executemany` gives up the GIL for each row, then queues to get it back."""
    for start in range(0, len(rows), _ROWS_A_STATEMENT):
        part = rows[start : start + _ROWS_A_STATEMENT]
        marks = ",".join([f"({','.join('?' * len(part[0]))})"] * len(part))
        connection.execute(f"INSERT OR REPLACE INTO {table} VALUES {marks}", list(chain.from_iterable(part)))


def as_json(values: Sequence[object]) -> str:
    """For `json_each`, which takes any number of values as one argument."""
    return msgspec.json.encode(values).decode()


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _connect(path: Path, timeout: float) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout, isolation_level=None, check_same_thread=False, cached_statements=1024)


@contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except (sqlite3.DatabaseError, OSError) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            raise Full("The data folder's disk is full. Free some space; nothing else is needed.") from error
        raise Unavailable(f"The data folder cannot be used: {error}.") from error
