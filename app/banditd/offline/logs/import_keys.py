"""The keys by which a server knows the rows that it has imported before."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from banditd.offline.logs.base import Reading, Row
from banditd.offline.logs.order import scratch_database

_canonical = msgspec.json.Encoder(order="sorted").encode


def keyed(
    rows: Iterable[Row], former: Iterable[Reading] = (), contexts: Iterable[dict[str, Any]] = ()
) -> Iterator[tuple[dict[str, str], Row]]:
    """Each row, with its `key` and perhaps its `former_key`. `former` has the rows as the first release read them.

    A decision id may be used again once its window has closed, so a row with one is known by its content too.
    Any other row is known by itself and all such rows before it. So a file keeps its keys when it grows at the end,
    and equal rows within it have different ones. `contexts`, if there are any, stand in for the rows' own.
    """
    contexts = iter(contexts)
    chain, former_chain, readings = hashlib.blake2b(digest_size=16), hashlib.blake2b(digest_size=16), iter(former)
    with scratch_database() as db:
        db.execute("CREATE TABLE seen (key PRIMARY KEY) WITHOUT ROWID")
        for row in rows:
            logged, reading = row.outcome, next(readings, None)
            if logged.id:
                when = logged.time and round(logged.time.timestamp() * 1000)
                content = when, logged.context or None, str(logged.arm), logged.reward + 0.0
                keys = {"key": _digest([logged.id, logged.slot, *content])}
                # The first release knew a row by its id and slot alone, and so imported only the first that had them.
                former_key = _digest([logged.id, logged.slot])
                if db.execute("INSERT OR IGNORE INTO seen VALUES (?)", [former_key]).rowcount:
                    keys["former_key"] = former_key
            else:
                chain.update(_canonical(Reading.of(logged)._replace(context=next(contexts, logged.context))))
                keys = {"key": chain.hexdigest()}
                if reading:
                    former_chain.update(_canonical(reading))
                    if former_chain.digest() != chain.digest():
                        keys["former_key"] = former_chain.hexdigest()
            yield keys, row


def _digest(fields: list[object]) -> str:
    return hashlib.blake2b(_canonical(fields), digest_size=16).hexdigest()
