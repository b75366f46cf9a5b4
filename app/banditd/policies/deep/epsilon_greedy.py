import numpy as np
from pydantic import Field

from banditd.policies.base import NEW_ARM, Assessment, Encoders, Offers
from banditd.policies.choice import mixed_with_uniform, win_shares
from banditd.policies.deep.adam import Adam
from banditd.policies.deep.base import DeepParameters, DeepPolicy
from banditd.policies.memory import Recalled


class EpsilonGreedyParameters(DeepParameters):
    epsilon: float = Field(0.1, ge=0, le=1)
    """The share of decisions spread evenly over the arms."""


class EpsilonGreedy(DeepPolicy[EpsilonGreedyParameters]):
    """A network predicts each arm's reward, and the best is played but for a share `epsilon`.

    Section 2.1 of Nowak and Bertin, "Deep Multi Armed Bandit".
    """

    parameters_type = EpsilonGreedyParameters
    training = (*DeepPolicy.training, "adam")

    def __init__(self, parameters: EpsilonGreedyParameters, encoders: Encoders, rng: np.random.Generator) -> None:
        super().__init__(parameters, encoders, rng)
        self.adam = Adam(parameters.learning_rate)

    def assess(self, offers: Offers, rng: np.random.Generator) -> Assessment:
        predicted = self._predict(self.network.weights, offers.context, offers.arms)[0]
        scores = np.where(offers.arms == NEW_ARM, 0.5, predicted.astype(np.float64))
        return Assessment(mixed_with_uniform(win_shares(scores), self.parameters.epsilon), scores.clip(0, 1))

    def reset_arm(self, slot: int) -> None:
        super().reset_arm(slot)
        self.adam.reset_arm(slot)

    def _step(self, batch: Recalled) -> None:
        self.adam.step(self.network.weights, self._gradient(self.network.weights, batch))
