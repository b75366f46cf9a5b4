"""The tables of the SQLite store, and the end of a log that entries are added to."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from banditd.records.transaction import Append
from banditd.store.base import Fenced, Full, Lease, backlog_full
from banditd.store.clock import LogClock
from banditd.store.packs import packed
from banditd.store.sqlite.database import DISK_FULL, Database, insert

# A deleted bandit keeps its row in `logs`, with generation 0, so that its positions never restart.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS logs (
    log INTEGER PRIMARY KEY, name TEXT UNIQUE, generation INT DEFAULT 0, revision INT DEFAULT 0, config BLOB,
    first INT DEFAULT 1, position INT DEFAULT 0, time INT DEFAULT 0, touched INT DEFAULT 0,
    decisions INT, rewards INT, clipped INT, late INT, last_late INT, status BLOB, read_up_to INT DEFAULT 0,
    leases INT DEFAULT 0, holder TEXT, token TEXT, held_until INT, lead INT DEFAULT 0, steps TEXT DEFAULT '',
    origin TEXT, unmatched INT DEFAULT 0, keep_ms INT DEFAULT 0, edited INT DEFAULT 0, named INT DEFAULT 0,
    commits INT DEFAULT 0);
CREATE INDEX IF NOT EXISTS living ON logs (generation) WHERE generation > 0;
CREATE TABLE IF NOT EXISTS entries (key INTEGER PRIMARY KEY, time INT, kind TEXT, link INT, body BLOB, unit TEXT);
CREATE INDEX IF NOT EXISTS units ON entries (unit) WHERE unit IS NOT NULL;
CREATE TABLE IF NOT EXISTS records (
    space INT, key TEXT, expires INT, version INT, base INT, value BLOB, PRIMARY KEY (space, key)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS expiring ON records (space, expires);
CREATE TABLE IF NOT EXISTS counters (
    log INT, key TEXT, period INT, amount REAL, version INT, PRIMARY KEY (log, key)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS moved ON counters (log, version);
CREATE TABLE IF NOT EXISTS arms (log INT, id BLOB, body BLOB, UNIQUE (log, id));
CREATE TABLE IF NOT EXISTS features (log INT, digest TEXT, written INT, body BLOB, UNIQUE (log, digest));
CREATE TABLE IF NOT EXISTS event_keys (log INT, key BLOB, PRIMARY KEY (log, key)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS learners (id TEXT PRIMARY KEY, alive_until INT)
"""
# An entry's key is its log's number above its position, which keeps each log in one run of the table.
POSITION_BITS = 42
# A long deletion goes in steps with a pause between them, so that a waiting decision gets the write lock.
DELETION_STEP = 500
YIELD_SECONDS = 0.001
ENTRY = f"entries.key & {(1 << POSITION_BITS) - 1}, time, kind, link, body"
ADVANCED = "position = position + ?1, time = ?2, touched = ?2 - lead"
ORIGIN = f"(SELECT log << {POSITION_BITS} FROM logs WHERE name = ?1)"


class Head(NamedTuple):
    """A bandit's row, as a transaction finds it."""

    log: int
    generation: int
    revision: int
    first: int
    position: int
    read_up_to: int
    token: str | None
    commits: int
    clock: LogClock

    @property
    def time(self) -> int:
        return self.clock.time

    def key(self, position: int) -> int:
        return (self.log << POSITION_BITS) + position

    def check_room(self, database: Database, max_backlog: int) -> None:
        if self.position - self.read_up_to >= max_backlog:
            raise backlog_full(max_backlog)
        if not database.has_room():
            raise Full(DISK_FULL)


def create_tables(db: sqlite3.Connection) -> None:
    """Those that are missing."""
    for statement in _SCHEMA.split(";"):
        db.execute(statement)


def now() -> int:
    return time.time_ns() // 1_000_000


def stored_head(db: sqlite3.Connection, name: str) -> Head:
    row = db.execute(
        "SELECT log, generation, revision, first, position, read_up_to, token, commits, time, lead, steps"
        " FROM logs WHERE name = ?",
        [name],
    ).fetchone() or (0, 0, 0, 1, 0, 0, None, 0, 0, 0, "")
    return Head._make((*row[:8], LogClock(*row[8:])))


def head_of(db: sqlite3.Connection, name: str) -> Head:
    """With the present time. It stores any step of the clock, and so needs the write lock."""
    stored = stored_head(db, name)
    head = Head._make((*stored[:8], stored.clock.at(now())))
    if head.clock.lead != stored.clock.lead:
        db.execute("UPDATE logs SET time = ?, lead = ?, steps = ? WHERE log = ?", [*head.clock, head.log])
    return head


def append(db: sqlite3.Connection, head: Head, appends: Sequence[Append]) -> None:
    insert_entries(db, head, appends)
    db.execute(f"UPDATE logs SET {ADVANCED} WHERE log = ?3", [len(appends), head.time, head.log])


def insert_entries(db: sqlite3.Connection, head: Head, appends: Sequence[Append]) -> None:
    """The log's row must then be `ADVANCED`."""
    key, rows = head.key(head.position), []
    for (kind, link, body, unit), count in packed(appends):
        rows.append((key := key + count, head.time, kind, link, body, unit or None))
    insert(db, "entries", rows)


@contextmanager
def fenced(database: Database, lease: Lease) -> Iterator[tuple[sqlite3.Connection, Head]]:
    with database.transaction() as db:
        head = head_of(db, lease.name)
        if head.token != lease.token:
            raise Fenced
        yield db, head


def trim(database: Database, name: str, before: int) -> None:
    while True:
        with database.transaction() as db:
            head = head_of(db, name)
            if head.first >= before:
                return
            first = min(before, head.first + DELETION_STEP)
            span = [head.key(0), head.key(first) - 1]
            db.execute("DELETE FROM entries WHERE key BETWEEN ? AND ?", span)
            db.execute("UPDATE logs SET first = ? WHERE log = ?", [first, head.log])
        time.sleep(YIELD_SECONDS)
