import sqlite3
from collections.abc import Callable
from pathlib import Path

from banditd.records.errors import NewerFormat
from banditd.store import base, protocols
from banditd.store.sqlite.arms import SqliteArms
from banditd.store.sqlite.bandits import SqliteBandits
from banditd.store.sqlite.blobs import SqliteBlobs
from banditd.store.sqlite.database import Database
from banditd.store.sqlite.leases import SqliteLeases
from banditd.store.sqlite.log import SqliteLog
from banditd.store.sqlite.records import SqliteRecords
from banditd.store.sqlite.tables import create_tables


class SqliteStore:
    kind = "sqlite"

    def __init__(self, folder: Path, max_backlog: int, upgrade: Callable[[sqlite3.Connection, int], None]) -> None:
        """`upgrade` brings the tables from an older format to this one."""
        self._database = Database(folder / "banditd.sqlite")
        ((found,),) = self._database.query("PRAGMA user_version")
        if found > base.FORMAT:
            self.close()
            raise NewerFormat(f"The data folder {folder}", found, base.FORMAT)
        self._database.prepare_for_writing()
        if found < base.FORMAT:
            with self._database.transaction() as db:
                # Another process may have done this since.
                ((found,),) = db.execute("PRAGMA user_version")
                if not found:
                    create_tables(db)
                elif found < base.FORMAT:
                    upgrade(db, found)
                db.execute(f"PRAGMA user_version = {base.FORMAT}")
        self.bandits: protocols.Bandits = SqliteBandits(self._database)
        self.log: protocols.Log = SqliteLog(self._database, max_backlog)
        self.records: protocols.Records = SqliteRecords(self._database, max_backlog)
        self.arms: protocols.Arms = SqliteArms(self._database, max_backlog)
        self.blobs: protocols.Blobs = SqliteBlobs(self._database)
        self.leases: protocols.Leases = SqliteLeases(self._database, SqliteBlobs(self._database))

    def cautions(self) -> list[str]:
        return []

    def close(self) -> None:
        self._database.close()
