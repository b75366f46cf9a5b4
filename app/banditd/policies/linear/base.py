"""What the linear policies share: their inputs, and a posterior for each arm."""

from typing import TypeVar

import numpy as np
from pydantic import Field

from banditd.features.encoder import Encoder
from banditd.features.jit import kernel
from banditd.features.rows import Rows
from banditd.features.views import BinnedView, DenseView
from banditd.policies.base import Offers, Outcomes, Parameters, Policy, Prediction
from banditd.policies.linear.posterior import LinearPosterior


class LinearParameters(Parameters):
    max_inputs: int = Field(256, ge=1, le=4096)
    """Input columns, beside the intercept. Further features share these. An arm's memory grows with the square."""
    prior_precision: float = Field(1.0, ge=1e-3, le=1e9)
    """λ, the ridge penalty: how firmly each weight is believed to be 0 before any outcome."""

    def memory_bound(self) -> int:
        return LinearPosterior.memory_bound(self.tracked_arms, self.max_inputs + 1)


class SamplingParameters(LinearParameters):
    draws: int = Field(32, ge=1, le=1024)
    """Posterior draws for each decision. More give finer propensities, and the same play on average."""


class BinnedInputs:
    """The intercept, then the binned view: float64 [rows, 1 + its width]."""

    def __init__(self, encoder: Encoder, max_inputs: int) -> None:
        self.view = BinnedView(encoder, max_inputs)

    def __call__(self, rows: Rows) -> np.ndarray:
        return _after_intercept(*self.view(rows), self.view.width)


class StandardisedInputs:
    """The intercept, then the dense view: float64 [rows, 1 + its width]."""

    def __init__(self, encoder: Encoder, max_inputs: int) -> None:
        self.view = DenseView(encoder, max_inputs)

    def __call__(self, rows: Rows) -> np.ndarray:
        return np.concatenate([np.ones((rows.size, 1)), self.view(rows)], axis=1)


P = TypeVar("P", bound=LinearParameters)


class LinearPolicy(Policy[P]):
    """A regression of each arm's reward on the context. A subclass sets these two and adds the way to explore."""

    serving = ("posterior",)
    inputs: BinnedInputs | StandardisedInputs
    posterior: LinearPosterior

    def predict(self, offers: Offers, rng: np.random.Generator) -> Prediction:
        return self.posterior.predict(self.inputs(offers.context), offers.arms)

    def reset_arm(self, arm_row: int) -> None:
        self.posterior.reset_arm(arm_row)

    def learn(self, outcomes: Outcomes) -> None:
        rewards = outcomes.reward if self.scores_raw_rewards else outcomes.scaled_reward
        self.posterior.learn(self.inputs(outcomes.context), outcomes.arm, rewards)


@kernel
def _after_intercept(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int) -> np.ndarray:
    inputs = np.zeros((len(starts) - 1, 1 + width))
    for row in range(len(inputs)):
        inputs[row, 0] = 1.0
        for at in range(starts[row], starts[row + 1]):
            inputs[row, 1 + columns[at]] += values[at]
    return inputs
