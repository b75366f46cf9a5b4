"""The distribution of each numeric feature, learned from the values seen so far."""

import numpy as np

from banditd.features.jit import kernel
from banditd.features.rows import grown
from banditd.records.state import Stateful

INTERVALS = 80
"""Quantiles are kept at this many equal steps, so 5, 8, 10, 16 or 20 bins fall on them."""
_LEVELS = np.linspace(0, 1, INTERVALS + 1)
_SAMPLE = 2048
_REFIT_GROWTH = 1.5
# Moving the quantiles disturbs every model built on them. Once the sample is full they move only
# when they are wrong by more than sampling noise: this share of the values.
_TOLERATED_SHIFT = 0.06


class Scales(Stateful):
    serving = ("quantiles", "centre", "spread")
    training = ("sample", "seen", "refit_at", "fitted_on")

    def __init__(self) -> None:
        self.quantiles = np.zeros((0, INTERVALS + 1), np.float32)
        self.centre = np.zeros(0)
        self.spread = np.ones(0)
        self.sample = np.zeros((0, _SAMPLE), np.float32)
        self.seen = np.zeros(0, np.int64)
        self.refit_at = np.zeros(0, np.int64)
        self.fitted_on = np.zeros(0, np.int64)

    def grow(self, count: int) -> None:
        for name in self.serving + self.training:
            setattr(self, name, grown(getattr(self, name), count, fill=int(name in ("spread", "refit_at"))))

    def observe(self, scales: np.ndarray, values: np.ndarray) -> None:
        """`scales[i]` is the scale that `values[i]` belongs to, or negative for none."""
        if _add_to_samples(scales, values, self.sample, self.seen, self.refit_at):
            for scale in np.flatnonzero(self.seen >= self.refit_at):
                self._refit(int(scale))

    def _refit(self, scale: int) -> None:
        seen = int(self.seen[scale])
        self.refit_at[scale] = int(seen * _REFIT_GROWTH) + 1
        sample = np.sort(self.sample[scale, :seen]).astype(np.float64)
        if self.fitted_on[scale] >= _SAMPLE and self._shift(scale, sample) < _TOLERATED_SHIFT:
            return
        self.fitted_on[scale] = seen
        quantiles = sample[np.rint(_LEVELS * (len(sample) - 1)).astype(int)]
        self.quantiles[scale] = quantiles
        # An outlier must not flatten all other values, but a rare flag is nothing but outliers.
        trimmed = sample.clip(quantiles[1], quantiles[-2]) if quantiles[1] < quantiles[-2] else sample
        self.centre[scale] = trimmed.mean()
        self.spread[scale] = trimmed.std() or abs(sample[0]) or 1.0

    def _shift(self, scale: int, sample: np.ndarray) -> float:
        below = np.searchsorted(sample, self.quantiles[scale], "left") / len(sample)
        up_to = np.searchsorted(sample, self.quantiles[scale], "right") / len(sample)
        return float(np.maximum(below - _LEVELS, _LEVELS - up_to).max())


@kernel
def _add_to_samples(
    scales: np.ndarray, values: np.ndarray, sample: np.ndarray, seen: np.ndarray, refit_at: np.ndarray
) -> bool:
    """Reservoir sampling, with a hash of the count for its randomness. Says whether a refit is due."""
    due = False
    for at in range(len(scales)):
        scale = scales[at]
        if scale < 0:
            continue
        place = seen[scale]
        if place >= sample.shape[1]:
            mixed = np.uint64(place) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
            place = np.int64(mixed >> np.uint64(11)) % (place + 1)
        if place < sample.shape[1]:
            sample[scale, place] = values[at]
        seen[scale] += 1
        due |= seen[scale] >= refit_at[scale]
    return due
