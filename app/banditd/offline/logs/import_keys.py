"""The keys by which a server knows the rows that it has imported before."""

import hashlib
from collections.abc import Iterable, Iterator

import msgspec

from banditd.offline.logs.base import Row

_canonical = msgspec.json.Encoder(order="sorted").encode


def keyed(rows: Iterable[Row]) -> Iterator[tuple[dict[str, str], Row]]:
    """Each row, with its `key` and perhaps its `former_key`.

    A decision id may be used again once its window has closed, so a row with one is known by its time and result too.
    Any other row is known by itself and all such rows before it. So a file keeps its keys when it grows at the end,
    and equal rows within it have different ones.
    """
    chain, ids_seen = hashlib.blake2b(digest_size=16), set()
    for row in rows:
        logged = row.outcome
        if logged.id:
            when = round(logged.time.timestamp() * 1000) if logged.time else logged.context
            keys = {"key": _digest([logged.id, logged.slot, when, str(logged.arm), logged.reward + 0.0])}
            # The first release knew a row by its id and slot alone, and so imported only the first that had them.
            former_key = _digest([logged.id, logged.slot])
            if (short := int(former_key[:15], 16)) not in ids_seen:
                ids_seen.add(short)
                keys["former_key"] = former_key
            yield keys, row
        else:
            # Not `arms` or `slot`: in a table, a later row can change those of an earlier one.
            chain.update(_canonical([logged.time, logged.context, str(logged.arm), logged.propensity, logged.reward]))
            yield {"key": chain.hexdigest()}, row


def _digest(fields: list[object]) -> str:
    return hashlib.blake2b(_canonical(fields), digest_size=16).hexdigest()
