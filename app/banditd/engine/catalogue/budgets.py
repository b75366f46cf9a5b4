"""What a decider knows of its arms' budgets. The store keeps the true counts, and refuses to pass a limit."""

import hashlib
from collections.abc import Iterable, Mapping

import numpy as np

from banditd.records.arms import IMPRESSIONS, Budget

DAY_MS = 86_400_000
# A paced arm is on offer while it is less than this share of its budget ahead of an even pace. The store allows
# as much again, so that it seldom has to refuse a decider whose counts are a moment old.
_HEAD_START = 0.005
_LARGEST_AMOUNT = 1e30
_SHORTEST_HOLD_MS, _LONGEST_HOLD_MS = 250, 30_000
Spend = tuple[str, int, float]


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


class Budgets:
    def __init__(self, budgets: Mapping[str, Budget], rows: list[int], dates: np.ndarray) -> None:
        """`rows` are these arms' in the catalogue, and `dates` is [2, arms]: when each starts and ends."""
        self.rows, self._dates = np.array(rows, np.int64), dates
        self._places = {arm: at for at, arm in enumerate(budgets)}
        self._budgets = list(budgets.values())
        self._keys = [
            hashlib.blake2b(repr((arm, budget.per, budget.of)).encode(), digest_size=10).hexdigest()
            for arm, budget in budgets.items()
        ]
        self._places_of_keys = {key: at for at, key in enumerate(self._keys)}
        self._limits = np.array([budget.limit for budget in self._budgets])
        self._is_daily = np.array([budget.per == "day" for budget in self._budgets], np.bool_)
        self._days, self._amounts = np.zeros(len(rows), np.int64), np.zeros(len(rows))
        self.metrics = {budget.of for budget in self._budgets} - {IMPRESSIONS}
        self.position = 0
        """How far into the log the counts go."""
        self.uncounted = Uncounted()

    def __len__(self) -> int:
        return len(self._keys)

    def update(self, counts: Iterable[tuple[str, int, float, int]]) -> None:
        for key, day, amount, position in counts:
            self.position = max(self.position, position)
            if (at := self._places_of_keys.get(key)) is not None:
                self._amounts[at], self._days[at] = amount, day

    def spent(self, now: int) -> np.ndarray:
        return np.where(self._is_daily & (self._days < now // DAY_MS), 0.0, self._amounts)

    def spent_by_arm(self, now: int) -> dict[str, float]:
        return dict(zip(self._places, self.spent(now).tolist(), strict=True))

    def used_up(self, now: int) -> np.ndarray:  # bool [budgets]
        return self.spent(now) >= self._limits

    def withheld(self, now: int) -> np.ndarray:  # bool [budgets]
        return (self.spent(now) >= self._allowances(now, _HEAD_START)) | (now < self.uncounted.until)

    def _allowances(self, now: int, lead: float) -> np.ndarray:
        midnight = now - now % DAY_MS
        first, last = np.clip(self._dates, midnight, midnight + DAY_MS)
        elapsed = np.clip((now - first) / np.maximum(last - first, 1) + lead, 0, 1)
        allowances: np.ndarray = self._limits * np.where(self._is_daily, elapsed, 1.0)
        return allowances

    def limits(self, arms: Iterable[str], now: int) -> tuple[Spend, ...]:
        """For the store to hold these arms to."""
        places = [at for arm in arms if (at := self._places.get(arm)) is not None]
        most = self._allowances(now, 2 * _HEAD_START)[places].tolist()
        return tuple((self._keys[at], self._day(at, now), limit) for at, limit in zip(places, most, strict=True))

    def spend(self, arm: str, of: str, amount: float, now: int) -> Spend | None:
        at = self._places.get(arm)
        if at is None or self._budgets[at].of != of:
            return None
        return self._keys[at], self._day(at, now), max(-_LARGEST_AMOUNT, min(amount, _LARGEST_AMOUNT))

    def _day(self, at: int, now: int) -> int:
        return now // DAY_MS if self._budgets[at].per == "day" else 0
