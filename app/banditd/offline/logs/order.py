"""Puts a log's rows in an order that says nothing of their arms or rewards: by time, and otherwise at random.

Models learn as they go, so on a log sorted by arm or reward, the rows before one would give it away. The new order
depends only on the rows' content, so every arrangement of a file gives the same result. It is worked out on disk.
"""

import hashlib
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC

import msgspec

from banditd.offline.logs.base import Log, Row, WrappedLog
from banditd.offline.logs.survey import Survey
from banditd.records.errors import Unavailable
from banditd.records.logged import LoggedOutcome

_LAST_SLOT = 1 << 62
# Equal rows are numbered, or they would draw the same lot and stay together. The slots of a slate do draw the same.
_DRAW = """
    CREATE TABLE turns AS SELECT row FROM (
        SELECT row, time, slot, lot(decision, row_number() OVER (PARTITION BY decision, slot ORDER BY row)) AS lot
        FROM keys
    ) ORDER BY time, lot, slot
"""
_READ = "SELECT body FROM turns CROSS JOIN bodies USING (row) ORDER BY turns.rowid"
_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(Row).decode


@contextmanager
def scratch_database() -> Iterator[sqlite3.Connection]:
    """It lies in the temporary folder and has no name there, so even a killed command leaves nothing behind."""
    try:
        with closing(sqlite3.connect("")) as db:
            db.executescript("PRAGMA temp_store = FILE; PRAGMA journal_mode = OFF")
            yield db
    except sqlite3.OperationalError as error:
        raise Unavailable(f"Cannot write a temporary file: {error}. Set TMPDIR to a folder with more room.") from None


@contextmanager
def reordered(
    bodies: Iterable[tuple[LoggedOutcome, bytes]], found: Survey, seed: int = 0
) -> Iterator[Callable[[], Iterator[bytes]]]:
    """Takes a body for each outcome, and yields the function that reads the bodies in their new order."""
    with scratch_database() as db:
        db.create_function("lot", 2, lambda decision, count: _digest(b"%b %d %d" % (decision, count, seed)))
        db.execute("CREATE TABLE keys (row INTEGER PRIMARY KEY, time, decision, slot)")
        db.execute("CREATE TABLE bodies (row INTEGER PRIMARY KEY, body)")
        for row, (outcome, body) in enumerate(bodies):
            db.execute("INSERT INTO keys VALUES (?, ?, ?, ?)", (row, *_keys(outcome, found)))
            db.execute("INSERT INTO bodies VALUES (?, ?)", (row, zlib.compress(body, 1)))
        db.execute(_DRAW)
        yield lambda: (zlib.decompress(body) for (body,) in db.execute(_READ))


def _keys(outcome: LoggedOutcome, found: Survey) -> tuple[float | None, bytes, int]:
    time = outcome.time if found.has_times else None
    seconds = time.replace(tzinfo=time.tzinfo or UTC).timestamp() if time else None
    decision = (outcome.id, seconds) if found.has_slates and outcome.id else outcome
    return seconds, _digest(_encode(decision)), min(outcome.slot, _LAST_SLOT)


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=8).digest()


class _ReorderedLog(WrappedLog):
    def __init__(self, log: Log, read: Callable[[], Iterator[bytes]]) -> None:
        super().__init__(log)
        self._read = read

    def rows(self) -> Iterator[Row]:
        return map(_decode, self._read())


@contextmanager
def in_fair_order(log: Log, found: Survey, seed: int = 0) -> Iterator[Log]:
    with reordered(((row.outcome, _encode(row)) for row in log.rows()), found, seed) as read:
        yield _ReorderedLog(log, read)
