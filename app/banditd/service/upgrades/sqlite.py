"""Upgrades a SQLite store, in one transaction."""

import sqlite3
from collections.abc import Iterator
from functools import partial
from itertools import islice

from banditd.records.events import Entry
from banditd.service.upgrades.conversion import Conversion, Indexed, Sticky, readable_config
from banditd.store.sqlite.records import put_records
from banditd.store.sqlite.tables import ENTRY, Head, create_tables, stored_head

_ENTRIES_A_READ, _PUTS_A_STEP = 256, 10_000
_TO_FORMAT_2 = (
    "ALTER TABLE bandits ADD COLUMN lead INT DEFAULT 0",
    "ALTER TABLE bandits ADD COLUMN steps TEXT DEFAULT ''",
    "ALTER TABLE bandits ADD COLUMN origin TEXT",
    "UPDATE bandits SET origin = lower(hex(randomblob(6)))",
    "ALTER TABLE decisions ADD COLUMN lead INT DEFAULT 0",
    "ALTER TABLE bandits ADD COLUMN unmatched INT DEFAULT 0",
    "ALTER TABLE entries ADD COLUMN unit TEXT",
    "CREATE TABLE sticky (log INT, unit TEXT, made INT, receipt BLOB)",
    "ALTER TABLE bandits ADD COLUMN sticky_ms INT DEFAULT 0",
    "ALTER TABLE bandits ADD COLUMN edited INT DEFAULT 0",
    "CREATE TABLE spend (log INT, budget BLOB, day INT, amount REAL, position INT)",
)
# Every statement of the earlier releases that writes begins by reading `bandits`, so renaming it halts them.
_RENAMING = (
    "ALTER TABLE bandits RENAME TO logs",
    "ALTER TABLE logs RENAME COLUMN sticky_ms TO keep_ms",
    "ALTER TABLE logs ADD COLUMN named INT DEFAULT 0",
    "ALTER TABLE logs ADD COLUMN commits INT DEFAULT 0",
    "UPDATE logs SET commits = position, token = NULL, holder = NULL, held_until = 0",
    "DROP TABLE learners",
)
_SPEND = "INSERT INTO counters SELECT log, CAST(budget AS TEXT), day, amount, position FROM spend"


def upgrade_tables(db: sqlite3.Connection, found: int) -> None:
    for statement in (*(_TO_FORMAT_2 if found == 1 else ()), *_RENAMING):
        db.execute(statement)
    create_tables(db)
    db.execute(_SPEND)
    for name, config in db.execute("SELECT name, config FROM logs WHERE generation > 0").fetchall():
        head = stored_head(db, name)
        sticky = map(Sticky._make, db.execute("SELECT unit, made, receipt FROM sticky WHERE log = ?", [head.log]))
        conversion = Conversion(name, readable_config(config), head.position)
        puts = conversion.puts(_index_of(db, head), partial(_log_from, db, head), sticky)
        while part := list(islice(puts, _PUTS_A_STEP)):
            put_records(db, head, part)
    db.execute("UPDATE logs SET commits = commits + 1")
    for table in ("decisions", "rewarded", "sticky", "spend"):
        db.execute(f"DROP TABLE {table}")


def _index_of(db: sqlite3.Connection, head: Head) -> Iterator[Indexed]:
    statement = (
        "SELECT position, id, deadline + lead, many_rewards, several_slots, voided, receipt FROM decisions"
        " WHERE log = ? AND position > ? ORDER BY position"
    )
    for position, id, deadline, many, several, voided, receipt in db.execute(statement, [head.log, head.generation]):
        yield Indexed(position, id, deadline, bool(many), bool(several), bool(voided), receipt or b"")


def _log_from(db: sqlite3.Connection, head: Head, position: int) -> Iterator[Entry]:
    """A page at a time, since a statement left unfinished would keep the old tables from being dropped."""
    statement = f"SELECT {ENTRY} FROM entries WHERE key BETWEEN ? AND ? ORDER BY key LIMIT {_ENTRIES_A_READ}"
    while rows := db.execute(statement, [head.key(position), head.key(head.position)]).fetchall():
        yield from map(Entry._make, rows)
        position = rows[-1][0] + 1
