"""A transaction's entries are stored in packs, since a row costs a store about the same whatever it holds.

Each entry still has a position of its own, and a pack is stored under its last. A unit's entry stands alone, so that
it can be found and erased.
"""

from collections.abc import Container, Iterable, Iterator, Sequence

import msgspec

from banditd.records.events import Entry
from banditd.records.migrations import RENAMED_KINDS
from banditd.records.transaction import Append
from banditd.store.base import READ_BYTES

PACK = "pack.1"
MOST_ENTRIES = 64
_MOST_BYTES = 64 << 10
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[tuple[str, int, bytes]]).decode


def packed(appends: Sequence[Append]) -> Iterator[tuple[Append, int]]:
    """The rows to store, each with how many entries it holds."""
    start = size = 0
    for at, (_, _, body, unit) in enumerate(appends):
        size += len(body)
        if at > start and (unit or appends[start].unit or size > _MOST_BYTES or at - start == MOST_ENTRIES):
            yield _row_of(appends[start:at])
            start, size = at, len(body)
    if appends:
        yield _row_of(appends[start:])


def _row_of(appends: Sequence[Append]) -> tuple[Append, int]:
    row = appends[0] if len(appends) == 1 else Append(PACK, 0, _encode([each[:3] for each in appends]))
    return row, len(appends)


def _parts_of(row: Entry) -> list[tuple[str, int, bytes]]:
    return _decode(row.body) if row.kind == PACK else [(RENAMED_KINDS.get(row.kind, row.kind), row.link, row.body)]


def unpacked(rows: Iterable[Entry], first: int, wanted: Container[int] | None = None) -> list[Entry]:
    """Their entries from position `first` on, or only the `wanted` among those."""
    entries, new = [], tuple.__new__  # `Entry(...)` is Python code, and takes twice as long.
    for row in rows:
        parts, time = _parts_of(row), row.time
        entries += [
            new(Entry, (position, time, kind, link if link >= 0 else position + link, body))
            for position, (kind, link, body) in enumerate(parts, row.position + 1 - len(parts))
            if position >= first and (wanted is None or position in wanted)
        ]
    return entries


def picked(rows: Sequence[Entry], first: int, positions: Sequence[int]) -> list[Entry | None]:
    """`rows` hold these positions' entries, or those of the first of them if the rows reach `READ_BYTES`."""
    entries = {entry.position: entry for entry in unpacked(rows, first, set(positions))}
    found = list(map(entries.get, positions))
    if sum(len(row.body) for row in rows) >= READ_BYTES and None in found[1:]:
        del found[found.index(None, 1) :]
    return found
