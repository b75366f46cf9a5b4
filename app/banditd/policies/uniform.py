import numpy as np

from banditd.policies.base import Assessment, Offers, Outcomes, Parameters, Policy


class Uniform(Policy[Parameters]):
    """Every offered arm equally often: the floor that any learning must beat."""

    parameters_type = Parameters

    def assess(self, offers: Offers, rng: np.random.Generator) -> Assessment:
        shape = offers.arms.shape
        return Assessment(np.full(shape, 1 / shape[1]), np.zeros(shape))

    def reset_arm(self, slot: int) -> None:
        pass

    def learn(self, outcomes: Outcomes) -> None:
        pass
