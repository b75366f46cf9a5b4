"""What a decider knows of its arms' budgets. The store has the true counts, and ceilings hold a decider to them."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

import msgspec
import numpy as np

from banditd.records.arms import IMPRESSIONS, Budget
from banditd.records.transaction import Amount, Count

DAY_MS = 86_400_000
# A paced arm is on offer while it is less than this share of its budget ahead of an even pace. A commit may take it
# as far again, so that the store seldom has to refuse a decider whose counts are a moment old.
_HEAD_START = 0.005
_LARGEST_AMOUNT = 1e30
_SHORTEST_HOLD_MS, _LONGEST_HOLD_MS = 250, 30_000


class Charge(msgspec.Struct, array_like=True, gc=False):
    """One slot's part in one budget. A showing keeps these, so its spend is counted whatever becomes of its arm."""

    slot: int
    counter: str
    period: int
    """0 for a total, or else the day."""
    amount: float
    """What was charged when it was shown."""
    of: str

    @property
    def spend(self) -> Amount:
        return Amount(self.counter, self.period, self.amount)

    @property
    def refund(self) -> Amount:
        return Amount(self.counter, self.period, -self.amount)


class Uncounted:
    """How long arms with a budget are withheld, since the store has failed and could not count them."""

    def __init__(self) -> None:
        self.until = self._failing_since = 0
        self.doubted_until = 0
        """Before this, they are on offer only where no other arm is. Such a decision finds out if the store is back."""

    def read_failed(self, now: int) -> None:
        self.until = max(self.until, now + _SHORTEST_HOLD_MS)

    def write_failed(self, now: int) -> None:
        """The doubt grows with the outage, so that it spans the gaps in thin traffic."""
        self._failing_since = self._failing_since or now
        self.until = now + _SHORTEST_HOLD_MS
        self.doubted_until = now + min(_SHORTEST_HOLD_MS + 2 * (now - self._failing_since), _LONGEST_HOLD_MS)

    def write_succeeded(self) -> None:
        self.until = self.doubted_until = self._failing_since = 0


def counter_of(arm: str, budget: Budget) -> str:
    return hashlib.blake2b(repr((arm, budget.per, budget.of)).encode(), digest_size=10).hexdigest()


class Budgets:
    def __init__(self, budgets: Mapping[str, Budget], rows: list[int], dates: np.ndarray) -> None:
        """`rows` are these arms' in the catalogue, and `dates` is [2, arms]: when each starts and ends."""
        self.rows, self._dates = np.array(rows, np.int64), dates
        self.places = {arm: at for at, arm in enumerate(budgets)}
        self.measures = [budget.of for budget in budgets.values()]
        self.counters = [counter_of(arm, budget) for arm, budget in budgets.items()]
        self.limits = np.array([budget.limit for budget in budgets.values()])
        self.costs = np.array([of == IMPRESSIONS for of in self.measures], np.float64)
        """Of one showing."""
        self._places_of_counters = {counter: at for at, counter in enumerate(self.counters)}
        self._is_daily = np.array([budget.per == "day" for budget in budgets.values()], np.bool_)
        self._periods, self._amounts = np.zeros(len(rows), np.int64), np.zeros(len(rows))
        self._versions = [0] * len(rows)
        self.read_up_to = self.newest = 0
        """The transaction up to which every count has been read, and the latest that any count is from."""
        self.uncounted = Uncounted()

    def __len__(self) -> int:
        return len(self.counters)

    def update(self, counts: Iterable[Count]) -> None:
        for counter, period, amount, version in counts:
            if (at := self._places_of_counters.get(counter)) is not None and version >= self._versions[at]:
                self._amounts[at], self._periods[at], self._versions[at] = amount, period, version
                self.newest = max(self.newest, version)

    def forget_counts(self) -> None:
        """The store has lost its latest transactions."""
        self._versions, self.read_up_to, self.newest = [0] * len(self), 0, 0
        self._amounts[:] = self._periods[:] = 0

    def periods(self, now: int) -> np.ndarray:
        """Another decider's clock may already have begun a later one."""
        periods: np.ndarray = np.maximum(self._periods, self._is_daily * (now // DAY_MS))
        return periods

    def spent(self, now: int) -> np.ndarray:
        return np.where(self._periods < self.periods(now), 0.0, self._amounts)

    def spent_by_arm(self, now: int) -> dict[str, float]:
        return dict(zip(self.places, self.spent(now).tolist(), strict=True))

    def used_up(self, now: int) -> np.ndarray:  # bool [budgets]
        return self.spent(now) >= self.limits

    def withheld(self, now: int) -> np.ndarray:  # bool [budgets]
        return (self.spent(now) >= self.allowances(now, _HEAD_START)) | (now < self.uncounted.until)

    def allowances(self, now: int, lead: float) -> np.ndarray:
        midnight = now - now % DAY_MS
        first, last = np.clip(self._dates, midnight, midnight + DAY_MS)
        elapsed = np.clip((now - first) / np.maximum(last - first, 1) + lead, 0, 1)
        allowances: np.ndarray = self.limits * np.where(self._is_daily, elapsed, 1.0)
        return allowances

    def spends(self, arm: str, charges: Iterable[Charge], metric: str, value: float, now: int) -> list[Amount]:
        """A metric is spent from the budget that the arm had when it was shown, and from the one that it has now."""
        if metric == IMPRESSIONS:
            return []
        periods = {
            each.counter: each.period and max(each.period, now // DAY_MS) for each in charges if each.of == metric
        }
        if (at := self.places.get(arm)) is not None and self.measures[at] == metric:
            periods[self.counters[at]] = int(self.periods(now)[at])
        amount = max(-_LARGEST_AMOUNT, min(value, _LARGEST_AMOUNT))
        return [Amount(counter, period, amount) for counter, period in periods.items()]


class Spending:
    """One transaction's use of the budgets.

    It assumes that others have spent as much as still leaves room for all its rows, and the store refuses it if they
    have spent more. That goes by the arms offered. A refusal that went by the arms drawn would bend the propensities.
    """

    def __init__(self, budgets: Budgets, now: int, rows: int) -> None:
        self._budgets, allowances = budgets, budgets.allowances(now, 2 * _HEAD_START)
        leaving_room = np.nextafter(allowances, -np.inf) - rows * budgets.costs
        assumed = np.maximum(budgets.spent(now), leaving_room)
        self._assumed, self._allowances, self._periods = assumed.tolist(), allowances, budgets.periods(now).tolist()
        self._counts = assumed
        self._ahead_of_pace = set(np.flatnonzero(assumed >= allowances).tolist())
        self._places: dict[tuple[str, ...], set[int]] = {}
        self._offered: set[int] = set()

    def admits(self, arms: tuple[str, ...], *, is_paced: bool = True) -> bool:
        if (places := self._places.get(arms)) is None:
            known = self._budgets.places
            places = self._places[arms] = {known[arm] for arm in arms if arm in known}
        elif not self._ahead_of_pace:  # It was admitted before.
            return True
        over = places & self._ahead_of_pace
        if any(is_paced or self._counts[at] >= self._budgets.limits[at] for at in over):
            return False
        self._offered |= places
        return True

    def charges(self, arms: Sequence[str], *, is_first_sight: bool) -> tuple[Charge, ...]:
        budgets, charges = self._budgets, []
        for slot, arm in enumerate(arms):
            if (at := budgets.places.get(arm)) is not None:
                amount = float(budgets.costs[at]) if is_first_sight else 0.0
                charges.append(Charge(slot, budgets.counters[at], self._periods[at], amount, budgets.measures[at]))
                self._counts[at] += amount
                if self._counts[at] >= self._allowances[at]:
                    self._ahead_of_pace.add(at)
        return tuple(charges)

    @property
    def ceilings(self) -> list[Amount]:
        return [Amount(self._budgets.counters[at], self._periods[at], self._assumed[at]) for at in self._offered]
