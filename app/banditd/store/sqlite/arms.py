import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import msgspec

from banditd.records import events
from banditd.store import base
from banditd.store.base import BanditState, Spend
from banditd.store.sqlite.database import Database, as_json, insert
from banditd.store.sqlite.tables import Head, append, head_of

_LOG = "(SELECT log FROM bandits WHERE name = ?)"
_PAGE = 2000


@dataclass
class SqliteArms:
    _database: Database
    _max_backlog: int

    def edit(self, state: BanditState, event: bytes, bodies: Mapping[str, bytes | None]) -> None:
        with self._database.transaction(synced=True) as db:
            head = head_of(db, state.name)
            edited = db.execute("SELECT edited FROM bandits WHERE log = ?", [head.log]).fetchone()
            if (head.revision, edited) != (state.revision, (state.edited,)):
                raise base.Stale
            head.check_room(self._database, self._max_backlog)
            insert(db, "arms", [(head.log, id.encode(), body) for id, body in bodies.items() if body])
            removed = [(head.log, id.encode()) for id, body in bodies.items() if not body]
            db.executemany("DELETE FROM arms WHERE log = ? AND id = ?", removed)
            append(db, head, [(events.ARMS, state.edited, event, None)])
            db.execute("UPDATE bandits SET edited = ? WHERE log = ?", [head.position + 1, head.log])

    def bodies(self, name: str) -> list[bytes]:
        rows: list[tuple[bytes, bytes]] = []
        statement = f"SELECT id, body FROM arms WHERE log = {_LOG} AND id > ? ORDER BY id LIMIT {_PAGE}"
        while page := self._database.query(statement, [name, rows[-1][0] if rows else b""]):
            rows += page
        return [body for _, body in rows]

    def spent(self, name: str, after: int) -> list[tuple[str, int, float, int]]:
        statement = f"SELECT budget, day, amount, position FROM spend WHERE log = {_LOG} AND position > ?"
        return [(key.decode(), *rest) for key, *rest in self._database.query(statement, [name, after])]


class Spending:
    """Budgets' counts within one transaction."""

    def __init__(self, db: sqlite3.Connection, head: Head, limits: Iterable[Spend], spends: Iterable[Spend]) -> None:
        self._db, self._head, self._limits = db, head, {key: (day, most) for key, day, most in limits}
        self._counts: dict[str, tuple[int, float]] = {}
        self._moved: set[str] = set()
        if keys := list({*self._limits, *(spend[0] for spend in spends)}):
            ((answer,),) = db.execute(
                "SELECT json_group_array(json_array(CAST(budget AS TEXT), day, amount)) FROM spend"
                " WHERE log = ? AND budget IN (SELECT CAST(value AS BLOB) FROM json_each(?))",
                [head.log, as_json(keys)],
            )
            self._counts = {key: (day, amount) for key, day, amount in msgspec.json.decode(answer)}
        self.is_over = any(map(self._is_reached, self._limits))

    def _count(self, key: str, day: int) -> tuple[int, float]:
        counted = self._counts.get(key)
        return counted if counted and counted[0] >= day else (day, 0.0)

    def _is_reached(self, key: str) -> bool:
        day, most = self._limits[key]
        return self._count(key, day)[1] >= most

    def add(self, key: str, day: int, amount: float) -> None:
        day, earlier = self._count(key, day)
        self._counts[key] = day, earlier + amount
        self._moved.add(key)
        self.is_over |= key in self._limits and self._is_reached(key)

    def save(self) -> None:
        log, position = self._head.log, self._head.position + 1
        insert(self._db, "spend", [(log, key.encode(), *self._counts[key], position) for key in self._moved])
