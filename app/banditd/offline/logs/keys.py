"""The keys by which a server knows the rows that it has imported before."""

import hashlib
from collections.abc import Iterable, Iterator

import msgspec

from banditd.offline.logs.base import Row

_canonical = msgspec.json.Encoder(order="sorted").encode


def keyed(rows: Iterable[Row]) -> Iterator[tuple[str, Row]]:
    """A row with a decision id is known by that and its slot, and any other by itself and all such rows before it.

    So a file keeps its keys when it grows at the end, and equal rows within it have different ones.
    """
    chain = hashlib.blake2b(digest_size=16)
    for row in rows:
        logged = row.outcome
        if logged.id:
            # An id may be as long as a key may.
            yield hashlib.blake2b(_canonical([logged.id, logged.slot]), digest_size=16).hexdigest(), row
        else:
            # Not `arms` or `slot`: in a table, a later row can change those of an earlier one.
            chain.update(_canonical([logged.time, logged.context, str(logged.arm), logged.propensity, logged.reward]))
            yield chain.hexdigest(), row
