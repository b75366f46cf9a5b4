"""From predicted rewards to the probability of each arm."""

import math

import numpy as np
from scipy.special import log_ndtr

from banditd.features.jit import kernel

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
def inverse_gap(predicted: np.ndarray, sharpness: np.ndarray, bonus: np.ndarray) -> np.ndarray:
    """An arm's chance falls with how far it trails the best (Foster and Rakhlin, 2020). Shapes are [n, k].

    An exploration `bonus` beyond the best arm's narrows a gap but never reverses it, so an arm whose outcomes
    are still on their way cannot take the traffic.
    """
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
