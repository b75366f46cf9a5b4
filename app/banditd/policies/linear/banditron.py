import numpy as np
from pydantic import Field

from banditd.features.jit import kernel
from banditd.features.rows import grown
from banditd.features.views import BinnedView
from banditd.policies.base import NEW_ARM, Encoders, Offers, Outcomes, Parameters, Policy, Prediction
from banditd.policies.choice import mixed_with_uniform, win_shares

_SMALLEST_PROPENSITY = 1e-9  # Keeps a step finite, whatever a log claims.


class BanditronParameters(Parameters):
    gamma: float = Field(0.005, ge=0, le=0.5)
    """The share of decisions that explore."""
    max_inputs: int = Field(512, ge=1, le=65_536)
    """Input columns: one for each category value, five for each number. Further ones share these."""

    def memory_bound(self) -> int:
        return 8 * (self.tracked_arms + 1) * (self.max_inputs + 1)


class Banditron(Policy[BanditronParameters]):
    """A multiclass perceptron that estimates its full-feedback update from the played arm's reward.

    Kakade, Shalev-Shwartz and Tewari (2008).
    """

    parameters_type = BanditronParameters
    serving = ("weights",)

    def __init__(self, parameters: BanditronParameters, encoders: Encoders, rng: np.random.Generator) -> None:
        super().__init__(parameters, encoders, rng)
        self.view = BinnedView(encoders.context, parameters.max_inputs)
        self.weights = np.zeros((1, 1))  # [arms, 1 + inputs]: the intercept comes first

    def predict(self, offers: Offers, rng: np.random.Generator) -> Prediction:
        margins = _margins(*self.view(offers.context), offers.arms, self.weights)
        # A perceptron only ranks. Unlike a sigmoid, this squashing keeps large margins apart.
        return Prediction((1 + margins / (1 + np.abs(margins))) / 2, details=margins)

    def explore(self, offers: Offers, prediction: Prediction, rng: np.random.Generator) -> np.ndarray:
        return mixed_with_uniform(win_shares(prediction.details), self.parameters.gamma)

    def reset_arm(self, arm_row: int) -> None:
        self.weights = grown(self.weights, arm_row + 1)
        self.weights[arm_row] = 0

    def learn(self, outcomes: Outcomes) -> None:
        self.weights = grown(self.weights, 1 + self.view.width, axis=1)
        gains = outcomes.scaled_reward / np.maximum(outcomes.propensity, _SMALLEST_PROPENSITY)
        _learn(*self.view(outcomes.context), *outcomes.offered, outcomes.arm, gains, self.weights)


@kernel
def _margin(weights: np.ndarray, columns: np.ndarray, values: np.ndarray) -> float:
    total: float = weights[0]
    for at in range(len(columns)):
        total += weights[1 + columns[at]] * values[at]
    return total


@kernel
def _step(weights: np.ndarray, columns: np.ndarray, values: np.ndarray, size: float) -> None:
    weights[0] += size
    for at in range(len(columns)):
        weights[1 + columns[at]] += size * values[at]


@kernel
def _margins(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, arms: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    margins = np.empty(arms.shape)
    for row in range(len(arms)):
        span = slice(starts[row], starts[row + 1])
        for place, arm_row in enumerate(arms[row]):
            margins[row, place] = _margin(weights[arm_row], columns[span], values[span])
    return margins


@kernel
def _learn(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    offer_starts: np.ndarray,
    offered: np.ndarray,
    played: np.ndarray,
    gains: np.ndarray,
    weights: np.ndarray,
) -> None:
    for row in range(len(played)):
        span = slice(starts[row], starts[row + 1])
        arm_rows = offered[offer_starts[row] : offer_starts[row + 1]]
        margins = np.array([_margin(weights[arm_row], columns[span], values[span]) for arm_row in arm_rows])
        greedy = arm_rows[margins == margins.max()]
        for arm_row in greedy:
            if arm_row != NEW_ARM:
                _step(weights[arm_row], columns[span], values[span], -1 / len(greedy))
        _step(weights[played[row]], columns[span], values[span], gains[row])
