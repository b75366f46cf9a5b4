"""A SQLite file shared by threads and processes.

A commit survives the death of any process. To survive a power cut it needs `sync`, which waits for the disk
after the write lock is released; SQLite's own synchronous=FULL would hold up every other writer meanwhile.
"""

import errno
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from banditd.records.errors import Invalid, Unavailable
from banditd.store.base import PATIENCE_SECONDS, Full
from banditd.store.sqlite.wal import WriteAheadLog, sync_path

# SQLite's own busy handler sleeps for up to 100 ms at a time, far longer than any commit here.
_RETRY_SECONDS = 0.0002
_DISK_CHECK_SECONDS = 0.02
_ROWS_A_STATEMENT = 128
_PAGE_BYTES = 4096
# The write-ahead log reaches this size only with no learner. A writer then folds it itself.
MOST_WAL_BYTES = 128 << 20
# Deleting rows takes room too. This much of the disk is kept in a file, to be given up when the rest is full.
RESERVE_BYTES = 16 << 20
DISK_FULL = "The data folder's disk is full. Free some space, or restart with a shorter retention_seconds."
# For `sqlite_schema`. `iif`, and a statement of more than 999 values, need 3.32.
LOWEST_VERSION = (3, 33, 0)
_OTHER_LIBRARY = "Use a Python that has one, such as the Docker image's, or give a Redis URL."


class Database:
    def __init__(self, path: Path) -> None:
        _check_library()
        self._path, self.folder = path, path.parent
        self._writer_lock, self._reader_lock = threading.Lock(), threading.Lock()
        self._wal: WriteAheadLog | None = None
        self._disk_is_low, self._next_disk_check = False, 0.0
        with translated_errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            self.tend_reserve(may_create=False)  # Even reading takes some room.
            self._writer, self._reader = _connect(path, 0), _connect(path, PATIENCE_SECONDS)

    def prepare_for_writing(self) -> None:
        with translated_errors():
            self.tend_reserve()
            self._when_free("PRAGMA journal_mode = WAL")
            self._when_free("PRAGMA synchronous = NORMAL")
            self._when_free("PRAGMA wal_autocheckpoint = 0")
            self._when_free(f"PRAGMA journal_size_limit = {MOST_WAL_BYTES}")
            self._when_free("SELECT count(*) FROM sqlite_schema")  # Makes the log's file.
            self._wal = WriteAheadLog(self._path, partial(_connect, self._path))
            sync_path(self._path.parent)

    def sync(self) -> None:
        with translated_errors():
            assert self._wal
            self._wal.sync()

    def fold_wal(self, restart_bytes: int = MOST_WAL_BYTES // 2) -> None:
        with translated_errors():
            assert self._wal
            self._wal.fold(0 if self._disk_is_low else restart_bytes // _PAGE_BYTES)

    def tend_reserve(self, *, may_create: bool = True) -> None:
        reserve, free = self.folder / "reserve", self._free_bytes()
        with suppress(OSError):  # Without a reserve, all else still works.
            if free < RESERVE_BYTES // 2:
                reserve.unlink(missing_ok=True)
            elif may_create and free > 3 * RESERVE_BYTES and not reserve.exists():
                reserve.write_bytes(bytes(RESERVE_BYTES))

    def has_room(self) -> bool:
        """On a disk that is nearly full, the database may only reuse the pages that trimming has freed."""
        if time.monotonic() >= self._next_disk_check:
            self._free_bytes()
        return not self._disk_is_low or self.query("PRAGMA freelist_count")[0][0] * _PAGE_BYTES > RESERVE_BYTES // 16

    def _free_bytes(self) -> int:
        with translated_errors():
            free = shutil.disk_usage(self.folder).free
        self._disk_is_low, self._next_disk_check = free < 2 * RESERVE_BYTES, time.monotonic() + _DISK_CHECK_SECONDS
        return free

    def query(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        with translated_errors(), self._reader_lock:
            return self._reader.execute(statement, values).fetchall()

    @contextmanager
    def snapshot(self) -> Iterator[sqlite3.Connection]:
        """For several queries that must see the same commits."""
        with translated_errors(), self._reader_lock, self._reader:
            self._reader.execute("BEGIN")
            yield self._reader

    @contextmanager
    def transaction(self, *, synced: bool = False) -> Iterator[sqlite3.Connection]:
        with translated_errors(), self._writer_lock:
            self._when_free("BEGIN IMMEDIATE")
            with self._writer:
                yield self._writer
        if synced:
            self.sync()
        # The commit stands, whatever becomes of the fold.
        with suppress(Unavailable):
            if self._disk_is_low or (self._wal and self._wal.size() > MOST_WAL_BYTES):
                self.fold_wal(restart_bytes=0)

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
            if self._wal:
                self._wal.close()
                self._wal = None
            self._reader.close()
            self._writer.close()


def rows_until(connection: sqlite3.Connection, statement: str, values: Sequence[Any], most_bytes: int) -> list[Any]:
    """The first rows, until their last columns add up to `most_bytes`."""
    rows = []
    with closing(connection.execute(statement, values)) as cursor:
        for row in cursor:
            rows.append(row)
            if (most_bytes := most_bytes - len(row[-1])) <= 0:
                break
    return rows


def insert(connection: sqlite3.Connection, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    """Many rows a statement: `executemany` gives up the GIL for each row, then queues to get it back."""
    for start in range(0, len(rows), _ROWS_A_STATEMENT):
        part = rows[start : start + _ROWS_A_STATEMENT]
        marks = ",".join([f"({','.join('?' * len(part[0]))})"] * len(part))
        connection.execute(f"INSERT OR REPLACE INTO {table} VALUES {marks}", list(chain.from_iterable(part)))


def as_json(values: Sequence[object]) -> str:
    """For `json_each`, which takes any number of values as one argument."""
    return msgspec.json.encode(values).decode()


def _check_library() -> None:
    found = f"This Python uses SQLite {sqlite3.sqlite_version}"
    if sqlite3.sqlite_version_info < LOWEST_VERSION:
        lowest = ".".join(map(str, LOWEST_VERSION))
        raise Invalid(f"{found}, and banditd needs {lowest} or later. {_OTHER_LIBRARY}")
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            connection.execute("SELECT value FROM json_each('[]')")
        except sqlite3.OperationalError:  # Before 3.38, a build has it only if asked to.
            raise Invalid(f"{found}, and banditd needs a build with the JSON functions. {_OTHER_LIBRARY}") from None


def _connect(path: Path, timeout: float) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout, isolation_level=None, check_same_thread=False, cached_statements=1024)
    # Any write may move rows between pages. Without this it leaves copies behind, which no erasure would find.
    connection.execute("PRAGMA secure_delete = ON")
    return connection


@contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except (sqlite3.DatabaseError, OSError) as error:
        if (
            getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
            or getattr(error, "errno", 0) == errno.ENOSPC
        ):
            raise Full(DISK_FULL) from error
        raise Unavailable(f"The data folder cannot be used: {error}.") from error
