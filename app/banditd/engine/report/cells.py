"""A cell holds the sums of one arm, within one offer, at one level of one feature."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_BITS = 24
_MASK = (1 << _BITS) - 1


def keys_of(level: np.ndarray | int, offer: np.ndarray | int, arm: np.ndarray | int) -> np.ndarray:
    return np.asarray((np.asarray(level, np.int64) << _BITS | offer) << _BITS | arm)


class Cells(NamedTuple):
    keys: np.ndarray
    """In order, each once."""
    sums: np.ndarray
    """A row for each key, with the columns of estimators/arm_values.py."""

    @classmethod
    def summed(cls, keys: np.ndarray, sums: np.ndarray, rows: np.ndarray | None = None) -> "Cells":
        """`rows` gives each key's row of `sums`, where many share one."""
        order = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        return cls(keys[order[starts]], np.add.reduceat(sums.take(order if rows is None else rows[order], 0), starts))

    @classmethod
    def merged(cls, parts: Sequence["Cells"]) -> "Cells":
        return cls.summed(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def level(self) -> np.ndarray:
        return np.asarray(self.keys >> 2 * _BITS)

    @property
    def offer(self) -> np.ndarray:
        return np.asarray(self.keys >> _BITS & _MASK)

    @property
    def arm(self) -> np.ndarray:
        return np.asarray(self.keys & _MASK)

    def where(self, chosen: np.ndarray) -> "Cells":
        return Cells(self.keys[chosen], self.sums[chosen])

    def at(self, keys: np.ndarray) -> np.ndarray:
        """The sums of keys that it has."""
        return self.sums[np.searchsorted(self.keys, keys)]

    def by_arm(self) -> "Cells":
        return Cells.summed(keys_of(self.level, 0, self.arm), self.sums)

    def by_offer(self) -> "Cells":
        return Cells.summed(keys_of(self.level, self.offer, 0), self.sums)
