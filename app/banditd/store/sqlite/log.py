import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from banditd.records import events
from banditd.records.events import Entry
from banditd.records.transaction import Append
from banditd.store import base, packs
from banditd.store.base import EventWrite, Lease
from banditd.store.sqlite.database import Database, as_json, rows_until
from banditd.store.sqlite.tables import ENTRY, ORIGIN, POSITION_BITS, append, fenced, head_of, stored_head, trim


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
                    entries.append(Append(write.kind, 0, write.body, write.unit))
                    positions.append(head.position + len(entries))
            append(db, head, entries)
            return positions

    def read(self, name: str, after: int, limit: int) -> list[Entry]:
        with self._database.snapshot() as db:
            head = stored_head(db, name)
            start = max(after + 1, head.first)
            span = head.key(start), head.key(start + limit + packs.MOST_ENTRIES)
            rows = rows_until(db, f"SELECT {ENTRY} FROM entries WHERE key BETWEEN ? AND ?", span, base.READ_BYTES)
        return packs.unpacked(map(Entry._make, rows), start)[:limit]

    def fetch(self, name: str, positions: Sequence[int]) -> list[Entry | None]:
        with self._database.snapshot() as db:
            head = stored_head(db, name)
            keys = [head.key(position) for position in positions if head.first <= position <= head.position]
            holding = "SELECT DISTINCT (SELECT min(key) FROM entries WHERE key >= value) AS pack FROM json_each(?)"
            statement = f"SELECT {ENTRY} FROM ({holding}) CROSS JOIN entries ON key = pack"
            rows = rows_until(db, statement, [as_json(keys)], base.READ_BYTES)
        return packs.picked(list(map(Entry._make, rows)), head.first, positions)

    def of_unit(self, name: str, unit: str, limit: int) -> list[Entry]:
        statement = (
            f"SELECT {ENTRY} FROM entries INDEXED BY units WHERE unit = ?2"
            f" AND key > {ORIGIN} AND key < {ORIGIN} + {1 << POSITION_BITS} ORDER BY key DESC LIMIT ?3"
        )
        with self._database.snapshot() as db:
            return packs.unpacked(map(Entry._make, rows_until(db, statement, [name, unit, limit], base.READ_BYTES)), 0)

    def rewrite(self, name: str, unit: str, bodies: Mapping[int, bytes]) -> None:
        with self._database.transaction(synced=True) as db:
            head = head_of(db, name)
            for position, body in bodies.items():
                change = "UPDATE entries SET body = ?, unit = NULL WHERE key = ? AND unit = ?"
                db.execute(change, [body, head.key(position), unit])
        self._database.fold_wal(restart_bytes=0)

    def arm_features(self, name: str, digests: Sequence[str]) -> dict[str, bytes]:
        statement = (
            "SELECT digest, body FROM features WHERE log = (SELECT log FROM logs WHERE name = ?)"
            " AND digest IN (SELECT value FROM json_each(?))"
        )
        return dict(self._database.query(statement, [name, as_json(digests)]))

    def tick(self, lease: Lease) -> int:
        with fenced(self._database, lease) as (db, head):
            append(db, head, [Append(events.TICK, 0, b"")])
            return head.position + 1

    def trim(self, lease: Lease, before: int, features_before: int) -> None:
        with fenced(self._database, lease) as (db, head):
            db.execute("DELETE FROM features WHERE log = ? AND written < ?", [head.log, features_before])
        trim(self._database, lease.name, before)


def _is_new(db: sqlite3.Connection, log: int, write: EventWrite) -> bool:
    if db.execute("SELECT 1 FROM event_keys WHERE log = ? AND key = ?", [log, write.former_key]).fetchone():
        return False
    return bool(db.execute("INSERT OR IGNORE INTO event_keys VALUES (?, ?)", [log, write.key]).rowcount)
