"""The keys by which a server knows the rows that it has imported before."""

import hashlib
from collections.abc import Iterable, Iterator

import msgspec

from banditd.offline.logs.base import Row

_canonical = msgspec.json.Encoder(order="sorted").encode


def keyed(rows: Iterable[Row]) -> Iterator[tuple[str, Row]]:
    """Each row with its key, which is a hash of its decision id and slot.

    A row without an id gets a hash of its content and of all earlier rows without one.
    So a file keeps its keys when it grows at the end, and equal rows within it have different ones.
    """
    chain = hashlib.blake2b(digest_size=16)
    for row in rows:
        logged = row.outcome
        if logged.id:
            # Hashed, since an id and a slot together could be longer than a key may be.
            yield hashlib.blake2b(_canonical([logged.id, logged.slot]), digest_size=16).hexdigest(), row
        else:
            # `arms` and `slot` are left out: a table infers them from all its rows, so new rows can change them.
            chain.update(_canonical([logged.time, logged.context, str(logged.arm), logged.propensity, logged.reward]))
            yield chain.hexdigest(), row
