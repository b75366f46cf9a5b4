"""Time cut into periods with no gaps: days, then hours, then minutes. Periods only ever merge."""

from itertools import groupby

import numpy as np

from banditd.engine.catalogue.calendar import day_and_month
from banditd.records.state import Stateful

MINUTE_MS, HOUR_MS = 60_000, 3_600_000


class Periods(Stateful):
    training = ("edges", "days_until")

    def __init__(self) -> None:
        self.edges: list[int] = []
        """Where each day and hour begins, and last where the minutes do."""
        self.days_until = 0

    def reach_back(self, time: int, zone: str) -> None:
        self.edges = self.edges or [self._around(time, zone)[0]]
        while time < self.edges[0]:
            self.edges.insert(0, self._around(self.edges[0] - 1, zone)[0])

    def widen(self, hours_before: int, days_before: int, zone: str) -> None:
        """Merges the hours, and the days, that are over by these times."""
        final, self.days_until = self.days_until, max(self.days_until, day_and_month(days_before, zone)[0].start)
        while (end := self._around(self.edges[-1], zone)[1]) <= max(hours_before, self.days_until):
            self.edges.append(end)
        hours = [edge for edge in self.edges[:-1] if final <= edge < self.days_until]
        merged = {edge for _, day in groupby(hours, lambda at: day_and_month(at, zone)[0]) for edge in list(day)[1:]}
        self.edges = [edge for edge in self.edges if edge not in merged]

    def _around(self, time: int, zone: str) -> tuple[int, int]:
        day = day_and_month(time, zone)[0]
        if time < self.days_until:
            return day.start, day.end
        start = time - (time - day.start) % HOUR_MS  # A zone's hours may begin at half past.
        return start, min(start + HOUR_MS, day.end)

    def starts_of(self, times: np.ndarray) -> np.ndarray:
        edges = np.array(self.edges)
        return np.where(times < edges[-1], edges[edges.searchsorted(times, "right") - 1], times - times % MINUTE_MS)

    def holding(self, time: int) -> tuple[int, int]:
        """The start and the end of this time's period."""
        if self.edges and self.edges[0] <= time < self.edges[-1]:
            after = int(np.searchsorted(self.edges, time, "right"))
            return self.edges[after - 1], self.edges[after]
        start = time - time % MINUTE_MS
        return start, start + MINUTE_MS

    def nearest_edge(self, time: int) -> int:
        start, end = self.holding(time)
        return start if time - start < end - time else end
