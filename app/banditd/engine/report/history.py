"""Cells over time, in bounded memory: recent periods are short, and older ones longer."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from banditd.engine.report.cells import Cells
from banditd.estimators.arm_values import SHOWN
from banditd.records.state import State, Stateful

_SHORTEST_MS = 60_000
_MOST_PERIODS = 48
_USEFUL_OVERLAP = 0.25


@dataclass
class Period:
    first: int
    last: int
    """The times of its earliest and latest outcome."""
    cells: Cells

    def add(self, more: Cells, new_cells: bool) -> None:
        keys, sums = self.cells
        rows = np.searchsorted(keys, more.keys)
        is_known = keys.take(rows, mode="clip") == more.keys if len(keys) else np.zeros(len(rows), bool)
        sums[rows[is_known]] += more.sums[is_known]
        if new_cells and not is_known.all():
            rows, new = rows[~is_known], more.where(~is_known)
            self.cells = Cells(np.insert(keys, rows, new.keys), np.insert(sums, rows, new.sums, axis=0))


class History(Stateful):
    def __init__(self, most_bytes: int) -> None:
        self.periods: list[Period] = []
        self._most_bytes = most_bytes

    def add(self, times: np.ndarray, sums: np.ndarray, rows: np.ndarray, keys: np.ndarray, *, amends: bool) -> None:
        """`times` and `sums` are by outcome, and outcome `rows[i]` goes to the cell `keys[i]`.

        One that amends an outcome is passed over if that outcome's cell is gone.
        """
        times = times[rows]
        while len(times) and (self.periods or not amends):
            earliest = int(times.min())
            at = bisect_right([period.first for period in self.periods], earliest) - 1
            if not amends and (at < 0 or earliest >= self._end_of(at)):
                at += 1
                self.periods.insert(at, Period(earliest, earliest, Cells(keys[:0], sums[:0])))
            inside = times < max(self._end_of(at) if at >= 0 else self.periods[0].first, earliest + 1)
            if at >= 0:
                self.periods[at].last = max(self.periods[at].last, int(times[inside].max()))
                self.periods[at].add(Cells.summed(keys[inside], sums, rows[inside]), new_cells=not amends)
            times, keys, rows = times[~inside], keys[~inside], rows[~inside]
        self._shrink()

    def since(self, time: int | None) -> list[Period]:
        return [period for period in self.periods if time is None or period.last >= time]

    def change(self, changed: Callable[[Cells], Cells]) -> None:
        for period in self.periods:
            period.cells = changed(period.cells)

    def _end_of(self, at: int) -> int:
        end = max(self.periods[at].first + _SHORTEST_MS, self.periods[at].last + 1)
        return min(end, self.periods[at + 1].first) if at + 1 < len(self.periods) else end

    def _shrink(self) -> None:
        periods = self.periods
        while len(periods) > _MOST_PERIODS or sum(each.cells.sums.nbytes for each in periods) > self._most_bytes:
            if len(periods) == 1:
                cells = periods[0].cells
                most_shown = np.argsort(-cells.sums[:, SHOWN], kind="stable")[: len(cells.keys) * 3 // 4]
                periods[0].cells = cells.where(np.sort(most_shown))
                continue
            at = min(range(len(periods) - 1), key=self._blur_of_merging)
            older, newer = periods[at : at + 2]
            merged, sizes = Cells.merged([older.cells, newer.cells]), (len(older.cells.keys), len(newer.cells.keys))
            if len(periods) > _MOST_PERIODS or sum(sizes) - len(merged.keys) >= _USEFUL_OVERLAP * min(sizes):
                periods[at : at + 2] = [Period(older.first, newer.last, merged)]
            else:  # The arms keep changing, so only forgetting the oldest makes room.
                del periods[0]

    def _blur_of_merging(self, at: int) -> float:
        """The span of this period and the next, over their age."""
        first = self.periods[at].first
        return (self.periods[at + 1].last - first) / (self.periods[-1].last - first)

    def state(self, *, full: bool) -> State:
        return {"periods": [{"first": each.first, "last": each.last, **each.cells._asdict()} for each in self.periods]}

    def restore(self, state: State) -> None:
        self.periods = [
            Period(each["first"], each["last"], Cells(each["keys"], each["sums"])) for each in state["periods"]
        ]
