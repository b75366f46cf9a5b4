"""Merging one unit into another, and forgetting one."""

import math

from banditd.engine.books import ids
from banditd.engine.books.books import Books
from banditd.engine.books.unit import MOST_MERGED, MOST_SHOWINGS, Assignment, Repeat, UnitRecord
from banditd.records.transaction import ABSENT


def holding(books: Books, unit: UnitRecord) -> list[Assignment]:
    return [each for each in unit.assignments if books.now < each.made + books.sticky_ms]


def merge(books: Books, digest: str, other_digest: str, logged_until: int, *, notes_stranger: bool = False) -> bool:
    """Says whether the other had anything to pass on. The log may hold entries of the other until `logged_until`.

    Where the other has no record, the merge is noted only if it `notes_stranger`.
    """
    unit, other = books.unit(digest), books.unit(other_digest)
    if not (other.expires or notes_stranger):
        return False
    _hand_over(books, other, digest)
    taken, own_sides = holding(books, other), [each.side for each in holding(books, unit)]
    has_passed = bool(taken or other.showings)
    for assignment in list(other.assignments):
        if assignment in taken and assignment.side not in own_sides:
            unit.unassign(assignment.side)
            unit.assignments.append(assignment)
        else:
            other.unassign(assignment.side)
    unit.showings = sorted(other.showings + unit.showings, key=lambda shown: shown.turn or math.inf)
    unit.drop_oldest(len(unit.showings) - MOST_SHOWINGS)
    reward_ids, unit.reward_ids = other.reward_ids | unit.reward_ids, {}
    for reward_id, time in sorted(reward_ids.items(), key=lambda item: item[1]):
        unit.remember(reward_id, time)
    merged = unit.merged | other.merged | ({other_digest: logged_until} if logged_until else {})
    unit.merged = {
        each: merged[each] for each in sorted(merged.keys() - {digest}, key=merged.__getitem__)[-MOST_MERGED:]
    }
    books.keep(ids.unit_key(digest), unit)
    # It keeps its reward ids, in case a reward that was sent under its name is sent again.
    books.keep(ids.unit_key(other_digest), UnitRecord(reward_ids=other.reward_ids, merged=other.merged))
    return has_passed


def merged_into(books: Books, digest: str) -> set[str]:
    return set(books.unit(digest).merged)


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
            books.keep(shown.key, showing)
