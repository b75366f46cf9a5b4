from pathlib import Path

from banditd.records.errors import NewerFormat
from banditd.records.migrations import SQLITE_STEPS
from banditd.store import base, protocols
from banditd.store.sqlite.arms import SqliteArms
from banditd.store.sqlite.bandits import SqliteBandits
from banditd.store.sqlite.blobs import SqliteBlobs
from banditd.store.sqlite.database import Database
from banditd.store.sqlite.index import SqliteIndex
from banditd.store.sqlite.leases import SqliteLeases
from banditd.store.sqlite.log import SqliteLog
from banditd.store.sqlite.tables import SCHEMA
from banditd.store.sqlite.units import SqliteUnits


class SqliteStore:
    kind = "sqlite"

    def __init__(self, folder: Path, max_backlog: int) -> None:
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
                for version in range(found, base.FORMAT):
                    for statement in SQLITE_STEPS[version] if version else SCHEMA.split(";"):
                        db.execute(statement)
                db.execute(f"PRAGMA user_version = {base.FORMAT}")
        self.bandits: protocols.Bandits = SqliteBandits(self._database)
        self.log: protocols.Log = SqliteLog(self._database, max_backlog)
        self.index: protocols.Index = SqliteIndex(self._database, max_backlog)
        self.units: protocols.Units = SqliteUnits(self._database)
        self.arms: protocols.Arms = SqliteArms(self._database, max_backlog)
        self.blobs: protocols.Blobs = SqliteBlobs(self._database)
        self.leases: protocols.Leases = SqliteLeases(self._database, SqliteBlobs(self._database))

    def cautions(self) -> list[str]:
        return []

    def close(self) -> None:
        self._database.close()
