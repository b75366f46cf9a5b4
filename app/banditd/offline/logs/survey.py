"""A first pass over a log, which checks every row and finds what must be known before the second."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from banditd.engine.deciding.offer import Offer, make_offer
from banditd.offline.logs.base import Log
from banditd.records.errors import Invalid, quoted
from banditd.records.fields import DescribedArm
from banditd.records.limits import Limits
from banditd.records.logged import LoggedArm, LoggedOutcome

# Cubes of weighted rewards must stay finite.
_SMALLEST_PROPENSITY, _LARGEST_REWARD = 1e-30, 1e100
# A probability of 1 that was summed in float32 may come out a little higher.
_ROUNDED_ONE = 1 + 1e-6
_MOST_ARMS_REMEMBERED = 100_000


class Offers:
    """Reads each row's arms. Most logs offer the same ones row after row, and those are read once."""

    def __init__(self, limits: Limits | None = None) -> None:
        self._limits = limits
        self._arms: list[str | int | LoggedArm] = []
        self._offer = make_offer([])

    def of(self, outcome: LoggedOutcome) -> Offer:
        if outcome.arms is not self._arms and outcome.arms != self._arms:
            arms = [
                DescribedArm(id=arm.id, features=arm.features) if isinstance(arm, LoggedArm) else arm
                for arm in outcome.arms
            ]
            self._offer, self._arms = make_offer(arms, self._limits), outcome.arms
            signals = [arm.signals for arm in outcome.arms if isinstance(arm, LoggedArm) and arm.history]
            if signals and len(signals) == len(arms):
                self._offer.signals = np.array(signals)
        return self._offer


@dataclass
class Survey:
    rows: int = 0
    lowest: float = math.inf
    highest: float = -math.inf
    above_lowest: int = 0
    """Rows with more than the lowest reward: the clicks, in a log of clicks."""
    without_propensity: int = 0
    first_without_propensity: int = 0
    has_slots: bool = False
    """Whether any row is for a slot after the first."""
    has_slates: bool = False
    """Whether those rows carry their decision's id, so that the slots of a slate can be joined."""
    has_times: bool = True
    """Whether every row has one."""
    played: set[str] | None = field(default_factory=set)
    """The arms that the log played, or None if there are too many to remember."""

    def add(self, line: int, outcome: LoggedOutcome) -> None:
        if outcome.reward < self.lowest:
            self.lowest, self.above_lowest = outcome.reward, self.rows
        elif outcome.reward > self.lowest:
            self.above_lowest += 1
        self.highest = max(self.highest, outcome.reward)
        self.rows += 1
        self.has_times &= outcome.time is not None
        if outcome.propensity is None:
            self.without_propensity += 1
            self.first_without_propensity = self.first_without_propensity or line
        if outcome.slot:
            self.has_slots = True
            self.has_slates |= outcome.id is not None
        if self.played is not None:
            self.played.add(str(outcome.arm))
            if len(self.played) > _MOST_ARMS_REMEMBERED:
                self.played = None


def survey(log: Log, limits: Limits | None = None, check: Callable[[LoggedOutcome], None] | None = None) -> Survey:
    """`check` may refuse a row for a reason of the caller's, by raising `Invalid`."""
    found, offers = Survey(), Offers(limits)
    for line, outcome, _ in log.rows():
        try:
            _check(outcome, offers.of(outcome))
            if check:
                check(outcome)
        except Invalid as error:
            raise log.fault(line, error) from None
        found.add(line, outcome)
    if not found.rows:
        raise Invalid(" ".join([f"{log.path} has no outcomes.", *log.notes()]), "bad_log")
    return found


def _check(outcome: LoggedOutcome, offer: Offer) -> None:
    if str(outcome.arm) not in offer.ids:
        raise Invalid(f"the arm {quoted(outcome.arm)} is not among those on offer, {quoted(list(offer.ids))}")
    if outcome.propensity is not None and not _SMALLEST_PROPENSITY <= outcome.propensity <= _ROUNDED_ONE:
        raise Invalid(
            f"the propensity is {outcome.propensity:g}. It is the chance that the logged arm had of being chosen: "
            f"at most 1, and at least {_SMALLEST_PROPENSITY:g}"
        )
    if not abs(outcome.reward) <= _LARGEST_REWARD:
        raise Invalid(f"the reward is {outcome.reward:g}, and must be a number within ±{_LARGEST_REWARD:g}")
    if outcome.slot < 0:
        raise Invalid(f"the slot is {outcome.slot}, and slots count from 0")
    if (chances := outcome.probabilities) is not None:
        if len(chances) != len(offer.ids):
            raise Invalid(f"there are {len(offer.ids)} arms but {len(chances)} probabilities")
        if min(chances) < 0 or not sum(chances) < 1.01:
            raise Invalid("the probabilities are negative, or add up to more than 1")
