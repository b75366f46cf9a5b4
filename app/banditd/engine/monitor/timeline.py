"""Mean reward over time, in buckets that widen as the bandit ages."""

import msgspec
import numpy as np

_BUCKETS = 60
# About 4.5 hours. Past 11 days, the oldest buckets are dropped instead.
_WIDEST_MS = 1000 << 14


class Point(msgspec.Struct, array_like=True):
    start: int
    outcomes: int
    policy: float | None
    baseline: float | None
    """The mean reward of each side."""
    baseline_outcomes: int | None = None
    deviation: float | None = None
    """Of the rewards of both sides. Format 1 had neither of the last two."""


class Timeline(msgspec.Struct):
    width_ms: int = 1000
    buckets: dict[int, list[float]] = {}
    """The policy's count and sum, then the baseline's."""
    squares: dict[int, float] = {}

    def add(self, times: np.ndarray, rewards: np.ndarray, by_baseline: np.ndarray) -> None:
        indices, places = np.unique(times // self.width_ms, return_inverse=True)
        terms = ~by_baseline, rewards * ~by_baseline, by_baseline, rewards * by_baseline
        columns = [np.bincount(places, each).tolist() for each in (*terms, np.minimum(abs(rewards), 1e100) ** 2)]
        for start, *sums, squares in zip((indices * self.width_ms).tolist(), *columns, strict=True):
            index = start // self.width_ms  # The buckets may have widened since the row before.
            self.buckets[index] = list(map(sum, zip(self.buckets.get(index, [0.0] * 4), sums, strict=True)))
            self.squares[index] = self.squares.get(index, 0.0) + squares
            self._shrink()

    def _shrink(self) -> None:
        while max(self.buckets) - min(self.buckets) >= _BUCKETS:
            if self.width_ms == _WIDEST_MS:
                self.squares.pop(min(self.buckets), None)
                del self.buckets[min(self.buckets)]
                continue
            merged: dict[int, list[float]] = {}
            for index, sums in self.buckets.items():
                merged[index // 2] = list(map(sum, zip(sums, merged.get(index // 2, [0.0] * 4), strict=True)))
            self.squares = {at: self.squares.get(2 * at, 0.0) + self.squares.get(2 * at + 1, 0.0) for at in merged}
            self.width_ms, self.buckets = 2 * self.width_ms, merged

    def points(self) -> list[Point]:
        points = []
        for index, sums in sorted(self.buckets.items()):
            count, total, deviation = sums[0] + sums[2], sums[1] + sums[3], None
            if index in self.squares:
                deviation = _mean(1, max(self.squares[index] / count - min(abs(total / count), 1e100) ** 2, 0) ** 0.5)
            means = _mean(*sums[:2]), _mean(*sums[2:])
            points.append(Point(index * self.width_ms, int(count), *means, int(sums[2]), deviation))
        return points


def _mean(count: float, total: float) -> float | None:
    return float(f"{total / count:.4g}") if count else None
