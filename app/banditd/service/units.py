"""A unit is whom a decision is for. The store knows it by a digest, and can be made to forget it."""

import base64
import hashlib
from collections.abc import Sequence

import msgspec

from banditd.engine.deciding.offer import check_id_length
from banditd.records import events
from banditd.records.errors import Invalid
from banditd.records.events import Entry
from banditd.records.fields import Record
from banditd.records.limits import Limits
from banditd.store.protocols import Store

LATEST = 1 << 62
"""A position after every entry."""
_PAGE = 256


class Forgotten(Record):
    entries: int
    """Decisions and imported rows that have lost the unit's id and their context."""
    sticky_decisions: int


def digest_of(unit: str | int, limits: Limits) -> str:
    """7 and "7" are one unit."""
    if unit == "":
        raise Invalid("The unit is empty. Leave it out for a visitor who has no id.")
    check_id_length(str(unit), "The unit", limits)
    return base64.b64encode(hashlib.blake2b(str(unit).encode(), digest_size=10).digest()).decode().rstrip("=")


def forget(store: Store, names: Sequence[str], digest: str) -> Forgotten:
    """Its entries keep their places, arms and rewards, so joins, counts and recovery go on as before."""
    forgotten = Forgotten(entries=0, sticky_decisions=0)
    for name in names:
        forgotten.sticky_decisions += store.units.unstick(name, digest)
        while entries := store.units.entries(name, [(digest, LATEST)], _PAGE)[0]:
            store.units.rewrite(name, digest, {entry.position: _anonymous(entry) for entry in entries})
            forgotten.entries += len(entries)
    store.index.sync()
    return forgotten


def _anonymous(entry: Entry) -> bytes:
    if entry.kind == events.IMPORTED:
        return events.encode_event(msgspec.structs.replace(events.decode_imported(entry.body), context=None, unit=None))
    decision = events.decode_decision(entry.body)
    return events.encode_event(msgspec.structs.replace(decision, context=msgspec.Raw(b"null"), unit=None))
