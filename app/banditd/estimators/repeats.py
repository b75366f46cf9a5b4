"""Finds how alike the outcomes of one unit are, in bounded memory and with no unit's id kept.

Each unit and arm hashes to a row of running sums, and to a sign. Two that share a row cancel on average, as in a
count sketch, so only a unit's own earlier outcomes add up.
"""

import zlib
from collections.abc import Sequence

import numpy as np

from banditd.records.state import Stateful

_ROW_BITS = 16
# Spreads a checksum's bits, which are too regular for ids that count up.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Repeats(Stateful):
    """Column 0 counts outcomes, and each other one has a metric."""

    training = ("rows", "totals")

    def __init__(self, metrics: int = 1) -> None:
        self.rows, self.totals = np.zeros((0, 1 + metrics)), np.zeros(1 + metrics)

    def combine(self, mix: np.ndarray) -> None:
        """`mix` is (metrics so far, metrics from now on): the weight of each of those in each of these."""
        self.rows = np.column_stack([self.rows[:, 0], self.rows[:, 1:] @ mix])
        self.totals = np.append(self.totals[0], self.totals[1:] @ mix)

    def add(
        self, units: Sequence[str | int | None], arms: Sequence[str], rewards: np.ndarray, *, amends: bool = False
    ) -> np.ndarray:
        """What each outcome adds to PAIRS and CROSS. With `amends`, they bring later metrics."""
        products = np.zeros((len(units), len(self.totals)))
        if not (known := [at for at, unit in enumerate(units) if unit is not None]):
            return products
        values = np.column_stack([np.full(len(known), float(not amends)), rewards[known]])
        self.totals = self.totals + values.sum(axis=0)
        if not amends:
            values[:, 1:] -= self.totals[1:] / self.totals[0]
        if not len(self.rows):
            self.rows = np.zeros((1 << _ROW_BITS, len(self.totals)))
        names = (f"{units[at]}\n{arms[at]}".encode(errors="replace") for at in known)
        hashes = np.fromiter(map(zlib.crc32, names), np.uint64, len(known)) * _MIXER >> np.uint64(63 - _ROW_BITS)
        order = hashes.argsort(kind="stable")
        rows, signs = np.divmod(hashes[order].astype(np.int64), 2)
        values = values[order] * (2 * signs - 1)[:, None]
        # Each outcome's earlier ones are those in its row's sums, and those before it in this batch.
        before = values.cumsum(axis=0) - values
        earlier = self.rows[rows] + before - before[rows.searchsorted(rows)]
        products[np.array(known)[order]] = 2 * values * earlier
        np.add.at(self.rows, rows, values)
        return products
