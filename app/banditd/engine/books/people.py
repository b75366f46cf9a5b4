"""Merging one unit into another, and forgetting one."""

import math

import msgspec

from banditd.engine.books import ids
from banditd.engine.books.books import Books, encode_record
from banditd.engine.books.showing import Recommendation
from banditd.engine.books.unit import EVENT_ID_BYTES, MOST_SHOWINGS, Assignment, Repeat, UnitRecord
from banditd.records.transaction import ABSENT, Put

_MOST_LINKS = 1000


class Link(msgspec.Struct, array_like=True, frozen=True):
    """Another unit's entries that became this one's. Several people may log in from one cookie in turn."""

    digest: str
    after: int
    last: int
    """Both are positions in the log."""


class Links(msgspec.Struct, array_like=True):
    """They are kept apart from the unit's record, since the log outlasts a reset and that record does not."""

    merged: list[Link] = []
    passed_on: int = 0
    """The log's position when this unit was last merged into another."""


def holding(books: Books, unit: UnitRecord) -> list[Assignment]:
    return [each for each in unit.assignments if books.now < each.made + books.sticky_ms]


def links_of(books: Books, digest: str) -> Links:
    record = books.record(ids.links_key(digest))
    return msgspec.msgpack.decode(record.value, type=Links) if record else Links()


def link(books: Books, digest: str, other_digest: str, position: int, until: int) -> None:
    """Notes a merge at this position, for look-ups and erasure. The log may hold entries before it until `until`."""
    books.need([ids.links_key(digest), ids.links_key(other_digest)])
    own, other = links_of(books, digest), links_of(books, other_digest)
    is_again = bool(own.merged) and own.merged[-1].digest == other_digest and own.merged[-1].last == other.passed_on
    new = Link(other_digest, own.merged.pop().after if is_again else other.passed_on, position)
    own.merged = [each for each in dict.fromkeys([*other.merged, *own.merged, new]) if each.digest != digest]
    del own.merged[:-_MOST_LINKS]
    other.passed_on = position
    for key, links in (ids.links_key(digest), own), (ids.links_key(other_digest), other):
        books.changed[key] = Put(key, encode_record(links), until)


def unlink(books: Books, digest: str) -> None:
    if books.record(key := ids.links_key(digest)):
        books.changed[key] = Put(key, b"")


def merge(books: Books, digest: str, other_digest: str) -> bool:
    """Says whether the other had anything to pass on."""
    unit, other = books.unit(digest), books.unit(other_digest)
    if not other.expires:
        return False
    _hand_over(books, other, digest)
    taken, own_sides = holding(books, other), [each.side for each in holding(books, unit)]
    has_passed = bool(taken or other.showings or other.liked) or any(
        any(groups.values()) for groups in other.counts.values()
    )
    for assignment in list(other.assignments):
        if assignment in taken and assignment.side not in own_sides:
            unit.unassign(assignment.side)
            unit.assignments.append(assignment)
        else:
            other.unassign(assignment.side)
    unit.showings = sorted(other.showings + unit.showings, key=lambda shown: shown.turn or math.inf)
    unit.drop_oldest(len(unit.showings) - MOST_SHOWINGS)
    reward_ids, unit.reward_ids = [*other.reward_ids.items(), *unit.reward_ids.items()], {}
    for reward_id, known in sorted(reward_ids, key=lambda item: item[1].time):
        unit.remember(reward_id, known.uses, known.time)
    for measure, groups in other.counts.items():
        for group, times in groups.items():
            own = unit.counts.setdefault(measure, {})
            own[group] = sorted(own.get(group, []) + times)
    for arm, time in other.liked.items():
        unit.like(arm, time)
    unit.note_seen(other.seen)
    own_events = set(_each_event_id(unit))
    unit.remember_events(b"".join(id for id in _each_event_id(other) if id not in own_events), other.event_time)
    unit.active, unit.kinds = max(unit.active, other.active), unit.kinds or other.kinds
    books.keep(ids.unit_key(digest), unit)
    # It keeps its reward and event ids, in case one that was sent under its name is sent again.
    left = UnitRecord(reward_ids=other.reward_ids, event_ids=other.event_ids, event_time=other.event_time)
    left.active = other.active if other.event_ids else 0
    books.keep(ids.unit_key(other_digest), left)
    return has_passed


def _each_event_id(unit: UnitRecord) -> list[bytes]:
    return [unit.event_ids[at : at + EVENT_ID_BYTES] for at in range(0, len(unit.event_ids), EVENT_ID_BYTES)]


def forget(books: Books, digest: str) -> bool:
    """Says whether it had an assignment."""
    unit = books.unit(digest)
    _hand_over(books, unit, "")
    if books.transaction.versions.get(ids.unit_key(digest)) != ABSENT:
        books.keep(ids.unit_key(digest), UnitRecord())
    return bool(holding(books, unit))


def _hand_over(books: Books, unit: UnitRecord, digest: str) -> None:
    books.need([shown.key for shown in unit.showings])
    for shown in unit.showings:
        if showing := books.showing(shown.key):
            showing.unit, showing.repeat = digest, Repeat.NONE if digest else shown.repeat
            if not digest:
                showing.drop_reasons()
                if isinstance(showing, Recommendation):
                    showing.kinds = ()
            books.keep(shown.key, showing)
