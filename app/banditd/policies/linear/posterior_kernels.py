"""The per-request and per-outcome work of `LinearPosterior`. Inputs that are 0 are passed over."""

import numpy as np

from banditd.features.jit import kernel


@kernel
def _active(row: np.ndarray, buffer: np.ndarray) -> np.ndarray:
    count = 0
    for column in range(len(row)):
        buffer[count] = column
        count += row[column] != 0
    return buffer[:count]


@kernel
def _dot(weights: np.ndarray, row: np.ndarray, active: np.ndarray) -> float:
    total = 0.0
    if 4 * len(active) < len(row):
        for column in active:
            total += weights[column] * row[column]
    else:  # Vector instructions outrun the skipping.
        for column in range(len(row)):
            total += weights[column] * row[column]
    return total


@kernel
def predict_exact(
    inputs: np.ndarray, arms: np.ndarray, mean: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    means, variances = np.empty(arms.shape), np.empty(arms.shape)
    buffer = np.empty(inputs.shape[1], np.uint32)
    for request in range(len(arms)):
        row = inputs[request]
        active = _active(row, buffer)
        for place, arm_row in enumerate(arms[request]):
            variance = 0.0
            for column in active:
                variance += row[column] * _dot(covariance[arm_row, column], row, active)
            means[request, place] = _dot(mean[arm_row], row, active)
            variances[request, place] = max(variance, 0.0)
    return means, variances


@kernel
def predict_diagonal(
    inputs: np.ndarray, arms: np.ndarray, mean: np.ndarray, independent_variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    means, variances = np.empty(arms.shape), np.empty(arms.shape)
    buffer = np.empty(inputs.shape[1], np.uint32)
    for request in range(len(arms)):
        row = inputs[request]
        active, squares = _active(row, buffer), row * row
        for place, arm_row in enumerate(arms[request]):
            means[request, place] = _dot(mean[arm_row], row, active)
            variances[request, place] = _dot(independent_variance[arm_row], squares, active)
    return means, variances


@kernel
def update(
    inputs: np.ndarray,
    arms: np.ndarray,
    rewards: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
    independent_variance: np.ndarray,
    precision: np.ndarray,
    moment: np.ndarray,
    noise_shape: np.ndarray,
    noise_scale: np.ndarray,
    unchecked: np.ndarray,
) -> None:
    """Sherman-Morrison on the covariance, beside the plain sums from which it can be recomputed."""
    width = inputs.shape[1]
    buffer, gain = np.empty(width, np.uint32), np.empty(width)
    for outcome, arm_row in enumerate(arms):
        row, reward, matrix = inputs[outcome], rewards[outcome], covariance[arm_row]
        active = _active(row, buffer)
        gain[:] = 0.0
        for column in active:
            value = row[column]
            for other in range(width):
                gain[other] += value * matrix[column, other]
            for other in active:
                precision[arm_row, column, other] += value * row[other]
            moment[arm_row, column] += value * reward
            independent_variance[arm_row, column] = 1 / precision[arm_row, column, column]
        spread = np.sqrt(1 + max(_dot(gain, row, active), 0.0))
        surprise = (reward - _dot(mean[arm_row], row, active)) / spread
        gain /= spread  # Scaling both factors alike keeps the matrix exactly symmetric.
        for column in range(width):
            step = gain[column]
            mean[arm_row, column] += step * surprise
            for other in range(width):
                matrix[column, other] -= step * gain[other]
        noise_shape[arm_row] += 0.5
        noise_scale[arm_row] += surprise * surprise / 2
        unchecked[arm_row] += 1
