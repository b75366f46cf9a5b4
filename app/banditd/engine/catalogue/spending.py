"""One transaction's use of the budgets.

It assumes that others have spent as much as still leaves room for all its slots, and the store refuses it if they have
spent more. That goes by the arms offered. A refusal that went by the arms drawn would bend the propensities.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from banditd.engine.catalogue.budgets import HEAD_START, Budgets, Charge
from banditd.records.arms import IMPRESSIONS
from banditd.records.transaction import Amount


class Spending:
    def __init__(self, budgets: Budgets, now: int, slots: int) -> None:
        sums, (costs, reserves) = budgets.sums(now), budgets.expected(now)
        self._budgets, self._now, self._periods, self._sums = budgets, now, budgets.periods(now), sums
        self._allowances, self._costs = budgets.allowances(sums, now, 2 * HEAD_START), costs.copy()
        known = sums[0] + reserves
        self._counts = np.maximum(known, np.nextafter(self._allowances, -np.inf) - slots * costs)
        self._assumed = np.where(self._counts > known, np.maximum(self._counts - reserves, sums[0]), sums[0])
        self._ahead_of_pace = set((self._counts >= self._allowances).nonzero()[0].tolist())
        self._places: dict[tuple[str, ...], set[int]] = {}
        self._offered: set[int] = set()
        self.increments: list[Amount] = []

    def admits(self, arms: tuple[str, ...], slots: int, rooms: Mapping[str, int], *, is_paced: bool = True) -> bool:
        """`rooms` has the campaigns that may fill fewer than all of the slots."""
        budgets = self._budgets
        if (places := self._places.get(arms)) is None:
            places = self._places[arms] = budgets.places_among(arms)
        for at in places if slots > 1 else places & self._ahead_of_pace:
            flight = budgets.flights[at]
            others = min(slots, rooms.get(flight.owner, slots)) - 1 if flight.is_campaign else 0
            if (is_paced and at in self._ahead_of_pace) or self._counts[at] + others * self._costs[
                at
            ] >= budgets.limits[at]:
                return False
        self._offered |= places
        return True

    def charges(self, arms: Sequence[str], *, is_first_sight: bool) -> tuple[Charge, ...]:
        budgets, charges = self._budgets, list[Charge]()
        for slot, arm in enumerate(arms):
            for at in budgets.places_of(arm):
                flight = budgets.flights[at]
                cost = float(self._costs[at]) if is_first_sight or flight.budget.of != IMPRESSIONS else 0.0
                own = budgets.charges(
                    at, slot, 0.0 if flight.is_money else cost, self._periods[:, at].tolist(), self._now
                )
                self.increments += [Amount(each.counter, each.period, each.amount) for each in own if each.amount]
                if flight.is_money:
                    self.increments.append(budgets.shown(at))
                charges += own
                self._counts[at] += cost
                if self._counts[at] >= self._allowances[at]:
                    self._ahead_of_pace.add(at)
        return tuple(charges)

    @property
    def ceilings(self) -> list[Amount]:
        """Today's part has one too, so that a refusal brings both counts up to date."""
        places = list(self._offered)
        spent, today = self._sums[:, places]
        most = np.array([self._assumed[places], today + (self._assumed[places] - spent)]).T.tolist()
        return [
            Amount(charge.counter, charge.period, amount)
            for at, periods, amounts in zip(places, self._periods[:, places].T.tolist(), most, strict=True)
            for charge, amount in zip(self._budgets.charges(at, 0, 0, periods, 0), amounts, strict=False)
        ]
