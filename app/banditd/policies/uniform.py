import numpy as np

from banditd.policies.base import Offers, Outcomes, Parameters, Policy, Prediction


class Uniform(Policy[Parameters]):
    """Every offered arm equally often: the floor that any learning must beat."""

    parameters_type = Parameters

    def predict(self, offers: Offers, rng: np.random.Generator) -> Prediction:
        return Prediction(np.zeros(offers.arms.shape))

    def explore(self, offers: Offers, prediction: Prediction, rng: np.random.Generator) -> np.ndarray:
        return np.full(offers.arms.shape, 1 / offers.arms.shape[1])

    def reset_arm(self, arm_row: int) -> None:
        pass

    def learn(self, outcomes: Outcomes) -> None:
        pass
