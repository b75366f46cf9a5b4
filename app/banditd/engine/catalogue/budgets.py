"""What a decider knows of arms' and campaigns' budgets. The store has the true counts, and ceilings hold it to them."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from banditd.engine.catalogue.calendar import day_and_month
from banditd.engine.catalogue.in_flight import InFlight
from banditd.records.arms import IMPRESSIONS, SHOWINGS, Budget
from banditd.records.transaction import Amount, Count

NO_BUDGET = -1
# A paced budget is open while it is less than this share of a day ahead of an even pace. A commit may take it as far
# again, so that the store seldom has to refuse a decider whose counts are a moment old.
HEAD_START = 0.005
_LARGEST_AMOUNT = 1e30
_SHORTEST_HOLD_MS, _LONGEST_HOLD_MS = 250, 30_000
_ESTIMATES_A_MS = 20
# Besides what it has spent, a paced budget counts today's part of that, and one in money what `InFlight` needs.
_SPENT, _TODAY, _SHOWN, _COST, _DELAYS, _SQUARED_DELAYS = range(6)
_SUFFIXES = "", "+today", "+shown", "+cost", "+delays", "+squares"


class Charge(msgspec.Struct, array_like=True, gc=False):
    """One slot's part in one counter. A showing keeps these, so its spend is counted whatever becomes of its arm."""

    slot: int
    counter: str
    per: str
    period: int
    """0 for a total, or else the number of its first day."""
    amount: float
    """What was charged when it was shown."""
    of: str
    time: int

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


class Flight(NamedTuple):
    """A budget, and whose it is."""

    owner: str
    is_campaign: bool
    budget: Budget
    starts: float
    ends: float

    @property
    def counter(self) -> str:
        parts = (self.owner, self.budget.per, self.budget.of, *["campaign"] * self.is_campaign)
        return hashlib.blake2b(repr(parts).encode(), digest_size=10).hexdigest()

    @property
    def is_money(self) -> bool:
        return self.budget.of not in (IMPRESSIONS, SHOWINGS)

    @property
    def counts_today(self) -> bool:
        return bool(self.budget.pace) and self.budget.per != "day"


class Budgets:
    """A budget's place is its index in `flights`, and in the arrays that these methods return."""

    def __init__(self, flights: Sequence[Flight], rows: Mapping[str, int], of_rows: np.ndarray, zone: str) -> None:
        """`rows` is the catalogue's. `of_rows` is [2, rows]: the places of each arm's budget and its campaign's."""
        self.flights, self._rows, self._of_rows, self._zone = flights, rows, of_rows, zone
        self.counters = [flight.counter for flight in flights]
        self.limits = np.array([flight.budget.limit for flight in flights])
        self._dates = np.array([[flight.starts for flight in flights], [flight.ends for flight in flights]])
        self._per = np.array([("total", "day", "month").index(flight.budget.per) for flight in flights], np.intp)
        self._is_paced = np.array([each.counts_today or each.budget.per == "day" for each in flights], np.bool_)
        self._cells = {
            counter + _SUFFIXES[kind]: (kind, at)
            for at, (counter, flight) in enumerate(zip(self.counters, flights, strict=True))
            for kind in (_SPENT, *[_TODAY] * flight.counts_today, *range(_SHOWN, len(_SUFFIXES) * flight.is_money))
        }
        self.in_flight = {self.counters[at]: InFlight() for at, flight in enumerate(flights) if flight.is_money}
        self.uncounted = Uncounted()
        self._closed_rows: dict[bytes, np.ndarray] = {}
        self.forget_counts()

    def __len__(self) -> int:
        return len(self.counters)

    def take_over(self, old: "Budgets") -> None:
        self.uncounted = old.uncounted
        self.in_flight |= {counter: old.in_flight[counter] for counter in self.in_flight.keys() & old.in_flight.keys()}

    def forget_counts(self) -> None:
        shape = len(_SUFFIXES), len(self)
        self._periods, self._versions = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        self._amounts = np.zeros(shape)
        self.read_up_to = self.newest = 0
        """The transaction up to which every count has been read, and the latest that any count is from."""
        self._costs = np.array([not flight.is_money for flight in self.flights], np.float64)
        self._reserves, self._estimated_at = np.zeros(len(self)), 0
        self._moved = {self._cells[counter][1] for counter in self.in_flight}

    def update(self, counts: Iterable[Count]) -> None:
        for counter, period, amount, version in counts:
            if (cell := self._cells.get(counter)) is not None and version >= self._versions[cell]:
                self._amounts[cell], self._periods[cell], self._versions[cell] = amount, period, version
                self.newest = max(self.newest, version)
                if cell[0] >= _SHOWN:
                    self._moved.add(cell[1])

    def places_of(self, arm: str) -> list[int]:
        if (row := self._rows.get(arm)) is None or not self.counters:
            return []
        return [at for at in self._of_rows[:, row].tolist() if at != NO_BUDGET]

    def places_among(self, arms: Iterable[str]) -> set[int]:
        rows = [self._rows[arm] for arm in arms if arm in self._rows]
        return set(self._of_rows[:, rows].ravel().tolist()) - {NO_BUDGET}

    def open_rows(self, is_closed: np.ndarray) -> np.ndarray:  # bool [budgets] to bool [rows]
        """The arms that have none of these budgets. The result is shared."""
        if (rows := self._closed_rows.get(key := is_closed.tobytes())) is None:
            if len(self._closed_rows) > 8:
                self._closed_rows.clear()
            own, of_campaign = np.append(is_closed, False)[self._of_rows]
            rows = self._closed_rows[key] = ~(own | of_campaign)
        return rows

    def period_of(self, per: str, now: int) -> int:
        return 0 if per == "total" else day_and_month(now, self._zone)[per == "month"].number

    def periods(self, now: int) -> np.ndarray:  # int64 [2, budgets]
        """Of what is spent, and of today's part. Another decider's clock may already have begun later ones."""
        day, month = day_and_month(now, self._zone)
        own = np.array([[0, day.number, month.number], [day.number] * 3]).take(self._per, axis=1)
        periods: np.ndarray = np.maximum(self._periods[:_SHOWN], own)
        return periods

    def sums(self, now: int) -> np.ndarray:  # [2, budgets]: what is spent, and today's part
        return np.where(self._periods[:_SHOWN] < self.periods(now), 0.0, self._amounts[:_SHOWN])

    def spent_by_owner(self, now: int, *, campaigns: bool = False) -> dict[str, float]:
        pairs = zip(self.flights, self.sums(now)[_SPENT].tolist(), strict=True)
        return {flight.owner: spent for flight, spent in pairs if flight.is_campaign == campaigns}

    def used_up(self, now: int) -> np.ndarray:  # bool [budgets]
        return np.asarray(self.sums(now)[_SPENT] >= self.limits)

    def withheld(self, now: int) -> np.ndarray:  # bool [budgets]
        sums, (_, reserves) = self.sums(now), self.expected(now)
        is_ahead = sums[_SPENT] + reserves >= self.allowances(sums, now, HEAD_START)
        return np.asarray(is_ahead | (now < self.uncounted.until))

    def expected(self, now: int) -> tuple[np.ndarray, np.ndarray]:
        """What one more showing is taken to cost, and what is kept back for those in flight."""
        moved, self._moved = self._moved, set()
        if self.in_flight and now >= self._estimated_at + len(self.in_flight) // _ESTIMATES_A_MS:
            moved, self._estimated_at = {*moved.copy(), *self._reserves.nonzero()[0].tolist()}, now
        for at in list(moved):
            shown, *sums = self._amounts[_SHOWN:, at].tolist()
            (flying := self.in_flight[self.counters[at]]).note(now, shown)
            self._costs[at], self._reserves[at] = flying.estimate(now, *sums)
        return self._costs, self._reserves

    def allowances(self, sums: np.ndarray, now: int, lead: float) -> np.ndarray:
        """Each midnight, what is left of a paced budget is spread anew over the time that is left."""
        day, month = day_and_month(now, self._zone)
        first = self._dates[0].clip(day.start, day.end)
        last = np.minimum(self._dates[1], np.array([np.inf, day.end, month.end])[self._per])
        ahead = lead * (np.minimum(last, day.end) - first)
        elapsed = ((now - first + ahead) / np.maximum(last - first, 1)).clip(0, 1)
        before = np.where(self._per == 1, 0.0, sums[_SPENT] - sums[_TODAY])
        paced = np.minimum(before + (self.limits - before) * elapsed, self.limits)
        return np.where(self._is_paced, paced, self.limits)

    def campaign_rooms(self, arms: Iterable[str], slots: int, now: int) -> dict[str, int]:
        """How many slots each of these arms' campaigns can still pay for, where that is fewer than `slots`."""
        places = [at for at in self.places_among(arms) if self.flights[at].is_campaign] if self.counters else []
        if not places:
            return {}
        costs, reserves = self.expected(now)
        left = (self.limits - self.sums(now)[_SPENT] - reserves)[places] / np.maximum(costs[places], 1e-300)
        rooms = np.ceil(left.clip(1, slots)).astype(int).tolist()
        return {self.flights[at].owner: room for at, room in zip(places, rooms, strict=True) if room < slots}

    def charges(self, at: int, slot: int, amount: float, periods: Sequence[int], now: int) -> list[Charge]:
        flight, counter = self.flights[at], self.counters[at]
        charges = [Charge(slot, counter, flight.budget.per, periods[_SPENT], amount, flight.budget.of, now)]
        if flight.counts_today:
            charges.append(
                Charge(slot, counter + _SUFFIXES[_TODAY], "day", periods[_TODAY], amount, flight.budget.of, 0)
            )
        return charges

    def shown(self, at: int) -> Amount:
        """For each showing of a budget in money."""
        return Amount(self.counters[at] + _SUFFIXES[_SHOWN], 0, 1)

    def spends(self, arm: str, charges: Iterable[Charge], metric: str, value: float, now: int) -> list[Amount]:
        """A metric is spent from the budgets that the arm had when it was shown, and from those that it has now."""
        if metric in (IMPRESSIONS, SHOWINGS):
            return []
        amount, earlier = max(-_LARGEST_AMOUNT, min(value, _LARGEST_AMOUNT)), [c for c in charges if c.of == metric]
        periods = {each.counter: max(each.period, self.period_of(each.per, now)) for each in earlier}
        for at in self.places_of(arm):
            if self.flights[at].budget.of == metric:
                present = self.charges(at, 0, 0, self.periods(now)[:, at].tolist(), now)
                periods |= {each.counter: each.period for each in present}
        amounts = [Amount(counter, period, amount) for counter, period in periods.items()]
        for each in earlier:
            if each.time and amount > 0:
                delay = max(now - each.time, 0)
                amounts += [
                    Amount(each.counter + _SUFFIXES[_COST + power], 0, amount * delay**power) for power in range(3)
                ]
        return amounts

    def corrections(self, wanted: Mapping[str, float], now: int, *, is_campaign: bool) -> list[Amount]:
        """What brings these owners' spend to these amounts. Whatever is spent meanwhile is added on top."""
        periods, sums, amounts = self.periods(now), self.sums(now), list[Amount]()
        for at, flight in enumerate(self.flights):
            if flight.is_campaign != is_campaign or flight.owner not in wanted:
                continue
            counter, (spent, today) = self.counters[at], sums[:, at].tolist()
            amounts.append(Amount(counter, int(periods[_SPENT, at]), change := wanted[flight.owner] - spent))
            # A mistaken cost would otherwise go on holding the budget back, through its pace and its estimate.
            if change < 0 and flight.counts_today:
                amounts.append(Amount(counter + _SUFFIXES[_TODAY], int(periods[_TODAY, at]), max(change, -today)))
            if change < 0 and flight.is_money:
                pairs = zip(_SUFFIXES[_SHOWN:], self._amounts[_SHOWN:, at].tolist(), strict=True)
                amounts += [Amount(counter + suffix, 0, -amount) for suffix, amount in pairs]
        return amounts
