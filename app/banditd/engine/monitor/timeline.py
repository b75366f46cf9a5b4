"""Mean reward over time, in buckets that widen as the bandit ages."""

import msgspec

_BUCKETS = 60
# About 4.5 hours. Past 11 days, the oldest buckets are dropped instead.
_WIDEST_MS = 1000 << 14

Point = tuple[int, int, float | None, float | None]
"""A bucket's start and outcomes, and the mean rewards of the policy and of the baseline."""


class Timeline(msgspec.Struct):
    width_ms: int = 1000
    buckets: dict[int, list[float]] = {}
    """The policy's count and sum, then the baseline's."""

    def add(self, time: int, reward: float, by_baseline: bool) -> None:
        known = self.buckets.get(time // self.width_ms)
        sums = known or self.buckets.setdefault(time // self.width_ms, [0.0] * 4)
        sums[2 * by_baseline] += 1
        sums[2 * by_baseline + 1] += reward
        if not known:
            self._shrink()

    def _shrink(self) -> None:
        while max(self.buckets) - min(self.buckets) >= _BUCKETS:
            if self.width_ms == _WIDEST_MS:
                del self.buckets[min(self.buckets)]
                continue
            merged: dict[int, list[float]] = {}
            for index, sums in self.buckets.items():
                merged[index // 2] = list(map(sum, zip(sums, merged.get(index // 2, [0.0] * 4), strict=True)))
            self.width_ms, self.buckets = 2 * self.width_ms, merged

    def points(self) -> list[Point]:
        return [
            (index * self.width_ms, int(sums[0] + sums[2]), _mean(*sums[:2]), _mean(*sums[2:]))
            for index, sums in sorted(self.buckets.items())
        ]


def _mean(count: float, total: float) -> float | None:
    return float(f"{total / count:.4g}") if count else None
