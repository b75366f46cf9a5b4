import numpy as np
from pydantic import Field

from banditd.features.rows import grown
from banditd.policies.base import Encoders, Offers, Outcomes, Parameters, Policy, Prediction
from banditd.policies.choice import thompson_shares


class ThompsonParameters(Parameters):
    tracked_arms: int = Field(1024, ge=2, le=100_000)
    """Arms with counts of their own. Past it, the arm longest without an outcome is forgotten."""
    half_life: float | None = Field(None, ge=1)
    """After this many further outcomes of the bandit, an outcome counts half. Set it if rates change over time."""
    draws: int = Field(64, ge=1, le=1024)
    """Posterior draws for each decision. More give finer propensities, and the same play on average."""


class Thompson(Policy[ThompsonParameters]):
    """Plays each arm with the probability that it is the best, and ignores the context (Thompson, 1933).

    Each arm has a Beta(1, 1) prior. A reward counts as a success by how far through `reward_range` it is.
    """

    parameters_type = ThompsonParameters
    weighs_worth = True
    serving = ("counts",)

    def __init__(self, parameters: ThompsonParameters, encoders: Encoders, rng: np.random.Generator) -> None:
        super().__init__(parameters, encoders, rng)
        self.counts = np.zeros((1, 2))  # [arm rows, 2]: successes and failures

    def predict(self, offers: Offers, rng: np.random.Generator) -> Prediction:
        shapes = 1 + self.counts[offers.arms]
        return Prediction(shapes[..., 0] / shapes.sum(axis=-1), details=shapes)

    def explore(self, offers: Offers, prediction: Prediction, rng: np.random.Generator) -> np.ndarray:
        (count, arms), shapes = offers.arms.shape, prediction.details[:, None]
        draws = rng.beta(shapes[..., 0], shapes[..., 1], (count, self.parameters.draws, arms))
        if offers.prices is not None:
            draws = offers.prices[0, :, None] * draws - offers.prices[1, :, None]
        return thompson_shares(draws)

    def reset_arm(self, arm_row: int) -> None:
        self.counts = grown(self.counts, arm_row + 1)
        self.counts[arm_row] = 0

    def learn(self, outcomes: Outcomes) -> None:
        if self.parameters.half_life:
            self.counts *= 0.5 ** (len(outcomes.arm) / self.parameters.half_life)
        np.add.at(self.counts, outcomes.arm, np.column_stack([outcomes.scaled_reward, 1 - outcomes.scaled_reward]))
