"""The default store: logs, indexes and leases in one SQLite file, and snapshots as files beside it."""

import shutil
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from banditd.records import events
from banditd.records.errors import NewerFormat
from banditd.records.events import Entry
from banditd.store import base
from banditd.store.base import BanditState, DecisionRules, DecisionWrite, EventWrite, Lease, ReportWrite, Verdict
from banditd.store.database import Database, insert, sync_path, translated_errors

# A deleted bandit keeps its row, with generation 0, so that its positions never restart.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS bandits (
    log INTEGER PRIMARY KEY, name TEXT UNIQUE, generation INT DEFAULT 0, revision INT DEFAULT 0, config BLOB,
    first INT DEFAULT 1, position INT DEFAULT 0, time INT DEFAULT 0, touched INT DEFAULT 0,
    decisions INT, rewards INT, clipped INT, late INT, last_late INT, status BLOB, read_up_to INT DEFAULT 0,
    leases INT DEFAULT 0, holder TEXT, token TEXT, held_until INT);
CREATE INDEX IF NOT EXISTS living ON bandits (generation) WHERE generation > 0;
CREATE TABLE IF NOT EXISTS entries (key INTEGER PRIMARY KEY, time INT, kind TEXT, link INT, body BLOB);
CREATE TABLE IF NOT EXISTS decisions (
    log INT, id TEXT, position INT, deadline INT, many_rewards INT, several_slots INT, voided INT,
    receipt BLOB, PRIMARY KEY (log, id)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS closing ON decisions (deadline);
CREATE TABLE IF NOT EXISTS rewarded (
    deadline INT, decision INT, id TEXT, PRIMARY KEY (deadline, decision, id)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS features (log INT, digest TEXT, written INT, body BLOB, UNIQUE (log, digest));
CREATE TABLE IF NOT EXISTS event_keys (log INT, key BLOB, PRIMARY KEY (log, key)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS learners (id TEXT PRIMARY KEY, alive_until INT)
"""
# An entry's key is its log's number above its position, which keeps each log in one run of the table.
_POSITION_BITS = 42
_ENTRY = f"key & {(1 << _POSITION_BITS) - 1}, time, kind, link, body"
_ORIGIN = f"(SELECT log << {_POSITION_BITS} FROM bandits WHERE name = ?1)"
_TRIM_STEP = 500
_EXPIRY_SECONDS = 1.0
# Between two steps of a long deletion, so that a waiting decision gets the write lock.
_YIELD_SECONDS = 0.001


class _Head(NamedTuple):
    log: int
    generation: int
    revision: int
    first: int
    position: int
    time: int
    read_up_to: int
    token: str | None

    def key(self, position: int) -> int:
        return (self.log << _POSITION_BITS) + position


def _now() -> int:
    return time.time_ns() // 1_000_000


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
                for statement in (*_SCHEMA.split(";"), f"PRAGMA user_version = {base.FORMAT}"):
                    db.execute(statement)

    def cautions(self) -> list[str]:
        return []

    def names(self, *, active_only: bool = False) -> list[str]:
        since = _now() - base.ACTIVE_MS if active_only else 0
        rows = self._database.query("SELECT name FROM bandits WHERE generation > 0 AND touched >= ?", [since])
        return [name for (name,) in rows]

    def states(self, names: Sequence[str]) -> dict[str, BanditState]:
        rows = self._database.query(
            "SELECT name, generation, revision, config, first, position, decisions, rewards, clipped, late, last_late,"
            " status, max(time, ?) FROM bandits WHERE generation > 0 AND name IN (SELECT value FROM json_each(?))",
            [_now(), _json(names)],
        )
        return {row[0]: BanditState(*row) for row in rows}

    def configure(self, name: str, config: bytes, *, revision: int, reset: bool) -> None:
        with self._database.transaction(synced=True) as db:
            db.execute("INSERT OR IGNORE INTO bandits (name) VALUES (?)", [name])
            head = _head(db, name)
            if head.revision != revision:
                raise base.Stale
            position = head.position + 1
            generation = position if reset or not revision else head.generation
            _append(db, head, [(events.CONFIGURED, generation, config)])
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
            shutil.rmtree(self._blob_folder(head.log, head.generation), ignore_errors=True)

    def delete(self, name: str) -> bool:
        with self._database.transaction(synced=True) as db:
            head = _head(db, name)
            if not head.generation:
                return False
            db.execute("UPDATE bandits SET generation = 0, revision = 0, token = NULL WHERE log = ?", [head.log])
            for table in ("features", "event_keys"):
                db.execute(f"DELETE FROM {table} WHERE log = ?", [head.log])
        shutil.rmtree(self._blob_folder(head.log, head.generation), ignore_errors=True)
        self._trim(name, head.position + 1)
        return True

    def log_decisions(
        self, name: str, rules: DecisionRules, writes: Sequence[DecisionWrite], features: Mapping[str, bytes]
    ) -> list[bytes | None]:
        with self._database.transaction() as db:
            head = _head(db, name)
            if head.revision != rules.revision:
                raise base.Stale
            deadline = head.time + rules.window_ms
            receipts: dict[str, bytes] = {}
            results: list[bytes | None] = []
            entries, index = [], []
            for write in writes:
                if write.receipt:
                    if earlier := receipts.get(write.id) or _open_receipt(db, head, write.id):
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
            _append(db, head, entries, decisions=len(entries))
            return results

    def open_decisions(self, name: str, ids: Sequence[str]) -> dict[str, bytes]:
        statement = (
            "SELECT id, body FROM bandits CROSS JOIN decisions USING (log) CROSS JOIN entries"
            f" ON key = (log << {_POSITION_BITS}) + decisions.position"
            " WHERE name = ? AND decisions.position > generation AND id IN (SELECT value FROM json_each(?))"
        )
        return dict(self._database.query(statement, [name, _json(ids)]))

    def log_events(self, name: str, generation: int, writes: Sequence[EventWrite]) -> list[int]:
        with self._database.transaction(synced=True) as db:
            head = _head(db, name)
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
            _append(db, head, entries)
            return positions

    def log_reports(self, name: str, writes: Sequence[ReportWrite]) -> list[Verdict]:
        with self._database.transaction(synced=True) as db:
            head = _head(db, name)
            if not head.generation:
                raise base.Stale
            self._check_backlog(head)
            verdicts, entries, rewards, clipped, late = [], [], 0, 0, 0
            for write in writes:
                verdict, position = _judge(db, head, write)
                verdicts.append(verdict)
                if verdict == Verdict.ACCEPTED:
                    entries.append((write.kind, position, write.body))
                    rewards += write.kind == events.REWARD
                    clipped += write.clipped
                elif write.kind == events.REWARD:
                    late += verdict == Verdict.CLOSED or (verdict == Verdict.UNKNOWN and write.overdue)
            _append(db, head, entries, rewards=rewards, clipped=clipped)
            if late:
                db.execute(
                    "UPDATE bandits SET late = late + ?, last_late = ? WHERE log = ?", [late, head.time, head.log]
                )
            return verdicts

    def _check_backlog(self, head: _Head) -> None:
        if head.position - head.read_up_to >= self._max_backlog:
            raise base.backlog_full(self._max_backlog)

    def read(self, name: str, after: int, limit: int) -> list[Entry]:
        statement = f"SELECT {_ENTRY} FROM entries WHERE key > {_ORIGIN} + ?2 AND key < {_ORIGIN} + ?3 LIMIT ?4"
        return list(map(Entry._make, self._database.query(statement, [name, after, 1 << _POSITION_BITS, limit])))

    def fetch(self, name: str, positions: Sequence[int]) -> dict[int, Entry]:
        statement = f"SELECT {_ENTRY} FROM entries WHERE key IN (SELECT {_ORIGIN} + value FROM json_each(?2))"
        return {row[0]: Entry(*row) for row in self._database.query(statement, [name, _json(positions)])}

    def arm_features(self, name: str, digests: Sequence[str]) -> dict[str, bytes]:
        statement = (
            "SELECT digest, body FROM features WHERE log = (SELECT log FROM bandits WHERE name = ?)"
            " AND digest IN (SELECT value FROM json_each(?))"
        )
        return dict(self._database.query(statement, [name, _json(digests)]))

    def _expire_index(self) -> None:
        """What Redis does by itself. It takes a bounded time, so that the heartbeat stays regular."""
        closed, stop = _now() - base.INDEX_GRACE_MS, time.monotonic() + _EXPIRY_SECONDS
        for table, key in (("rewarded", "deadline, decision, id"), ("decisions", "log, id")):
            old = f"SELECT {key} FROM {table} WHERE deadline < ? LIMIT"
            while time.monotonic() < stop and self._database.query(f"{old} 1", [closed]):
                with self._database.transaction() as db:
                    db.execute(f"DELETE FROM {table} WHERE ({key}) IN ({old} {_TRIM_STEP})", [closed])
                time.sleep(_YIELD_SECONDS)

    def heartbeat(self, learner: str, *, leaving: bool = False) -> list[str]:
        self._expire_index()
        self._database.fold_wal()
        # This sync also bounds how long a decision that no reward follows stays off the disk.
        with self._database.transaction(synced=True) as db:
            insert(db, "learners", [(learner, 0 if leaving else _now() + base.LEASE_MS)])
            db.execute("DELETE FROM learners WHERE alive_until < ?", [_now()])
            return [alive for (alive,) in db.execute("SELECT id FROM learners")]

    def acquire(self, name: str, generation: int, learner: str) -> Lease | None:
        with self._database.transaction() as db:
            taken = db.execute(
                "UPDATE bandits SET leases = leases + 1, holder = ?1, token = (leases + 1) || ':' || ?1,"
                " held_until = ?2 + ?3 WHERE name = ?4 AND generation = ?5 AND (holder = ?1 OR held_until < ?2)",
                [learner, _now(), base.LEASE_MS, name, generation],
            ).rowcount
            return Lease(name, str(_head(db, name).token)) if taken else None

    @contextmanager
    def _fenced(self, lease: Lease) -> Iterator[tuple[sqlite3.Connection, _Head]]:
        with self._database.transaction() as db:
            head = _head(db, lease.name)
            if head.token != lease.token:
                raise base.Fenced
            yield db, head

    def renew(self, lease: Lease, *, release: bool = False) -> None:
        with self._fenced(lease) as (db, head):
            token, until = (None, 0) if release else (lease.token, _now() + base.LEASE_MS)
            db.execute("UPDATE bandits SET token = ?, held_until = ? WHERE log = ?", [token, until, head.log])

    def tick(self, lease: Lease) -> int:
        with self._fenced(lease) as (db, head):
            _append(db, head, [(events.TICK, 0, b"")])
            return head.position + 1

    def publish(self, lease: Lease, status: bytes, position: int, model: bytes | None) -> None:
        if model is not None:
            self.put_blob(lease, base.MODEL, model)
        with self._fenced(lease) as (db, head):
            db.execute(
                "UPDATE bandits SET status = ?, read_up_to = ?, touched = ? WHERE log = ?",
                [status, position, _now(), head.log],
            )

    def trim(self, lease: Lease, before: int, features_before: int) -> None:
        with self._fenced(lease) as (db, head):
            db.execute("DELETE FROM features WHERE log = ? AND written < ?", [head.log, features_before])
        self._trim(lease.name, before)

    def _trim(self, name: str, before: int) -> None:
        while True:
            with self._database.transaction() as db:
                head = _head(db, name)
                if head.first >= before:
                    return
                first = min(before, head.first + _TRIM_STEP)
                span = [head.key(head.first), head.key(first) - 1]
                db.execute("DELETE FROM entries WHERE key BETWEEN ? AND ?", span)
                db.execute("UPDATE bandits SET first = ? WHERE log = ?", [first, head.log])
            time.sleep(_YIELD_SECONDS)

    def _blob_folder(self, log: int, generation: int) -> Path:
        return self._folder / "snapshots" / f"{log}-{generation}"

    def _blob_folder_of(self, name: str) -> Path:
        rows = self._database.query("SELECT log, generation FROM bandits WHERE name = ?", [name])
        return self._blob_folder(*(rows[0] if rows else (0, 0)))

    def blob(self, name: str, key: str) -> bytes | None:
        path = self._blob_folder_of(name) / key
        try:
            return path.read_bytes()
        except OSError:  # An unreadable file is a damaged snapshot, not an outage: an older one may do.
            return None

    def blob_keys(self, name: str) -> list[str]:
        with translated_errors():
            return [path.name for path in self._blob_folder_of(name).glob("*")]

    def put_blob(self, lease: Lease, key: str, data: bytes) -> None:
        # The serving model is rewritten too often to sync, and a learner can always make it again.
        durable = key != base.MODEL
        with translated_errors():
            folder = self._blob_folder_of(lease.name)
            folder.mkdir(parents=True, exist_ok=True)
            draft = folder / f"draft-{lease.token.partition(':')[0]}"
            try:
                draft.write_bytes(data)
                if durable:
                    sync_path(draft)
                with self._fenced(lease):
                    draft.replace(folder / key)
            finally:
                draft.unlink(missing_ok=True)
            if durable:
                self._database.sync()  # A checkpoint must not outlive the log that it has read.
                sync_path(folder)

    def drop_blobs(self, lease: Lease, keys: Sequence[str]) -> None:
        for key in keys:
            with self._fenced(lease) as (_, head):
                (self._blob_folder(head.log, head.generation) / key).unlink(missing_ok=True)

    def close(self) -> None:
        self._database.close()


def _head(db: sqlite3.Connection, name: str) -> _Head:
    row = db.execute(
        "SELECT log, generation, revision, first, position, max(time, ?), read_up_to, token"
        " FROM bandits WHERE name = ?",
        [_now(), name],
    ).fetchone()
    return _Head(*row) if row else _Head(0, 0, 0, 1, 0, 0, 0, None)


def _append(
    db: sqlite3.Connection,
    head: _Head,
    entries: Sequence[tuple[str, int, bytes]],
    decisions: int = 0,
    rewards: int = 0,
    clipped: int = 0,
) -> None:
    """An entry is its kind, link and body."""
    if entries:
        insert(
            db,
            "entries",
            [(key, head.time, *entry) for key, entry in enumerate(entries, head.key(head.position + 1))],
        )
        db.execute(
            "UPDATE bandits SET position = position + ?1, time = ?2, touched = ?2, decisions = decisions + ?3,"
            " rewards = rewards + ?4, clipped = clipped + ?5 WHERE log = ?6",
            [len(entries), head.time, decisions, rewards, clipped, head.log],
        )


def _open_receipt(db: sqlite3.Connection, head: _Head, decision_id: str) -> bytes | None:
    row = db.execute(
        "SELECT receipt FROM decisions WHERE log = ? AND id = ? AND position > ? AND deadline >= ?",
        [head.log, decision_id, head.generation, head.time],
    ).fetchone()
    return (row[0] or base.NO_RECEIPT) if row else None


def _judge(db: sqlite3.Connection, head: _Head, write: ReportWrite) -> tuple[Verdict, int]:
    found = db.execute(
        "SELECT position, deadline, many_rewards, several_slots, voided FROM decisions"
        " WHERE log = ? AND id = ? AND position > ?",
        [head.log, write.decision_id, head.generation],
    ).fetchone()
    if not found:
        return Verdict.UNKNOWN, 0
    position, deadline, many_rewards, several_slots, voided = found
    if deadline < head.time:
        return Verdict.CLOSED, position
    if voided:
        return Verdict.DUPLICATE if write.kind == events.VOID else Verdict.VOIDED, position
    if write.kind == events.VOID:
        db.execute("UPDATE decisions SET voided = 1 WHERE log = ? AND id = ?", [head.log, write.decision_id])
        return Verdict.ACCEPTED, position
    if several_slots and not write.part:
        return Verdict.NEEDS_SLOT, position
    if many_rewards and write.reward_id is None:
        return Verdict.ACCEPTED, position
    mark = [deadline, head.key(position), f"{write.part}/{write.reward_id}" if many_rewards else write.part]
    is_new = db.execute("INSERT OR IGNORE INTO rewarded VALUES (?, ?, ?)", mark).rowcount
    return Verdict.ACCEPTED if is_new else Verdict.DUPLICATE, position
