"""Names a winner only if it beats each rival in the decisions that offered both."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from banditd.engine.report.cells import Cells, keys_of
from banditd.engine.report.roster import UNLISTED, Roster
from banditd.estimators.arm_values import SHOWN, UR, WEIGHED, Bounds, R, U, is_ahead, ratio, values_of

OFFERED = -1
"""The column that `completed` adds: the decisions that offered the arm."""
# Stricter than 95%, since a report is read many times, and for many segments.
_Z_98 = 2.33
Contest = tuple[int, Sequence[int]]
"""A level, and the arms that compete in it."""


def completed(cells: Cells, roster: Roster) -> Cells:
    """With a cell for each arm of each offer, shown or not."""
    offers = cells.by_offer()
    members = [roster.offers[offer] for offer in offers.offer.tolist()]
    rows = np.repeat(np.arange(len(members)), list(map(len, members)))
    keys = offers.keys[rows] | np.array([arm for arms in members for arm in arms], np.int64)
    offered = np.pad(offers.sums[rows, WEIGHED][:, None], ((0, 0), (cells.sums.shape[1], 0)))
    return Cells.merged([Cells(cells.keys, np.pad(cells.sums, ((0, 0), (0, 1)))), Cells(keys, offered)])


def winners(cells: Cells, contests: Sequence[Contest], bounds: Bounds) -> list[int | None]:
    """`cells` are completed ones."""
    cells = cells.where(cells.offer != UNLISTED)
    offers_of, advantage = _offers_of(cells), _advantages(cells)
    leaders: list[int | None] = []
    pairs: list[tuple[int, int, int, int]] = []
    shared: list[set[int]] = []
    for number, (level, arms) in enumerate(contests):
        leader = max(arms, key=lambda arm: advantage.get((level, arm), -np.inf), default=0)
        common = {rival: offers_of[level, leader] & offers_of[level, rival] for rival in arms if rival != leader}
        leaders.append(leader if common and all(common.values()) else None)
        if leaders[-1] is not None:
            pairs += [(number, level, leader, rival) for rival in common]
            shared += common.values()
    if pairs:
        numbers, levels, *sides = np.array(pairs).T
        rows = np.repeat(np.arange(len(pairs)), list(map(len, shared)))
        offers = np.array([offer for common in shared for offer in common])
        sums = [Cells.summed(rows, cells.at(keys_of(levels[rows], offers, arms[rows]))).sums for arms in sides]
        plain, steadied = (
            is_ahead(*(values_of(side, side[:, OFFERED], bounds, _Z_98, steady) for side in sums))
            for steady in (False, True)
        )
        # The steadied test leans towards the past, so it counts only while the plain one does not contradict it.
        is_behind = is_ahead(*(values_of(side, side[:, OFFERED], bounds, 1.0) for side in reversed(sums)))
        for number in numbers[~(plain | steadied & ~is_behind)].tolist():
            leaders[number] = None
    return leaders


def groups_of(cells: Cells, roster: Roster) -> dict[int, int]:
    """The offers that are part of no larger one, with their outcomes and those of their parts, most first."""
    offers_of, offers = _offers_of(cells), cells.where(cells.offer != UNLISTED).by_offer()
    containing = {
        offer: set.intersection(*sorted((offers_of[0, arm] for arm in roster.offers[offer]), key=len))
        for offer in offers.offer.tolist()
    }
    outcomes = {offer: 0 for offer, larger in containing.items() if len(larger) == 1}
    for larger, count in zip(containing.values(), offers.sums[:, SHOWN].tolist(), strict=True):
        for offer in larger & outcomes.keys():
            outcomes[offer] += round(count)
    return dict(sorted(outcomes.items(), key=lambda each: -each[1]))


def _offers_of(cells: Cells) -> defaultdict[tuple[int, int], set[int]]:
    """By level and arm."""
    offers_of: defaultdict[tuple[int, int], set[int]] = defaultdict(set)
    for level, offer, arm in zip(cells.level.tolist(), cells.offer.tolist(), cells.arm.tolist(), strict=True):
        if offer != UNLISTED:
            offers_of[level, arm].add(offer)
    return offers_of


def _advantages(cells: Cells) -> dict[tuple[int, int], float]:
    """By level and arm, its lead over what its offers earned, so that it gains nothing from a good season."""
    offers = cells.by_offer().at(keys_of(cells.level, cells.offer, 0))
    lead = cells.sums[:, UR] - cells.sums[:, U] * ratio(offers[:, R], offers[:, SHOWN])
    arms = Cells(cells.keys, np.column_stack([lead, cells.sums[:, U]])).by_arm()
    places = zip(arms.level.tolist(), arms.arm.tolist(), strict=True)
    return dict(zip(places, ratio(arms.sums[:, 0], arms.sums[:, 1], -np.inf).tolist(), strict=True))
