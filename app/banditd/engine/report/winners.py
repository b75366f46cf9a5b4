"""Names a winner only if it beats each rival in the decisions that offered both."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from banditd.engine.report.cells import Cells, keys_of
from banditd.engine.report.roster import UNLISTED, Roster
from banditd.estimators.arm_values import SHOWN, UR, WEIGHED, Bounds, Leads, R, U, leads_of, means_of, ratio, unweighted
from banditd.estimators.sequence import ERROR_RATE

OFFERED = -1
"""The column that `completed` adds: the decisions that offered the arm."""
_DRAWS, _MOST_RIVALS = 1000, 1000
Comparison = tuple[int, Sequence[int]]
"""A level, and the arms that compete in it."""


class Standing(NamedTuple):
    winner: int | None
    chances: dict[int, float]
    """Each arm's, of being the best. Empty where some were never on offer with the leader."""


def completed(cells: Cells, roster: Roster) -> Cells:
    """With a cell for each arm of each offer, shown or not."""
    offers = cells.by_offer()
    members = [roster.offers[offer] for offer in offers.offer.tolist()]
    rows = np.repeat(np.arange(len(members)), list(map(len, members)))
    keys = offers.keys[rows] | np.array([arm for arms in members for arm in arms], np.int64)
    offered = np.pad(offers.sums[rows, WEIGHED][:, None], ((0, 0), (cells.sums.shape[1], 0)))
    return Cells.merged([Cells(cells.keys, np.pad(cells.sums, ((0, 0), (0, 1)))), Cells(keys, offered)])


def standings(
    cells: Cells, comparisons: Sequence[Comparison], bounds: Bounds, *, is_steered: bool, error_rate: float = ERROR_RATE
) -> list[Standing]:
    """`cells` are completed ones, and `error_rate` is that of each comparison.

    `is_steered` says that the best arm depends on something other than the level, so plain means flatter each arm.
    """
    cells = cells.where(cells.offer != UNLISTED)
    offers_of, advantage = _offers_of(cells), _advantages(cells)
    fields: dict[int, list[int]] = {}  # By comparison: its leader, and then the rivals.
    pairs: list[tuple[int, int, int]] = []
    shared: list[set[int]] = []
    for number, (level, arms) in enumerate(comparisons):
        leader = max(arms, key=lambda arm: advantage.get((level, arm), -np.inf), default=0)
        common = {rival: offers_of[level, leader] & offers_of[level, rival] for rival in arms if rival != leader}
        if common and all(common.values()):
            fields[number] = [leader, *common]
            pairs += [(level, leader, rival) for rival in common]
            shared += common.values()
    found = [Standing(None, {})] * len(comparisons)
    if not pairs:
        return found
    levels, *sides = np.array(pairs).T
    rows = np.repeat(np.arange(len(pairs)), list(map(len, shared)))
    offers = np.array([offer for common in shared for offer in common])
    ahead, behind = (Cells.summed(rows, cells.at(keys_of(levels[rows], offers, arms[rows]))).sums for arms in sides)
    is_beaten, leads, leader_error = _judged(ahead, behind, bounds, error_rate, is_steered)
    start = 0
    for number, arms in fields.items():
        own = slice(start, start := start + len(arms) - 1)
        chances = _chances(leads.value[own], leads.error[own], float(leader_error[own].min()))
        found[number] = Standing(arms[0] if is_beaten[own].all() else None, dict(zip(arms, chances, strict=True)))
    return found


def _judged(
    leader: np.ndarray, rival: np.ndarray, bounds: Bounds, error_rate: float, is_steered: bool
) -> tuple[np.ndarray, Leads, np.ndarray]:
    """For each pair: whether the rival is beaten, the lead that is believed, and the leader's own part of its error."""
    total = np.maximum(leader[:, U], rival[:, U])
    plain_means = [means_of(sums, sums[:, OFFERED], bounds) for sums in (leader, rival)]
    steadied_means = [means_of(sums, total, bounds, steady=True) for sums in (leader, rival)]
    unweighted_means = list(map(unweighted, (leader, rival), steadied_means))
    # Either weighting may give the proof, so each has half of the error rate.
    means = plain_means, steadied_means, unweighted_means
    plain, steadied, counted = (leads_of(own, other, error_rate / 2) for own, other in means)
    # Steadied weights lean towards the past, so they count only while the plain ones do not contradict them.
    is_current = plain.value > -plain.error
    # A belief may rest on the mere counts, as a policy's own does, which assumes that the world holds still.
    is_credible = (abs(counted.value - plain.value) < 2 * plain.error) & (not is_steered)
    errors = [plain.error, np.where(is_current, steadied.error, np.inf), np.where(is_credible, counted.error, np.inf)]
    best, pairs = np.argmin(errors, axis=0), np.arange(len(leader))
    believed = Leads(*np.array([plain, steadied, counted])[best, :, pairs].T)
    leader_error = np.array([own.span * np.sqrt(own.variance) for own, _ in means])[best, pairs]
    return plain.is_proven | steadied.is_proven & is_current, believed, leader_error


def _chances(leads: np.ndarray, errors: np.ndarray, leader_error: float) -> list[float]:
    """The leader's and each rival's, if each lead is normal about its estimate. All share the leader's own error."""
    nearest = np.argsort(leads / errors)[:_MOST_RIVALS]
    means, own_errors = np.append(0, -leads[nearest]), np.sqrt(np.maximum(errors[nearest] ** 2 - leader_error**2, 0))
    draws = means[:, None] + np.append(leader_error, own_errors)[:, None] * _noise()[: len(means)]
    best = np.append(0, nearest + 1)[draws.argmax(axis=0)]
    return list((np.bincount(best, minlength=len(leads) + 1) / _DRAWS).tolist())


@cache
def _noise() -> np.ndarray:
    """Always the same, so that the same sums give the same report. Each draw also comes with its sign reversed."""
    half = np.random.default_rng(0).standard_normal((_MOST_RIVALS + 1, _DRAWS // 2), np.float32)
    return np.hstack([half, -half])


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
