"""The member of `auto` that knows what it has not seen: an exact ridge regression for each arm.

One large loss moves it at once, where a network needs several, and its covariance tells the contexts that an
arm was tried in from those it was not. That takes the square of the inputs for each arm, so it serves
small problems only.
"""

import numpy as np

from banditd.features.jit import kernel
from banditd.features.rows import grown
from banditd.policies.base import NEW_ARM
from banditd.records.state import Stateful

MOST_COVARIANCES = 2**17
# Prior variances, as multiples of the noise's. The intercept is all but free, so rewards may have any offset.
_INTERCEPT_VARIANCE, _WEIGHT_VARIANCE = 1e6, 0.2


class Ridge(Stateful):
    """Inputs are [n, d], without the intercept's column. It learns unscaled rewards, as their range moves."""

    serving = ("weights", "covariance")

    def __init__(self) -> None:
        self.weights = np.zeros((1, 1))  # [arm rows, 1 + d]. The row NEW_ARM is the mean of the others.
        self.covariance = np.zeros((1, 1, 1))  # [arm rows, 1 + d, 1 + d]

    @property
    def retired(self) -> bool:
        return not self.weights.size

    def retire(self) -> None:
        self.weights, self.covariance = np.zeros((0, 0)), np.zeros((0, 0, 0))

    def fit_inputs(self, inputs: int) -> None:
        self._grow(len(self.weights), 1 + inputs)

    def reset_arm(self, arm_row: int) -> None:
        self._grow(max(arm_row + 1, len(self.weights)), self.weights.shape[1])
        if not self.retired:
            self.weights[arm_row], self.covariance[arm_row] = 0, _prior(self.weights.shape[1])

    def restart(self) -> None:
        for arm_row in range(1, len(self.weights)):
            self.reset_arm(arm_row)

    def _grow(self, arm_rows: int, width: int) -> None:
        known_rows, known = self.weights.shape
        if self.retired or arm_rows * width * width > MOST_COVARIANCES:
            self.retire()
        elif arm_rows > known_rows or width > known:
            covariance = np.tile(_prior(width), (arm_rows, 1, 1))
            covariance[:known_rows, :known, :known], covariance[NEW_ARM] = self.covariance, 0
            self.weights, self.covariance = grown(grown(self.weights, arm_rows), width, 1), covariance

    def predict(
        self, inputs: np.ndarray, arms: np.ndarray, lowest: float, highest: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """For arms [n, k]: the rewards scaled to [0, 1], and their standard errors as multiples of the noise."""
        return _predict(inputs, arms, self.weights, self.covariance, lowest, highest)

    def learn(self, inputs: np.ndarray, arms: np.ndarray, rewards: np.ndarray) -> None:
        _update(inputs, arms, rewards, self.weights, self.covariance)
        self.weights[NEW_ARM] = self.weights[1:].mean(axis=0)


def _prior(width: int) -> np.ndarray:
    return np.diag([_INTERCEPT_VARIANCE] + [_WEIGHT_VARIANCE] * (width - 1))


@kernel
def _dot(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for at in range(len(left)):
        total += left[at] * right[at]
    return total


@kernel
def _predict(
    inputs: np.ndarray, arms: np.ndarray, weights: np.ndarray, covariance: np.ndarray, lowest: float, highest: float
) -> tuple[np.ndarray, np.ndarray]:
    rewards, novelty, x = np.empty(arms.shape), np.empty(arms.shape), np.ones(weights.shape[1])
    present = np.zeros(len(x), np.int64)
    for row in range(len(arms)):
        count = 1
        for at in range(1, len(x)):
            x[at], present[count] = inputs[row, at - 1], at
            count += x[at] != 0
        for place in range(arms.shape[1]):
            arm, variance = arms[row, place], 0.0
            for at in present[:count]:
                variance += x[at] * _dot(covariance[arm, at], x)
            rewards[row, place] = min(max((_dot(weights[arm], x) - lowest) / (highest - lowest), 0.0), 1.0)
            novelty[row, place] = np.sqrt(max(variance, 0.0))
    return rewards, novelty


@kernel
def _update(
    inputs: np.ndarray, arms: np.ndarray, rewards: np.ndarray, weights: np.ndarray, covariance: np.ndarray
) -> None:
    """Recursive least squares."""
    x, gain = np.ones(weights.shape[1]), np.empty(weights.shape[1])
    for row in range(len(arms)):
        x[1:] = inputs[row]
        own, spread = weights[arms[row]], covariance[arms[row]]
        for at in range(len(x)):
            gain[at] = _dot(spread[at], x)
        error, root = rewards[row] - _dot(own, x), np.sqrt(1 + max(_dot(gain, x), 0.0))
        gain /= root
        for at in range(len(x)):
            own[at] += gain[at] * error / root
            for other in range(len(x)):
                spread[at, other] -= gain[at] * gain[other]
