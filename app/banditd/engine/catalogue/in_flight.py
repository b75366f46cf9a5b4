"""What the showings of a budget in money are still expected to cost, before their rewards have come.

A budget's counters give how many showings it has had, what they have cost, and how long those costs took to arrive.
Showings younger than that delay are in flight, and the older ones give the cost of a showing.
"""

import math
from bisect import bisect_right

# A budget keeps back this many times the expected cost. So it closes in on its limit from below, half of the way with
# each round of rewards, and neither chance nor a poor estimate takes it far past.
MARGIN = 2.0
# A third of a showing's cost is taken to come this many deviations after the mean delay. The costs that have arrived
# are the quick ones, so their delays understate the rest, most of all at a budget's start.
_DEVIATIONS = 1, 2, 4
_GAP_OF_AGE, _POINTS_TO_THIN = 1 / 8, 512


class InFlight:
    """One process's record of when a budget's count of showings grew."""

    def __init__(self) -> None:
        self._times: list[int] = []
        self._counts: list[float] = []

    def note(self, now: int, shown: float) -> None:
        if self._times and shown < self._counts[-1]:  # Its spend was corrected, or the store lost some writes.
            self._times, self._counts = [], []
        if not self._times:
            self._times, self._counts = [0], [shown]
        elif self._times[-1] >= now and len(self._times) > 1:
            self._counts[-1] = shown
        elif shown > self._counts[-1]:
            self._times.append(now)
            self._counts.append(shown)
            if len(self._times) > _POINTS_TO_THIN:
                self._thin(now)

    def _thin(self, now: int) -> None:
        kept = [0]
        for at in range(1, len(self._times)):
            if self._times[at] - self._times[kept[-1]] >= _GAP_OF_AGE * (now - self._times[at]):
                kept.append(at)
        self._times, self._counts = [self._times[at] for at in kept], [self._counts[at] for at in kept]

    def _shown_by(self, time: float) -> float:
        return self._counts[max(bisect_right(self._times, time) - 1, 0)]

    def estimate(self, now: int, cost: float, delays: float, squared_delays: float) -> tuple[float, float]:
        """What to keep back for one more showing, and for those in flight. The delays are sums, weighted by cost."""
        if cost <= 0 or not self._times:
            return 0.0, 0.0
        mean = delays / cost
        spread = math.sqrt(max(squared_delays / cost - mean * mean, 0.0))
        matured = [self._shown_by(now - mean - deviations * spread) for deviations in _DEVIATIONS]
        # Before any showing is that old, the first ones stand for those that have been paid for.
        each = MARGIN * cost / (matured[0] or next(filter(None, self._counts), 1.0))
        return each, each * (self._counts[-1] - sum(matured) / len(matured))
