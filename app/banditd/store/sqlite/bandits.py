from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from banditd.records import events
from banditd.records.errors import Unavailable
from banditd.records.transaction import TIMED, Append
from banditd.store import base
from banditd.store.base import BanditState
from banditd.store.clock import LogClock
from banditd.store.sqlite.blobs import drop_all
from banditd.store.sqlite.database import DISK_FULL, Database, as_json
from banditd.store.sqlite.records import DUE, REFUSALS, drop_ended, space_of
from banditd.store.sqlite.tables import append, head_of, now, trim


@dataclass
class SqliteBandits:
    _database: Database

    def names(self, *, active_only: bool = False) -> list[str]:
        since = now() - base.ACTIVE_MS if active_only else 0
        rows = self._database.query("SELECT name FROM logs WHERE generation > 0 AND touched >= ?", [since])
        return [name for (name,) in rows]

    def states(self, names: Sequence[str]) -> dict[str, BanditState]:
        rows = self._database.query(
            f"SELECT name, generation, revision, config, first, position, {', '.join(base.STATS)}, last_late, commits,"
            f" {DUE}, edited, {REFUSALS}, status, origin, time, lead, steps"
            " FROM logs WHERE generation > 0 AND name IN (SELECT value FROM json_each(?))",
            [as_json(names)],
        )
        return {row[0]: BanditState._make((*row[:-3], self._clock(row[0], LogClock(*row[-3:])))) for row in rows}

    def reachable_states(self, names: Sequence[str]) -> tuple[dict[str, BanditState], dict[str, Unavailable]]:
        return self.states(names), {}

    def _clock(self, name: str, stored: LogClock) -> LogClock:
        clock = stored.at(now())
        if clock.lead > stored.lead:  # Until the step is stored, the log's time stands still.
            with suppress(Unavailable), self._database.transaction() as db:
                return head_of(db, name).clock
        return clock

    def fullness(self, name: str) -> str | None:
        return None if self._database.has_room() else DISK_FULL

    def configure(
        self, name: str, config: bytes, *, revision: int, reset: bool, replaces_arms: bool = False, keep_ms: int = 0
    ) -> int:
        with self._database.transaction(synced=True) as db:
            db.execute("INSERT OR IGNORE INTO logs (name) VALUES (?)", [name])
            head = head_of(db, name)
            if head.revision != revision:
                raise base.Stale
            position = head.position + 1
            generation = position if reset or not revision else head.generation
            append(db, head, [Append(events.CONFIGURED, generation, config)])
            db.execute(
                "UPDATE logs SET revision = ?, config = ?, keep_ms = ? WHERE log = ?",
                [position, config, keep_ms, head.log],
            )
            if replaces_arms:
                db.execute("UPDATE logs SET edited = 0 WHERE log = ?", [head.log])
                db.execute("DELETE FROM arms WHERE log = ?", [head.log])
            if generation != head.generation:
                db.execute(
                    "UPDATE logs SET generation = ?1, read_up_to = ?1, decisions = 0, rewards = 0, clipped = 0,"
                    " named = 0, late = 0, last_late = 0, unmatched = 0, status = x'', token = NULL, holder = NULL,"
                    " held_until = 0, origin = ?3 WHERE log = ?2",
                    [generation, head.log, base.new_origin()],
                )
                db.execute("DELETE FROM event_keys WHERE log = ?", [head.log])
        if head.generation not in (0, generation):
            drop_all(self._database, head)
            drop_ended(self._database, head.log)
        return position

    def delete(self, name: str) -> bool:
        with self._database.transaction(synced=True) as db:
            head = head_of(db, name)
            if not head.generation:
                return False
            db.execute(
                "UPDATE logs SET generation = 0, revision = 0, edited = 0, token = NULL WHERE log = ?", [head.log]
            )
            for table in ("features", "event_keys", "arms", "counters"):
                db.execute(f"DELETE FROM {table} WHERE log = ?", [head.log])
            db.execute("DELETE FROM records WHERE space = ?", [space_of(head, TIMED)])
        drop_all(self._database, head)
        trim(self._database, name, head.position + 1)
        drop_ended(self._database, head.log)
        return True
