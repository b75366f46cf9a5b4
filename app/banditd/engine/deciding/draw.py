"""The one place where an arm is drawn, which makes every reported propensity true."""

from typing import NamedTuple

import numpy as np

from banditd.features.jit import kernel


class InvalidDistribution(ArithmeticError):
    pass


class Choice(NamedTuple):
    arm: int
    """An index into the offer."""
    probabilities: list[float]
    scores: list[float]
    trace: list[float]


class Draws(NamedTuple):
    probabilities: np.ndarray  # [n, k]: with the floor mixed in
    chosen: np.ndarray  # [n]
    by_floor: np.ndarray  # bool [n]


def draw(probabilities: np.ndarray, floor: float, rng: np.random.Generator) -> Draws:
    """Check a policy's [n, k] probabilities, spread the share `floor` evenly, and draw."""
    mixed = np.array(probabilities, np.float64, order="C")
    chosen, by_floor = np.empty(len(mixed), np.int64), np.empty(len(mixed), np.bool_)
    if not _check_mix_and_draw(mixed, float(floor), rng.random((len(mixed), 2)), chosen, by_floor):
        raise InvalidDistribution("The policy's probabilities are negative, not finite, or do not sum to 1.")
    return Draws(mixed, chosen, by_floor)


@kernel
def _check_mix_and_draw(
    probabilities: np.ndarray, floor: float, noise: np.ndarray, chosen: np.ndarray, by_floor: np.ndarray
) -> bool:
    count, arms = probabilities.shape
    for row in range(count):
        total = 0.0
        for arm in range(arms):
            if not probabilities[row, arm] >= 0:
                return False
            total += probabilities[row, arm]
        if not abs(total - 1) < 1e-5:
            return False
        by_floor[row] = noise[row, 0] < floor
        left = noise[row, 1]
        for arm in range(arms):
            own = probabilities[row, arm] / total
            chance = 1 / arms if by_floor[row] else own
            if left >= 0 and chance > 0:
                chosen[row] = arm
                left -= chance
            probabilities[row, arm] = min((1 - floor) * own + floor / arms, 1.0)
    return True
