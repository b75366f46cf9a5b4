from collections.abc import Mapping
from dataclasses import dataclass

from banditd.records import events
from banditd.records.transaction import Append
from banditd.store import base
from banditd.store.base import BanditState
from banditd.store.sqlite.database import Database, insert
from banditd.store.sqlite.tables import append, head_of

_LOG = "(SELECT log FROM logs WHERE name = ?)"
_PAGE = 2000


@dataclass
class SqliteArms:
    _database: Database
    _max_backlog: int

    def edit(self, state: BanditState, event: bytes, bodies: Mapping[str, bytes | None]) -> int:
        with self._database.transaction(synced=True) as db:
            head = head_of(db, state.name)
            edited = db.execute("SELECT edited FROM logs WHERE log = ?", [head.log]).fetchone()
            if (head.revision, edited) != (state.revision, (state.edited,)):
                raise base.Stale
            head.check_room(self._database, self._max_backlog)
            insert(db, "arms", [(head.log, id.encode(), body) for id, body in bodies.items() if body])
            removed = [(head.log, id.encode()) for id, body in bodies.items() if not body]
            db.executemany("DELETE FROM arms WHERE log = ? AND id = ?", removed)
            append(db, head, [Append(events.ARMS, state.edited, event)])
            db.execute("UPDATE logs SET edited = ? WHERE log = ?", [head.position + 1, head.log])
        return head.position + 1

    def bodies(self, name: str) -> list[bytes]:
        rows: list[tuple[bytes, bytes]] = []
        statement = f"SELECT id, body FROM arms WHERE log = {_LOG} AND id > ? ORDER BY id LIMIT {_PAGE}"
        while page := self._database.query(statement, [name, rows[-1][0] if rows else b""]):
            rows += page
        return [body for _, body in rows]
