"""The SQLite store's index of open decisions, by which it judges retries and reports."""

import sqlite3
import time
from collections.abc import Sequence

from banditd.records import events
from banditd.store import base
from banditd.store.base import FeedbackWrite, Verdict
from banditd.store.sqlite.database import Database
from banditd.store.sqlite.tables import DELETION_STEP, POSITION_BITS, YIELD_SECONDS, Head, now

_EXPIRY_SECONDS = 1.0
_IDS_A_STATEMENT = 128


def open_bodies(database: Database, name: str, ids: Sequence[str]) -> dict[str, bytes]:
    bodies: dict[str, bytes] = {}
    # Each id is bound by itself, since json_each ends a string at its first NUL.
    for start in range(0, len(ids), _IDS_A_STATEMENT):
        part = ids[start : start + _IDS_A_STATEMENT]
        statement = (
            "SELECT id, body FROM bandits CROSS JOIN decisions USING (log) CROSS JOIN entries"
            f" ON key = (log << {POSITION_BITS}) + decisions.position"
            f" WHERE name = ? AND decisions.position > generation AND id IN ({','.join('?' * len(part))})"
        )
        bodies.update(database.query(statement, [name, *part]))
    return bodies


def open_receipt(db: sqlite3.Connection, head: Head, decision_id: str) -> bytes | None:
    row = db.execute(
        "SELECT receipt FROM decisions WHERE log = ? AND id = ? AND position > ? AND deadline >= ?",
        [head.log, decision_id, head.generation, head.time],
    ).fetchone()
    return (row[0] or base.NO_RECEIPT) if row else None


def judge(db: sqlite3.Connection, head: Head, write: FeedbackWrite) -> tuple[Verdict, int]:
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


def expire(database: Database) -> None:
    """What Redis does by itself. It takes a bounded time, so that the heartbeat stays regular."""
    closed, stop = now() - base.INDEX_GRACE_MS, time.monotonic() + _EXPIRY_SECONDS
    for table, key in (("rewarded", "deadline, decision, id"), ("decisions", "log, id")):
        old = f"SELECT {key} FROM {table} WHERE deadline < ? LIMIT"
        while time.monotonic() < stop and database.query(f"{old} 1", [closed]):
            with database.transaction() as db:
                db.execute(f"DELETE FROM {table} WHERE ({key}) IN ({old} {DELETION_STEP})", [closed])
            time.sleep(YIELD_SECONDS)
