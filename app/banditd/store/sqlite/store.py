"""The default store: logs, indexes and leases in one SQLite file, and snapshots as files beside it."""

import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from banditd.records import events
from banditd.records.errors import NewerFormat
from banditd.records.events import Entry
from banditd.store import base
from banditd.store.base import BanditState, DecisionRules, DecisionWrite, EventWrite, FeedbackWrite, Lease, Verdict
from banditd.store.sqlite.blob_files import SnapshotFiles
from banditd.store.sqlite.database import Database, insert
from banditd.store.sqlite.index import expire, judge, open_bodies, open_receipt
from banditd.store.sqlite.tables import DELETION_STEP, POSITION_BITS, SCHEMA, YIELD_SECONDS, Head, append, head_of, now

_ENTRY = f"key & {(1 << POSITION_BITS) - 1}, time, kind, link, body"
_ORIGIN = f"(SELECT log << {POSITION_BITS} FROM bandits WHERE name = ?1)"


def _json(values: Sequence[object]) -> str:
    return msgspec.json.encode(values).decode()


class SqliteStore:
    kind = "sqlite"

    def __init__(self, folder: Path, max_backlog: int) -> None:
        self._folder = folder
        self._max_backlog = max_backlog
        self._database = Database(folder / "banditd.sqlite")
        ((found,),) = self._database.query("PRAGMA user_version")
        if found > base.FORMAT:
            self.close()
            raise NewerFormat(f"The data folder {folder}", found, base.FORMAT)
        self._database.prepare_for_writing()
        if not found:
            with self._database.transaction() as db:
                for statement in (*SCHEMA.split(";"), f"PRAGMA user_version = {base.FORMAT}"):
                    db.execute(statement)

    def cautions(self) -> list[str]:
        return []

    def names(self, *, active_only: bool = False) -> list[str]:
        since = now() - base.ACTIVE_MS if active_only else 0
        rows = self._database.query("SELECT name FROM bandits WHERE generation > 0 AND touched >= ?", [since])
        return [name for (name,) in rows]

    def states(self, names: Sequence[str]) -> dict[str, BanditState]:
        rows = self._database.query(
            "SELECT name, generation, revision, config, first, position, decisions, rewards, clipped, late, last_late,"
            " status, max(time, ?) FROM bandits WHERE generation > 0 AND name IN (SELECT value FROM json_each(?))",
            [now(), _json(names)],
        )
        return {row[0]: BanditState(*row) for row in rows}

    def configure(self, name: str, config: bytes, *, revision: int, reset: bool) -> None:
        with self._database.transaction(synced=True) as db:
            db.execute("INSERT OR IGNORE INTO bandits (name) VALUES (?)", [name])
            head = head_of(db, name)
            if head.revision != revision:
                raise base.Stale
            position = head.position + 1
            generation = position if reset or not revision else head.generation
            append(db, head, [(events.CONFIGURED, generation, config)])
            db.execute("UPDATE bandits SET revision = ?, config = ? WHERE log = ?", [position, config, head.log])
            if generation != head.generation:
                db.execute(
                    "UPDATE bandits SET generation = ?1, read_up_to = ?1, decisions = 0, rewards = 0, clipped = 0,"
                    " late = 0, last_late = 0, status = x'', token = NULL, holder = NULL, held_until = 0"
                    " WHERE log = ?2",
                    [generation, head.log],
                )
                db.execute("DELETE FROM event_keys WHERE log = ?", [head.log])
        if generation != head.generation:
            SnapshotFiles(self._folder, head.log, head.generation).drop_all()

    def delete(self, name: str) -> bool:
        with self._database.transaction(synced=True) as db:
            head = head_of(db, name)
            if not head.generation:
                return False
            db.execute("UPDATE bandits SET generation = 0, revision = 0, token = NULL WHERE log = ?", [head.log])
            for table in ("features", "event_keys"):
                db.execute(f"DELETE FROM {table} WHERE log = ?", [head.log])
        SnapshotFiles(self._folder, head.log, head.generation).drop_all()
        self._trim(name, head.position + 1)
        return True

    def log_decisions(
        self, name: str, rules: DecisionRules, writes: Sequence[DecisionWrite], features: Mapping[str, bytes]
    ) -> list[bytes | None]:
        with self._database.transaction() as db:
            head = head_of(db, name)
            if head.revision != rules.revision:
                raise base.Stale
            deadline = head.time + rules.window_ms
            receipts: dict[str, bytes] = {}
            results: list[bytes | None] = []
            entries, index = [], []
            for write in writes:
                if write.receipt:
                    if earlier := receipts.get(write.id) or open_receipt(db, head, write.id):
                        results.append(earlier)
                        continue
                    receipts[write.id] = write.receipt
                results.append(None)
                entries.append((events.DECISION, deadline, write.body))
                position = head.position + len(entries)
                flags = rules.many_rewards, write.several_slots, False
                index.append((head.log, write.id, position, deadline, *flags, write.receipt))
            self._check_backlog(head)
            insert(db, "features", [(head.log, digest, head.time, body) for digest, body in features.items()])
            insert(db, "decisions", index)
            append(db, head, entries, decisions=len(entries))
            return results

    def open_decisions(self, name: str, ids: Sequence[str]) -> dict[str, bytes]:
        return open_bodies(self._database, name, ids)

    def log_events(self, name: str, generation: int, writes: Sequence[EventWrite]) -> list[int]:
        with self._database.transaction(synced=True) as db:
            head = head_of(db, name)
            if head.generation != generation:
                raise base.Stale
            self._check_backlog(head)
            positions, entries = [], []
            for kind, body, key in writes:
                if key and not db.execute("INSERT OR IGNORE INTO event_keys VALUES (?, ?)", [head.log, key]).rowcount:
                    positions.append(0)
                else:
                    entries.append((kind, 0, body))
                    positions.append(head.position + len(entries))
            append(db, head, entries)
            return positions

    def log_feedback(self, name: str, writes: Sequence[FeedbackWrite]) -> list[Verdict]:
        with self._database.transaction() as db:
            head = head_of(db, name)
            if not head.generation:
                raise base.Stale
            self._check_backlog(head)
            verdicts, entries, rewards, clipped, late = [], [], 0, 0, 0
            for write in writes:
                verdict, position = judge(db, head, write)
                verdicts.append(verdict)
                if verdict == Verdict.ACCEPTED:
                    entries.append((write.kind, position, write.body))
                    rewards += write.kind == events.REWARD
                    clipped += write.clipped
                elif write.kind == events.REWARD:
                    late += verdict == Verdict.CLOSED or (verdict == Verdict.UNKNOWN and write.overdue)
            append(db, head, entries, rewards=rewards, clipped=clipped)
            if late:
                db.execute(
                    "UPDATE bandits SET late = late + ?, last_late = ? WHERE log = ?", [late, head.time, head.log]
                )
            return verdicts

    def _check_backlog(self, head: Head) -> None:
        if head.position - head.read_up_to >= self._max_backlog:
            raise base.backlog_full(self._max_backlog)

    def sync(self) -> None:
        self._database.sync()

    def read(self, name: str, after: int, limit: int) -> list[Entry]:
        statement = f"SELECT {_ENTRY} FROM entries WHERE key > {_ORIGIN} + ?2 AND key < {_ORIGIN} + ?3 LIMIT ?4"
        return list(map(Entry._make, self._database.query(statement, [name, after, 1 << POSITION_BITS, limit])))

    def fetch(self, name: str, positions: Sequence[int]) -> dict[int, Entry]:
        statement = f"SELECT {_ENTRY} FROM entries WHERE key IN (SELECT {_ORIGIN} + value FROM json_each(?2))"
        return {row[0]: Entry(*row) for row in self._database.query(statement, [name, _json(positions)])}

    def arm_features(self, name: str, digests: Sequence[str]) -> dict[str, bytes]:
        statement = (
            "SELECT digest, body FROM features WHERE log = (SELECT log FROM bandits WHERE name = ?)"
            " AND digest IN (SELECT value FROM json_each(?))"
        )
        return dict(self._database.query(statement, [name, _json(digests)]))

    def heartbeat(self, learner: str, *, leaving: bool = False) -> list[str]:
        expire(self._database)
        self._database.fold_wal()
        # This sync also bounds how long a decision that no reward follows stays off the disk.
        with self._database.transaction(synced=True) as db:
            insert(db, "learners", [(learner, 0 if leaving else now() + base.LEASE_MS)])
            db.execute("DELETE FROM learners WHERE alive_until < ?", [now()])
            return [alive for (alive,) in db.execute("SELECT id FROM learners")]

    def acquire(self, name: str, generation: int, learner: str) -> Lease | None:
        with self._database.transaction() as db:
            taken = db.execute(
                "UPDATE bandits SET leases = leases + 1, holder = ?1, token = (leases + 1) || ':' || ?1,"
                " held_until = ?2 + ?3 WHERE name = ?4 AND generation = ?5 AND (holder = ?1 OR held_until < ?2)",
                [learner, now(), base.LEASE_MS, name, generation],
            ).rowcount
            return Lease(name, str(head_of(db, name).token)) if taken else None

    @contextmanager
    def _fenced(self, lease: Lease) -> Iterator[tuple[sqlite3.Connection, Head]]:
        with self._database.transaction() as db:
            head = head_of(db, lease.name)
            if head.token != lease.token:
                raise base.Fenced
            yield db, head

    def renew(self, lease: Lease, *, release: bool = False) -> None:
        with self._fenced(lease) as (db, head):
            token, until = (None, 0) if release else (lease.token, now() + base.LEASE_MS)
            db.execute("UPDATE bandits SET token = ?, held_until = ? WHERE log = ?", [token, until, head.log])

    def tick(self, lease: Lease) -> int:
        with self._fenced(lease) as (db, head):
            append(db, head, [(events.TICK, 0, b"")])
            return head.position + 1

    def publish(self, lease: Lease, status: bytes, position: int, model: bytes | None) -> None:
        if model is not None:
            self.put_blob(lease, base.MODEL, model)
        with self._fenced(lease) as (db, head):
            db.execute(
                "UPDATE bandits SET status = ?, read_up_to = ?, touched = ? WHERE log = ?",
                [status, position, now(), head.log],
            )

    def trim(self, lease: Lease, before: int, features_before: int) -> None:
        with self._fenced(lease) as (db, head):
            db.execute("DELETE FROM features WHERE log = ? AND written < ?", [head.log, features_before])
        self._trim(lease.name, before)

    def _trim(self, name: str, before: int) -> None:
        while True:
            with self._database.transaction() as db:
                head = head_of(db, name)
                if head.first >= before:
                    return
                first = min(before, head.first + DELETION_STEP)
                span = [head.key(head.first), head.key(first) - 1]
                db.execute("DELETE FROM entries WHERE key BETWEEN ? AND ?", span)
                db.execute("UPDATE bandits SET first = ? WHERE log = ?", [first, head.log])
            time.sleep(YIELD_SECONDS)

    def _snapshots(self, name: str) -> SnapshotFiles:
        rows = self._database.query("SELECT log, generation FROM bandits WHERE name = ?", [name])
        return SnapshotFiles(self._folder, *(rows[0] if rows else (0, 0)))

    def blob(self, name: str, key: str) -> bytes | None:
        return self._snapshots(name).read(key)

    def blob_keys(self, name: str) -> list[str]:
        return self._snapshots(name).keys()

    def put_blob(self, lease: Lease, key: str, data: bytes) -> None:
        # The serving model is rewritten too often to sync, and a learner can always make it again.
        durable, snapshots = key != base.MODEL, self._snapshots(lease.name)
        with snapshots.draft(lease.token.partition(":")[0], data, synced=durable) as draft, self._fenced(lease):
            draft.replace(draft.with_name(key))
        if durable:
            self._database.sync()  # A checkpoint must not outlive the log that it has read.
            snapshots.sync_names()

    def drop_blobs(self, lease: Lease, keys: Sequence[str]) -> None:
        for key in keys:
            with self._fenced(lease) as (_, head):
                SnapshotFiles(self._folder, head.log, head.generation).drop(key)

    def close(self) -> None:
        self._database.close()
