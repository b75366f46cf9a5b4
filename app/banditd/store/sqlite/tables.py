"""The tables of the SQLite store, and the end of a log that entries are added to."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from banditd.store.base import Fenced, Full, Lease, backlog_full
from banditd.store.clock import LogClock
from banditd.store.sqlite.database import DISK_FULL, Database, insert

# Format 1, to which records/migrations.py adds. A deleted bandit keeps its row, with generation 0, so that its
# positions never restart. `deadline` is on the machine's clock, and the log's is ahead of it by the decision's `lead`.
SCHEMA = """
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
POSITION_BITS = 42
# A long deletion goes in steps with a pause between them, so that a waiting decision gets the write lock.
DELETION_STEP = 500
YIELD_SECONDS = 0.001
ENTRY = f"entries.key & {(1 << POSITION_BITS) - 1}, time, kind, link, body"
ORIGIN = f"(SELECT log << {POSITION_BITS} FROM bandits WHERE name = ?1)"


class Head(NamedTuple):
    """A bandit's row, as a transaction finds it."""

    log: int
    generation: int
    revision: int
    first: int
    position: int
    read_up_to: int
    token: str | None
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


def now() -> int:
    return time.time_ns() // 1_000_000


def head_of(db: sqlite3.Connection, name: str) -> Head:
    row = db.execute(
        "SELECT log, generation, revision, first, position, read_up_to, token, time, lead, steps"
        " FROM bandits WHERE name = ?",
        [name],
    ).fetchone() or (0, 0, 0, 1, 0, 0, None, 0, 0, "")
    head = Head._make((*row[:7], LogClock(*row[7:]).at(now())))
    if head.clock.lead != row[8]:
        db.execute("UPDATE bandits SET time = ?, lead = ?, steps = ? WHERE log = ?", [*head.clock, head.log])
    return head


def append(
    db: sqlite3.Connection,
    head: Head,
    entries: Sequence[tuple[str, int, bytes, str | None]],
    decisions: int = 0,
    rewards: int = 0,
    clipped: int = 0,
) -> None:
    """An entry is its kind, link, body and unit."""
    if entries:
        insert(
            db,
            "entries",
            [(key, head.time, *entry) for key, entry in enumerate(entries, head.key(head.position + 1))],
        )
        db.execute(
            "UPDATE bandits SET position = position + ?1, time = ?2, touched = ?2 - lead, decisions = decisions + ?3,"
            " rewards = rewards + ?4, clipped = clipped + ?5 WHERE log = ?6",
            [len(entries), head.time, decisions, rewards, clipped, head.log],
        )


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
            span = [head.key(head.first), head.key(first) - 1]
            db.execute("DELETE FROM entries WHERE key BETWEEN ? AND ?", span)
            db.execute("UPDATE bandits SET first = ? WHERE log = ?", [first, head.log])
        time.sleep(YIELD_SECONDS)
