"""SQLite's write-ahead log: syncing it, and folding it into the database without losing commits.

Before SQLite 3.51.3, a checkpoint loses commits if a writer restarts the log while that checkpoint is starting
(sqlite.org/wal.html, "the WAL-reset bug"). So SQLite's automatic checkpoints are off, and each one here runs while a
second connection holds a transaction. If that reads from the log, no writer can restart it; if it reads from the
database alone, the checkpoint may copy nothing.
"""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

# Long enough for the commits in progress, and short enough that decisions behind it are still logged in time.
_PAUSE_PATIENCE_SECONDS = 0.02


def sync_descriptor(descriptor: int) -> None:
    # On macOS, fsync leaves the data in the drive's own cache.
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        fcntl.fcntl(descriptor, full_sync)
    else:
        os.fdatasync(descriptor)


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


class WriteAheadLog:
    """It opens all its files at the start, so it still works when clients have used up the descriptors."""

    def __init__(self, database: Path, connect: Callable[[float], sqlite3.Connection]) -> None:
        self._guard, self._folder = connect(_PAUSE_PATIENCE_SECONDS), connect(_PAUSE_PATIENCE_SECONDS)
        for connection in (self._guard, self._folder):
            connection.execute("PRAGMA wal_autocheckpoint = 0")
        self._folder.execute("PRAGMA checkpoint_fullfsync = ON")
        self._descriptor = os.open(database.with_name(f"{database.name}-wal"), os.O_RDONLY)
        self._folding = threading.Lock()

    def size(self) -> int:
        """Of the file, which shrinks only when the log restarts."""
        return os.fstat(self._descriptor).st_size

    def sync(self) -> None:
        """Wait until every commit so far, of any process, is on the disk."""
        sync_descriptor(self._descriptor)

    def fold(self, restart_pages: int) -> None:
        """Copy recent commits into the database, beside the writers.

        The next writer restarts the log only if all of it is copied. So past `restart_pages`, the last copy is made
        with the writers paused. Each copy leaves less for the next, which keeps that pause short.
        """
        with self._folding:
            if self._checkpoint("BEGIN") > restart_pages:
                self._checkpoint("BEGIN")
                with suppress(sqlite3.OperationalError):  # The writers left no gap; the next fold tries again.
                    self._checkpoint("BEGIN IMMEDIATE")

    def _checkpoint(self, begin: str) -> int:
        """Returns the pages in the log."""
        self._guard.execute(begin)
        try:
            self._guard.execute("SELECT count(*) FROM sqlite_schema").fetchall()
            ((_, pages, _),) = self._folder.execute("PRAGMA wal_checkpoint(PASSIVE)")
        finally:
            self._guard.rollback()
        return int(pages)

    def close(self) -> None:
        with self._folding:
            self._guard.close()
            self._folder.close()
            os.close(self._descriptor)
