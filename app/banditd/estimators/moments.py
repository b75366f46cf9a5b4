"""Intervals for ratios of sums whose terms are skewed, as importance-weighted rewards are."""

import math
from typing import NamedTuple

import numpy as np

Z_95 = 1.959964


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Moments:
    """The sums of independent vectors, and of their products of two and of three entries."""

    def __init__(self, size: int) -> None:
        self.count = 0
        self.first, self.second, self.third = np.zeros(size), np.zeros((size,) * 2), np.zeros((size,) * 3)

    def add(self, vectors: np.ndarray) -> None:  # [n, size]
        self.count += len(vectors)
        self.first += vectors.sum(axis=0)
        self.second += vectors.T @ vectors
        self.third += np.tensordot(vectors[:, :, None] * vectors[:, None, :], vectors, (0, 0))

    def ratio(self, above: np.ndarray, below: np.ndarray) -> float:
        """`above` and `below` are the coefficients of two linear combinations of the entries."""
        return float(above @ self.first / (below @ self.first))

    def estimate(self, above: np.ndarray, below: np.ndarray, fall: float, rise: float, z: float = Z_95) -> Estimate:
        """`fall` and `rise` are how far one more vector could lie below and above the ratio."""
        value, total = self.ratio(above, below), float(below @ self.first)
        residual = above - value * below
        squares = max(float(self.second @ residual @ residual), 0.0)
        cubes = float(self.third @ residual @ residual @ residual)
        down, up = _margin(squares, -cubes, fall, z), _margin(squares, cubes, rise, z)
        return Estimate(value, value - down / total, value + up / total)


def _margin(squares: float, cubes: float, unseen: float, z: float) -> float:
    """How far above a sum its expectation may lie: the d with d² = z² squares + 2 d skew.

    As in Wilson's interval, the variance is the one that holds at the limit. `skew` is the Cornish-Fisher
    correction for a studentised sum. One term of size `unseen` joins the sample, since a rare, heavy term is
    most often absent from it.
    """
    squares, cubes = squares + unseen**2, cubes + unseen**3
    if not squares:
        return 0.0
    skew = (2 * z * z + 1) / 6 * cubes / squares
    return skew + math.sqrt(skew * skew + z * z * squares)
