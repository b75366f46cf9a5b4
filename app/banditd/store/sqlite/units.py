from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from banditd.records.events import Entry
from banditd.store import base
from banditd.store.sqlite.database import Database
from banditd.store.sqlite.tables import ENTRY, ORIGIN, POSITION_BITS, head_of

_LATEST = (
    f"SELECT {ENTRY} FROM entries INDEXED BY units WHERE unit = ?2 AND key > {ORIGIN} AND key < {ORIGIN} + ?3"
    " ORDER BY key DESC LIMIT ?4"
)


@dataclass
class SqliteUnits:
    _database: Database

    def entries(self, name: str, cursors: Sequence[tuple[str, int]], limit: int) -> list[list[Entry]]:
        asked = [[name, unit, min(before, 1 << POSITION_BITS), limit] for unit, before in cursors]
        return [list(map(Entry._make, self._database.query_until(_LATEST, each, base.READ_BYTES))) for each in asked]

    def rewrite(self, name: str, unit: str, bodies: Mapping[int, bytes]) -> None:
        with self._database.transaction(synced=True) as db:
            head = head_of(db, name)
            db.execute("PRAGMA secure_delete = ON")  # Or the old bodies would stay in the file's free pages.
            for position, body in bodies.items():
                change = "UPDATE entries SET body = ?, unit = NULL WHERE key = ? AND unit = ?"
                db.execute(change, [body, head.key(position), unit])
        self._database.fold_wal(restart_bytes=0)

    def unstick(self, name: str, unit: str, prefix: bytes = b"") -> bool:
        with self._database.transaction() as db:
            change = "DELETE FROM sticky WHERE log = ? AND unit = ? AND substr(receipt, 1, ?) = ?"
            return bool(db.execute(change, [head_of(db, name).log, unit, len(prefix), prefix]).rowcount)
