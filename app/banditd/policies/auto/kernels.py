"""The parts of a member's passes that are not matrix products."""

import numpy as np

from banditd.features.jit import kernel
from banditd.policies.base import NEW_ARM

MOMENTUM, SQUARE_MEMORY = 0.9, 0.999


@kernel
def activate(units: np.ndarray, bias: np.ndarray) -> None:
    for row in range(units.shape[0]):
        for unit in range(units.shape[1]):
            units[row, unit] = max(units[row, unit] + bias[0, unit], np.float32(0))


@kernel
def activate_backward(back: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Masks `back` in place, and returns the bias's gradient."""
    bias = np.zeros((1, units.shape[1]), np.float32)
    for row in range(units.shape[0]):
        for unit in range(units.shape[1]):
            passed = back[row, unit] * np.float32(units[row, unit] > 0)
            back[row, unit] = passed
            bias[0, unit] += passed
    return bias


@kernel
def _affine(top: np.ndarray, weights: np.ndarray) -> float:
    total = weights[0]
    for unit in range(len(top)):
        total += top[unit] * weights[unit + 1]
    return total  # type: ignore[no-any-return]


@kernel
def by_arm(top: np.ndarray, arms: np.ndarray, table: np.ndarray) -> np.ndarray:
    log_odds = np.empty(arms.shape, np.float32)
    for row in range(arms.shape[0]):
        for place in range(arms.shape[1]):
            arm = arms[row, place]
            log_odds[row, place] = table[NEW_ARM, 0] + (0 if arm == NEW_ARM else _affine(top[row], table[arm]))
    return log_odds


@kernel
def by_arm_backward(
    top: np.ndarray, arms: np.ndarray, table: np.ndarray, error: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    gradient, back = np.zeros_like(table), np.zeros_like(top)
    for row in range(len(top)):
        slope, units, row_back = error[row, 0], top[row], back[row]
        gradient[NEW_ARM, 0] += slope
        arm = arms[row, 0]
        if arm != NEW_ARM:
            gradient[arm, 0] += slope
            own_gradient, own = gradient[arm, 1:], table[arm, 1:]
            for unit in range(len(units)):
                own_gradient[unit] += slope * units[unit]
                row_back[unit] = slope * own[unit]
    return gradient, back


@kernel
def adam(
    gradient: np.ndarray,
    weights: np.ndarray,
    average: np.ndarray,
    momentum: np.ndarray,
    square: np.ndarray,
    rate: float,
    decay: float,
    pull: float,
    averaging: float,
) -> None:
    f = np.float32
    step, kept, share = f(rate), f(1 - decay), f(averaging)
    # Values that fade for long would turn subnormal, which makes every later use of them very slow.
    tiny = f(1e-15)
    for row in range(weights.shape[0]):
        for at in range(weights.shape[1]):
            slope = gradient[row, at] + f(pull) * weights[row, at]
            moving = f(MOMENTUM) * momentum[row, at] + f(1 - MOMENTUM) * slope + tiny
            size = f(SQUARE_MEMORY) * square[row, at] + f(1 - SQUARE_MEMORY) * slope * slope + tiny * tiny
            weight = kept * weights[row, at] - step * moving / (np.sqrt(size) + f(1e-6))
            momentum[row, at], square[row, at], weights[row, at] = moving, size, weight
            average[row, at] += share * (weight - average[row, at])
