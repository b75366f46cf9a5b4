"""From predicted rewards to the probability of each arm."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from banditd.features.jit import kernel
from banditd.features.rows import grown
from banditd.records.state import State, Stateful

# An arm starts as if it had had one outcome, missed by half the range of the rewards.
_FIRST_SQUARED_ERROR = 0.25
# Larger errors come from rare, large rewards or losses, which are dear to explore.
_LARGEST_NOISE = 0.1
_STEPS = 16
_TAIL, _POINTS_A_DEVIATION = 8.0, 64
_LOG_NORMAL_CDF = log_ndtr(np.arange(-_TAIL, _TAIL + 1, 1 / _POINTS_A_DEVIATION))


@kernel
def chance_of_being_best(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """For independent normals, [n, k]. It is Thompson sampling's probability, integrated and not drawn.

    The best value falls in one of a few steps. Within a step, each arm is credited with its share of the rise in the
    logarithm of the chance that all are lower.
    """
    count, arms = mean.shape
    chances, before, rise = np.zeros((count, arms)), np.empty(arms), np.empty(arms)
    for row in range(count):
        low = high = -np.inf
        for arm in range(arms):
            low = max(low, mean[row, arm] - 3 * deviation[row, arm] - 1e-6)
            high = max(high, mean[row, arm] + 4.5 * deviation[row, arm] + 1e-6)
        below = 0.0
        for step in range(_STEPS + 1):
            # Steps are finest at the low end, where arms that are known precisely compete.
            level, log_below, total_rise = low + (high - low) * (step / _STEPS) ** 2.5, 0.0, 1e-300
            for arm in range(arms):
                distance = min(max((level - mean[row, arm]) / (deviation[row, arm] + 1e-7), -_TAIL), _TAIL)
                point = (distance + _TAIL) * _POINTS_A_DEVIATION
                at = int(point)
                own = _LOG_NORMAL_CDF[at] + (point - at) * (_LOG_NORMAL_CDF[at + 1] - _LOG_NORMAL_CDF[at])
                rise[arm], before[arm] = max(own - before[arm], 0.0) if step else 0.0, own
                log_below += own
                total_rise += rise[arm]
            gained, below = max(math.exp(log_below) - below, 0.0), math.exp(log_below)
            for arm in range(arms):
                chances[row, arm] += gained * rise[arm] / total_rise
        chances[row] /= chances[row].sum()
    return chances


@kernel
def moved(log_odds: np.ndarray, mean: np.ndarray, target: np.ndarray) -> np.ndarray:
    """By as much as would take the rewards `mean` to `target`. All are [n, k]."""
    result = np.empty_like(log_odds)
    for row in range(len(result)):
        for arm in range(result.shape[1]):
            old, new = mean[row, arm], min(max(target[row, arm], 1e-9), 1 - 1e-9)
            result[row, arm] = log_odds[row, arm] + math.log(new / (1 - new)) - math.log(old / (1 - old))
    return result


def inverse_gap(predicted: np.ndarray, sharpness: np.ndarray | float, bonus: np.ndarray) -> np.ndarray:
    """An arm's chance falls with how far it trails the best (Foster and Rakhlin, 2020). Shapes are [n, k].

    An exploration `bonus` beyond the best arm's narrows a gap but never reverses it, so an arm whose outcomes
    are still on their way cannot take the traffic.
    """
    each = sharpness if isinstance(sharpness, np.ndarray) else np.full(predicted.shape, sharpness)
    return _inverse_gap(predicted, each, bonus)


@kernel
def _inverse_gap(predicted: np.ndarray, sharpness: np.ndarray, bonus: np.ndarray) -> np.ndarray:
    probabilities, arms = np.zeros(predicted.shape), predicted.shape[1]
    for row in range(len(predicted)):
        top, tied, top_bonus, left = predicted[row].max(), 0.0, 0.0, 1.0
        for arm in range(arms):
            if predicted[row, arm] == top:
                tied, top_bonus = tied + 1, top_bonus + bonus[row, arm]
        for arm in range(arms):
            if predicted[row, arm] != top:
                gap = max(top - predicted[row, arm] - max(bonus[row, arm] - top_bonus / tied, 0.0), 0.0)
                probabilities[row, arm] = 1 / (arms * (1 + sharpness[row, arm] * gap))
                left -= probabilities[row, arm]
        for arm in range(arms):
            probabilities[row, arm] += (predicted[row, arm] == top) * left / tied
    return probabilities


class _Standing(NamedTuple):
    """Each is [arm rows]."""

    noise: np.ndarray
    certainty: np.ndarray


class TrackRecord(Stateful):
    """How often each arm was tried, and how wrong its predictions were.

    It is kept by arm because one arm with a constant reward, such as "show nothing", is predicted
    perfectly, and must not make the bandit sure of the others.
    """

    serving = ("tries", "squared_error")

    def __init__(self) -> None:
        self.tries, self.squared_error = np.zeros(1), np.zeros(1)  # [arm rows]
        self._known: _Standing | None = None

    def reset(self, arm_row: int) -> None:
        self.tries, self.squared_error = grown(self.tries, arm_row + 1), grown(self.squared_error, arm_row + 1)
        self.tries[arm_row] = self.squared_error[arm_row] = 0
        self._known = None

    def restart(self) -> None:
        self.tries[:] = self.squared_error[:] = 0
        self._known = None

    def observe(self, arms: np.ndarray, errors: np.ndarray) -> None:
        np.add.at(self.tries, arms, 1)
        np.add.at(self.squared_error, arms, errors * errors)
        self._known = None

    def restore(self, state: State) -> None:
        super().restore(state)
        self._known = None

    @property
    def _standing(self) -> _Standing:
        if self._known is None:
            noise = np.minimum(np.sqrt((_LARGEST_NOISE**2 + self.squared_error) / (1 + self.tries)), _LARGEST_NOISE)
            self._known = _Standing(noise, (1 + self.tries) / np.sqrt(_FIRST_SQUARED_ERROR + self.squared_error))
        return self._known

    def noise(self, arms: np.ndarray) -> np.ndarray:
        """The typical error of each arm's predictions."""
        return self._standing.noise.take(arms)

    def certainty(self, arms: np.ndarray, *, pooled: bool) -> np.ndarray | float:
        """One over the standard error of each arm's mean reward. Arms that share features share a record."""
        if not pooled:
            return self._standing.certainty.take(arms)
        tries, error = self.tries.sum() / arms.shape[1], self.squared_error.sum() / arms.shape[1]
        return float((1 + tries) / math.sqrt(_FIRST_SQUARED_ERROR + error))

    def untried(self, arms: np.ndarray, weight: float) -> np.ndarray:
        """A bonus that fades with each arm's tries."""
        return _untried(self.tries, arms, float(weight))


@kernel
def _untried(tries: np.ndarray, arms: np.ndarray, weight: float) -> np.ndarray:
    bonus = np.empty(arms.shape)
    for row in range(arms.shape[0]):
        for place in range(arms.shape[1]):
            bonus[row, place] = weight / (weight + 1 + tries[arms[row, place]])
    return bonus
