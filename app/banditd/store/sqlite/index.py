import sqlite3
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import msgspec

from banditd.records import events
from banditd.store import base
from banditd.store.base import DecisionRules, DecisionWrite, FeedbackWrite, Verdict
from banditd.store.sqlite.arms import Spending
from banditd.store.sqlite.database import Database, as_json, insert
from banditd.store.sqlite.tables import (
    DELETION_STEP,
    POSITION_BITS,
    YIELD_SECONDS,
    Head,
    append,
    head_of,
    now,
)

_EXPIRY_SECONDS = 1.0
_IDS_A_STATEMENT = 128
# Each table, its key, and how to find the rows that ended before a time on the machine's clock.
_EXPIRING = (
    ("rewarded", "deadline, decision, id", "rewarded WHERE deadline < ?"),
    ("decisions", "log, id", "decisions WHERE deadline < ?"),
    (
        "sticky",
        "log, unit",
        "bandits CROSS JOIN sticky USING (log) WHERE generation > 0 AND made < ? + lead - sticky_ms",
    ),
)


@dataclass
class SqliteIndex:
    _database: Database
    _max_backlog: int

    def log_decisions(
        self, name: str, rules: DecisionRules, writes: Sequence[DecisionWrite], features: Mapping[str, bytes]
    ) -> list[bytes | None]:
        with self._database.transaction() as db:
            head = head_of(db, name)
            if head.revision != rules.revision:
                raise base.Stale
            deadline, lead = head.time + rules.window_ms, head.clock.lead
            receipts: dict[str, bytes] = {}
            results: list[bytes | None] = []
            entries, index = [], []
            sticky, stuck = _sticky_receipts(db, head, rules, writes), []
            spending = Spending(db, head, rules.limits, [spend for write in writes for spend in write.spends])
            for write in writes:
                if write.receipt and (earlier := receipts.get(write.id) or _open_receipt(db, head, write.id)):
                    results.append(earlier)
                    continue
                if write.sticky and sticky.get(write.unit, write.replaces) != write.replaces:
                    results.append(sticky[write.unit])
                    continue
                if spending.is_over:
                    results.append(base.OVER_BUDGET)
                    continue
                for spend in write.spends:
                    spending.add(*spend)
                if write.sticky:
                    sticky[write.unit] = write.sticky
                    stuck.append((head.log, write.unit, head.time, write.sticky))
                if write.receipt:
                    receipts[write.id] = write.receipt
                results.append(None)
                entries.append((events.DECISION, deadline, write.body, write.unit or None))
                position = head.position + len(entries)
                flags = rules.many_rewards, write.several_slots, False
                index.append((head.log, write.id, position, deadline - lead, *flags, write.receipt, lead))
            if entries:
                head.check_room(self._database, self._max_backlog)
            spending.save()
            insert(db, "sticky", stuck)
            insert(db, "features", [(head.log, digest, head.time, body) for digest, body in features.items()])
            insert(db, "decisions", index)
            append(db, head, entries, decisions=len(entries))
            return results

    def open_decisions(self, name: str, ids: Sequence[str]) -> dict[str, bytes]:
        bodies: dict[str, bytes] = {}
        # Each id is bound by itself, since json_each ends a string at its first NUL.
        for start in range(0, len(ids), _IDS_A_STATEMENT):
            part = ids[start : start + _IDS_A_STATEMENT]
            statement = (
                "SELECT id, body FROM bandits CROSS JOIN decisions USING (log) CROSS JOIN entries"
                f" ON key = (log << {POSITION_BITS}) + decisions.position"
                f" WHERE name = ? AND decisions.position > generation AND id IN ({','.join('?' * len(part))})"
            )
            bodies.update(self._database.query(statement, [name, *part]))
        return bodies

    def log_feedback(self, name: str, writes: Sequence[FeedbackWrite]) -> list[Verdict]:
        with self._database.transaction() as db:
            head = head_of(db, name)
            if not head.generation:
                raise base.Stale
            head.check_room(self._database, self._max_backlog)
            verdicts, entries, rewards, clipped, late, unmatched, is_counted = [], [], 0, 0, 0, 0, False
            spending = Spending(db, head, (), [write.spend for write in writes if write.spend])
            for write, (verdict, position) in zip(writes, _judge_all(db, head, writes), strict=True):
                verdicts.append(verdict)
                is_counted &= write.continues
                if verdict == Verdict.ACCEPTED:
                    entries.append((write.kind, position, write.body, None))
                    rewards += write.kind == events.REWARD and not is_counted
                    clipped, is_counted = clipped + write.clipped, True
                    if write.spend:
                        spending.add(*write.spend)
                elif write.position:
                    unmatched += verdict in (Verdict.CLOSED, Verdict.UNKNOWN) and not write.continues
                elif write.kind == events.REWARD and not write.continues:
                    late += verdict == Verdict.CLOSED or (verdict == Verdict.UNKNOWN and write.overdue)
            spending.save()
            append(db, head, entries, rewards=rewards, clipped=clipped)
            if late:
                db.execute(
                    "UPDATE bandits SET late = late + ?, last_late = ? WHERE log = ?", [late, head.time, head.log]
                )
            if unmatched:
                db.execute("UPDATE bandits SET unmatched = unmatched + ? WHERE log = ?", [unmatched, head.log])
            return verdicts

    def sync(self) -> None:
        self._database.sync()


def _sticky_receipts(
    db: sqlite3.Connection, head: Head, rules: DecisionRules, writes: Sequence[DecisionWrite]
) -> dict[str, bytes]:
    if not (units := [write.unit for write in writes if write.sticky]):
        return {}
    ((answer,),) = db.execute(
        "SELECT json_group_object(unit, CAST(receipt AS TEXT)) FROM sticky"
        " WHERE log = ? AND unit IN (SELECT value FROM json_each(?)) AND made > ?",
        [head.log, as_json(units), head.time - rules.sticky_ms],
    )
    return {unit: receipt.encode() for unit, receipt in msgspec.json.decode(answer).items()}


def _open_receipt(db: sqlite3.Connection, head: Head, decision_id: str) -> bytes | None:
    row = db.execute(
        "SELECT receipt FROM decisions WHERE log = ? AND id = ? AND position > ? AND deadline + lead >= ?",
        [head.log, decision_id, head.generation, head.time],
    ).fetchone()
    return (row[0] or base.NO_RECEIPT) if row else None


def _judge_all(db: sqlite3.Connection, head: Head, writes: Sequence[FeedbackWrite]) -> list[tuple[Verdict, int]]:
    """Each write's verdict and its decision's position. It records the voids and the marks of those it accepts."""
    voids: set[str] = set()
    marks: set[tuple[int, int, str]] = set()
    judged = []
    for write, found in zip(writes, _look_up(db, head, writes), strict=True):
        if not found:
            judged.append((Verdict.UNKNOWN, 0))
            continue
        position, deadline, lead, many_rewards, several_slots, voided, is_marked = found
        verdict = Verdict.ACCEPTED
        if deadline + lead < head.time or write.position not in (0, position):
            verdict = Verdict.CLOSED
        elif voided or write.decision_id in voids:
            verdict = Verdict.DUPLICATE if write.kind == events.VOID else Verdict.VOIDED
        elif write.kind == events.VOID:
            voids.add(write.decision_id)
        elif several_slots and not write.part:
            verdict = Verdict.NEEDS_SLOT
        elif not many_rewards or write.reward_id is not None:
            mark = deadline, head.key(position), _mark_among_many(write) if many_rewards else write.scope
            if is_marked or mark in marks:
                verdict = Verdict.DUPLICATE
            else:
                marks.add(mark)
        judged.append((verdict, position))
    for decision_id in voids:
        db.execute("UPDATE decisions SET voided = 1 WHERE log = ? AND id = ?", [head.log, decision_id])
    insert(db, "rewarded", list(marks))
    return judged


def _mark_among_many(write: FeedbackWrite) -> str:
    return f"{write.scope}/{write.reward_id}"


def _look_up(db: sqlite3.Connection, head: Head, writes: Sequence[FeedbackWrite]) -> list[list[Any] | None]:
    """The answer comes as one row of JSON: sqlite3 gives up the GIL for each row, then queues to get it back."""
    found: dict[int, list[Any]] = {}
    for start in range(0, len(writes), _IDS_A_STATEMENT):
        part = writes[start : start + _IDS_A_STATEMENT]
        statement = (
            f"WITH asked (number, id, mark, mark_among_many) AS (VALUES {','.join(['(?,?,?,?)'] * len(part))})"
            " SELECT json_group_array(json_array(number, position, deadline, lead, many_rewards, several_slots, voided,"
            "  EXISTS (SELECT 1 FROM rewarded WHERE rewarded.deadline = decisions.deadline"
            f"  AND decision = (log << {POSITION_BITS}) + position"
            "   AND rewarded.id = CASE WHEN many_rewards THEN mark_among_many ELSE mark END)))"
            " FROM asked CROSS JOIN decisions ON log = ? AND decisions.id = asked.id WHERE position > ?"
        )
        asked = [(row, each.decision_id, each.scope, _mark_among_many(each)) for row, each in enumerate(part, start)]
        ((answer,),) = db.execute(statement, [*chain.from_iterable(asked), head.log, head.generation])
        found.update({row[0]: row[1:] for row in msgspec.json.decode(answer)})
    return [found.get(row) for row in range(len(writes))]


def drop_from_index(database: Database, head: Head) -> None:
    """Drop a bandit's decisions up to its head, once their generation has ended."""
    after = ""
    statement = "SELECT id, position, deadline FROM decisions WHERE log = ? AND id > ? ORDER BY id LIMIT ?"
    while rows := database.query(statement, [head.log, after, DELETION_STEP]):
        ended, after = [row for row in rows if row[1] <= head.position], rows[-1][0]
        with database.transaction() as db:
            for id, position, deadline in ended:
                db.execute("DELETE FROM decisions WHERE log = ? AND id = ? AND position = ?", [head.log, id, position])
                db.execute("DELETE FROM rewarded WHERE deadline = ? AND decision = ?", [deadline, head.key(position)])
        time.sleep(YIELD_SECONDS)


def expire(database: Database) -> None:
    """Drop closed decisions from the index. It takes a bounded time, so that the heartbeat stays regular."""
    closed, stop = now() - base.INDEX_GRACE_MS, time.monotonic() + _EXPIRY_SECONDS
    for table, key, ended in _EXPIRING:
        old = f"SELECT {key} FROM {ended} LIMIT"
        while time.monotonic() < stop and database.query(f"{old} 1", [closed]):
            with database.transaction() as db:
                db.execute(f"DELETE FROM {table} WHERE ({key}) IN ({old} {DELETION_STEP})", [closed])
            time.sleep(YIELD_SECONDS)
