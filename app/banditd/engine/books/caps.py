"""What a unit has had of each arm, campaign or value of a feature, and how much more its caps allow."""

from bisect import insort
from collections.abc import Sequence

from banditd.engine.books.books import Books
from banditd.engine.books.unit import UnitRecord
from banditd.engine.catalogue.offering import Group
from banditd.features.flatten import Features
from banditd.records.arms import SHOWINGS, Cap


def _measure_of(cap: Cap) -> str:
    return f"{cap.of}\n{cap.by}"


def _since(cap: Cap, now: int) -> float:
    return now - 1000 * cap.seconds + 1 if cap.seconds else 0


def room_of(books: Books, unit: UnitRecord, slots: int) -> dict[Group, int]:
    """For the groups that may fill fewer than all of the slots, but for those that the unit has never had."""
    room: dict[Group, int] = {}
    for cap in books.config.caps:
        since, needed = _since(cap, books.now), slots if cap.of == SHOWINGS else 1
        for group, times in unit.counts.get(_measure_of(cap), {}).items():
            if cap.limit - len(times) < needed and (left := cap.limit - sum(time >= since for time in times)) < needed:
                room[cap.by, group] = min(left, room.get((cap.by, group), left))
    return room


def groups_counted(books: Books, of: str, arm: str, features: Features) -> list[tuple[str, str]]:
    """Each is a measure and a group."""
    kinds = {_measure_of(cap): cap.by for cap in books.config.caps if cap.of == of}
    return [(measure, group) for measure, by in kinds.items() for group in books.catalogue.groups_of(arm, features, by)]


def count(books: Books, unit: UnitRecord, counted: Sequence[tuple[str, str]], time: int | None = None) -> None:
    for measure, group in counted:
        insort(unit.counts.setdefault(measure, {}).setdefault(group, []), time or books.now)
    if counted:
        oldest: dict[str, float] = {}
        for cap in books.config.caps:
            oldest[_measure_of(cap)] = min(_since(cap, books.now), oldest.get(_measure_of(cap), books.now))
        unit.drop_counts(oldest)
