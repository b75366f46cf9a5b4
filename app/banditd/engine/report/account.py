"""Sums by name and period. Rows are only appended, and now and then folded into one cell for each name and period."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from banditd.engine.catalogue.calendar import day_and_month
from banditd.engine.report.periods import HOUR_MS, MINUTE_MS, Periods
from banditd.records.objective import LARGEST_SUM
from banditd.records.state import State, Stateful

_MINUTES_KEPT_MS, _HOURS_KEPT_MS = 2 * HOUR_MS, 72 * HOUR_MS
_FEWEST_TO_FOLD = 2048


class Rows(NamedTuple):
    time: np.ndarray  # int64 [n]: any time within the period
    name: np.ndarray  # int32 [n]
    sums: np.ndarray  # float64 [n, columns]

    def where(self, chosen: np.ndarray) -> "Rows":
        return Rows(self.time[chosen], self.name[chosen], self.sums[chosen])


class _Numbers(dict[str, int]):
    def __missing__(self, name: str) -> int:
        number = self[name] = len(self)
        return number


class Account(Stateful):
    training = ("periods", "kept_from", "cells", "appended", "folded_at")

    def __init__(self, most_cells: int) -> None:
        self.periods = Periods()
        self.kept_from = 0
        """The days before this time have been dropped."""
        self.cells = self.appended = self.folded_at = 0
        self._most_cells, self._numbers = most_cells, _Numbers()
        self._parts = [Rows(np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros((0, 0)))]

    @property
    def rows(self) -> Rows:
        if len(self._parts) > 1:
            self._parts = [Rows(*map(np.concatenate, zip(*self._parts, strict=True)))]
        return self._parts[0]

    def take_columns(self, sources: Sequence[int]) -> None:
        """Each is the place of a present column, or -1 for a new one."""
        self._parts = [self.rows._replace(sums=np.pad(self.rows.sums, ((0, 0), (0, 1)))[:, sources])]

    def add(self, times: np.ndarray, names: Sequence[str], sums: np.ndarray, now: int, zone: str) -> None:
        rows = Rows(times, np.fromiter(map(self._numbers.__getitem__, names), np.int32, len(names)), sums)
        if (earliest := int(times.min())) < self.kept_from:
            rows, earliest = rows.where(times >= self.kept_from), self.kept_from
        self.periods.reach_back(max(min(earliest, now - _MINUTES_KEPT_MS), self.kept_from), zone)
        self._parts.append(rows)
        self.appended += len(times)
        # In proportion to the cells, so that folding costs each row the same however many there are.
        if self.appended >= max(_FEWEST_TO_FOLD, self.cells // 4) or now - self.folded_at >= HOUR_MS:
            self._fold(now, zone)

    def _fold(self, now: int, zone: str) -> None:
        tomorrow, edges = day_and_month(now, zone)[0].end, None
        coarser = (now, now), (now + HOUR_MS, now), (tomorrow, tomorrow)
        for hours_before, days_before in ((now - _MINUTES_KEPT_MS, now - _HOURS_KEPT_MS), *coarser):
            self.periods.widen(hours_before, max(days_before, 0), zone)
            if edges != self.periods.edges:
                edges, self._parts = list(self.periods.edges), [self._summed()]
            if len(self.rows.time) <= self._most_cells:
                break
        else:
            self.kept_from = self.periods.holding(int(self.rows.time[-self._most_cells - 1]))[1]
            self._parts = [self.rows.where(self.rows.time >= self.kept_from)]
        self.cells, self.appended, self.folded_at = len(self.rows.time), 0, now
        self._forget_unused_names()

    def _summed(self) -> Rows:
        """In order of time."""
        time, name, sums = self.rows
        time = self.periods.starts_of(time)
        keys = time // MINUTE_MS << 32 | name
        order = keys.argsort(kind="stable")
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        totals = np.add.reduceat(sums.take(order, 0), starts).clip(-LARGEST_SUM, LARGEST_SUM)
        return Rows(time[order[starts]], name[order[starts]], totals)

    def _forget_unused_names(self) -> None:
        used = np.flatnonzero(np.bincount(self.rows.name))
        if 2 * len(used) < len(self._numbers):
            names = list(self._numbers)
            self._numbers = _Numbers((names[old], new) for new, old in enumerate(used.tolist()))
            self._parts = [self.rows._replace(name=used.searchsorted(self.rows.name).astype(np.int32))]

    def between(self, since: int, until: int) -> dict[str, np.ndarray]:
        """Each name's sums. Both times are edges of periods."""
        _, name, sums = self.rows.where((since <= self.rows.time) & (self.rows.time < until))
        used, places = np.unique(name, return_inverse=True)
        totals, names = np.zeros((len(used), sums.shape[1])), list(self._numbers)
        np.add.at(totals, places, sums)
        return {names[number]: row for number, row in zip(used.tolist(), totals, strict=True)}

    def state(self, *, full: bool) -> State:
        return super().state(full=full) | {"names": list(self._numbers), "rows": self.rows._asdict()}

    def restore(self, state: State) -> None:
        super().restore({name: state[name] for name in self.training})
        self._numbers = _Numbers((name, number) for number, name in enumerate(state["names"]))
        self._parts = [Rows(**state["rows"])]
