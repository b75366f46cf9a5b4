"""Percentiles of any number of durations in fixed memory."""

import numpy as np

# From 100 ns to 1,000 s, in buckets 1% wide.
_SHORTEST_SECONDS, _GROWTH, _BUCKETS = 1e-7, 1.01, 2315


class Latencies:
    def __init__(self) -> None:
        self._counts = np.zeros(_BUCKETS, np.int64)

    def add(self, seconds: np.ndarray) -> None:
        buckets = np.log(np.maximum(seconds / _SHORTEST_SECONDS, 1)) / np.log(_GROWTH)
        self._counts += np.bincount(np.minimum(buckets.astype(int), _BUCKETS - 1), minlength=_BUCKETS)

    def percentile_ms(self, percent: float) -> float:
        reached = self._counts.cumsum()
        bucket = int(np.searchsorted(reached, reached[-1] * percent / 100))
        return float(1000 * _SHORTEST_SECONDS * _GROWTH ** (bucket + 0.5))
