import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass

from banditd.records import events
from banditd.records.events import Entry
from banditd.store import base
from banditd.store.base import EventWrite, Lease
from banditd.store.sqlite.database import Database, as_json
from banditd.store.sqlite.tables import ENTRY, ORIGIN, POSITION_BITS, append, fenced, head_of, trim


@dataclass
class SqliteLog:
    _database: Database
    _max_backlog: int

    def append(self, name: str, generation: int, writes: Sequence[EventWrite]) -> list[int]:
        with self._database.transaction(synced=True) as db:
            head = head_of(db, name)
            if head.generation != generation:
                raise base.Stale
            head.check_room(self._database, self._max_backlog)
            positions, entries = [], []
            for write in writes:
                if write.key and not _is_new(db, head.log, write):
                    positions.append(0)
                else:
                    entries.append((write.kind, 0, write.body, write.unit or None))
                    positions.append(head.position + len(entries))
            append(db, head, entries)
            return positions

    def read(self, name: str, after: int, limit: int) -> list[Entry]:
        statement = f"SELECT {ENTRY} FROM entries WHERE key > {ORIGIN} + ?2 AND key < {ORIGIN} + ?3 LIMIT ?4"
        rows = self._database.query_until(statement, [name, after, 1 << POSITION_BITS, limit], base.READ_BYTES)
        return list(map(Entry._make, rows))

    def fetch(self, name: str, positions: Sequence[int]) -> list[Entry | None]:
        statement = f"SELECT {ENTRY} FROM json_each(?2) LEFT JOIN entries ON entries.key = {ORIGIN} + value"
        rows = self._database.query_until(statement, [name, as_json(positions)], base.READ_BYTES)
        return [Entry._make(row) if row[0] else None for row in rows]

    def arm_features(self, name: str, digests: Sequence[str]) -> dict[str, bytes]:
        statement = (
            "SELECT digest, body FROM features WHERE log = (SELECT log FROM bandits WHERE name = ?)"
            " AND digest IN (SELECT value FROM json_each(?))"
        )
        return dict(self._database.query(statement, [name, as_json(digests)]))

    def tick(self, lease: Lease) -> int:
        with fenced(self._database, lease) as (db, head):
            append(db, head, [(events.TICK, 0, b"", None)])
            return head.position + 1

    def trim(self, lease: Lease, before: int, features_before: int) -> None:
        with fenced(self._database, lease) as (db, head):
            db.execute("DELETE FROM features WHERE log = ? AND written < ?", [head.log, features_before])
        trim(self._database, lease.name, before)


def _is_new(db: sqlite3.Connection, log: int, write: EventWrite) -> bool:
    if db.execute("SELECT 1 FROM event_keys WHERE log = ? AND key = ?", [log, write.former_key]).fetchone():
        return False
    return bool(db.execute("INSERT OR IGNORE INTO event_keys VALUES (?, ?)", [log, write.key]).rowcount)
