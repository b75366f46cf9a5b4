"""Records, counters and transactions.

A record's `space` stands for its log, its generation and its shelf. So a reset ends a generation's records at once,
and they are deleted at leisure.
"""

import math
import sqlite3
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from banditd.records.transaction import (
    ABSENT,
    BRIEF,
    LASTING,
    SHELVES,
    TIMED,
    Amount,
    Count,
    Put,
    Record,
    Result,
    Snapshot,
    Transaction,
)
from banditd.store.base import REFUSED, STATS
from banditd.store.sqlite.database import Database, as_json, insert
from banditd.store.sqlite.tables import (
    ADVANCED,
    DELETION_STEP,
    POSITION_BITS,
    YIELD_SECONDS,
    Head,
    head_of,
    insert_entries,
    now,
    stored_head,
)

_SHELF_BITS, _EXPIRY_SECONDS = 2, 1.0
_AMONG = "key IN (SELECT value FROM json_each(?))"
_ADDED = ", ".join(f"{name} = {name} + ?{at}" for at, name in enumerate(STATS, 4))
_ADVANCE = (
    f"UPDATE logs SET {ADVANCED}, commits = commits + 1, {_ADDED},"
    f" last_late = max(last_late, ?{4 + len(STATS)}) WHERE log = ?3"
)


def space_of(head: Head, shelf: str) -> int:
    return (head.key(0 if shelf == TIMED else head.generation) << _SHELF_BITS) + SHELVES.index(shelf)


def _space(shelf: str, generation: str = "generation") -> str:
    """`space_of` for a row of `logs`, in SQL."""
    return f"(((log << {POSITION_BITS}) + {generation} << {_SHELF_BITS}) + {SHELVES.index(shelf)})"


DUE = f"coalesce((SELECT min(expires) FROM records WHERE space = {_space(TIMED, '0')}), 0)"
REFUSALS = (
    "coalesce((SELECT CAST(amount AS INT) FROM counters"
    f" WHERE counters.log = logs.log AND counters.key = '{REFUSED}' AND period = logs.generation), 0)"
)
_ENDED = f"space >= {_space(BRIEF, '1')} AND space < {_space(BRIEF, 'iif(generation, generation, position + 1)')}"
_EXPIRED = (
    f"space = {_space(BRIEF)} AND expires < ?1 + lead",
    f"space = {_space(LASTING)} AND expires < ?1 + lead - keep_ms",
)


@dataclass
class SqliteRecords:
    _database: Database
    _max_backlog: int
    has_replicas: bool = False

    def read(self, name: str, keys: Sequence[str]) -> Snapshot:
        with self._database.snapshot() as db:
            head = stored_head(db, name)
            records = {key: Record(*rest) for key, *rest in _select(db, head, "value, version, base", keys)}
        return Snapshot(head.revision, head.clock.at(now()).time, records)

    def commit(self, name: str, transaction: Transaction) -> Result:
        with self._database.transaction() as db:
            head = head_of(db, name)
            versions = dict(_select(db, head, "version", transaction.versions))
            changed = [key for key, version in transaction.versions.items() if versions.get(key, ABSENT) != version]
            counts = _counts_of(db, head, [*transaction.ceilings, *transaction.increments])
            above = [
                count
                for counter, period, most in transaction.ceilings
                if (count := counts.get(counter)) and (count.period, count.amount) > (period, most)
            ]
            is_in_time = transaction.earliest <= head.time <= transaction.latest
            if changed or above or not is_in_time or head.revision != transaction.revision:
                return Result(False, head.revision, head.time, changed, above)
            if (transaction.appends or transaction.puts) and not transaction.frees_room:
                head.check_room(self._database, self._max_backlog)
            moved = _increased(counts, transaction.increments, head.commits + 1)
            insert(db, "counters", [(head.log, *count) for count in moved])
            insert(db, "features", [(head.log, key, head.time, body) for key, body in transaction.features.items()])
            put_records(db, head, transaction.puts)
            insert_entries(db, head, transaction.appends)
            stats = transaction.stats
            if REFUSED in stats:
                refused = [Amount(REFUSED, head.generation, stats[REFUSED])]
                (count,) = _increased(_counts_of(db, head, refused), refused, 0)
                insert(db, "counters", [(head.log, *count)])
            added = [stats.get(name, 0) for name in STATS]
            db.execute(_ADVANCE, [len(transaction.appends), head.time, head.log, *added, head.time * ("late" in stats)])
            return Result(True, head.revision, head.time, [], moved)

    def sync(self) -> None:
        self._database.sync()

    def due(self, name: str, limit: int) -> list[str]:
        with self._database.snapshot() as db:
            head = stored_head(db, name)
            statement = "SELECT key FROM records WHERE space = ? AND expires < ? ORDER BY expires LIMIT ?"
            return [key for (key,) in db.execute(statement, [space_of(head, TIMED), head.clock.at(now()).time, limit])]

    def counts(self, name: str, after: int) -> list[Count]:
        statement = "SELECT key, period, amount, version FROM logs CROSS JOIN counters USING (log)"
        return list(
            map(Count._make, self._database.query(f"{statement} WHERE name = ? AND version > ?", [name, after]))
        )


def put_records(db: sqlite3.Connection, head: Head, puts: Sequence[Put]) -> None:
    spaces, stamp = {shelf: space_of(head, shelf) for shelf in SHELVES}, (head.commits + 1, head.position)
    insert(db, "records", [(spaces[key[0]], key, expires, *stamp, value) for key, value, expires in puts if value])
    if deleted := [(spaces[put.key[0]], put.key) for put in puts if not put.value]:
        db.executemany("DELETE FROM records WHERE space = ? AND key = ?", deleted)


def _select(db: sqlite3.Connection, head: Head, columns: str, keys: Iterable[str]) -> list[tuple]:  # type: ignore[type-arg]
    by_shelf: dict[str, list[str]] = {}
    for key in keys:
        by_shelf.setdefault(key[0], []).append(key)
    statement = f"SELECT key, {columns} FROM records WHERE space = ? AND {_AMONG}"
    return [
        row for shelf, own in by_shelf.items() for row in db.execute(statement, [space_of(head, shelf), as_json(own)])
    ]


def _counts_of(db: sqlite3.Connection, head: Head, amounts: Sequence[Amount]) -> dict[str, Count]:
    if not amounts:
        return {}
    statement = f"SELECT key, period, amount, version FROM counters WHERE log = ? AND {_AMONG}"
    rows = db.execute(statement, [head.log, as_json(list({amount.counter for amount in amounts}))])
    return {row[0]: Count._make(row) for row in rows}


def _increased(counts: dict[str, Count], increments: Sequence[Amount], version: int) -> list[Count]:
    moved: dict[str, Count] = {}
    for counter, period, amount in increments:
        count = moved.get(counter) or counts.get(counter)
        if count is None or count.period < period:
            moved[counter] = Count(counter, period, amount, version)
        elif count.period == period:
            moved[counter] = Count(counter, period, count.amount + amount, version)
    return list(moved.values())


def drop_ended(database: Database, log: int) -> None:
    """The records of a bandit's earlier generations."""
    _drop(database, f"log = ?1 AND {_ENDED}", log, math.inf)


def expire(database: Database) -> None:
    """It takes a bounded time, so that the heartbeat stays regular."""
    stop = time.monotonic() + _EXPIRY_SECONDS
    for condition in (*_EXPIRED, f"?1 AND {_ENDED}"):
        _drop(database, condition, now(), stop)


def _drop(database: Database, condition: str, value: int, stop: float) -> None:
    found = f"SELECT space, key FROM logs CROSS JOIN records WHERE {condition} LIMIT"
    while time.monotonic() < stop and database.query(f"{found} 1", [value]):
        with database.transaction() as db:
            db.execute(f"DELETE FROM records WHERE (space, key) IN ({found} {DELETION_STEP})", [value])
        time.sleep(YIELD_SECONDS)
