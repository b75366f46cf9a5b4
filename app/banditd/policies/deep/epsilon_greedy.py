import numpy as np
from pydantic import Field

from banditd.policies.base import NEW_ARM, Encoders, Offers, Prediction
from banditd.policies.choice import mixed_with_uniform, win_shares
from banditd.policies.deep.adam import Adam
from banditd.policies.deep.base import DeepParameters, DeepPolicy
from banditd.policies.memory import Minibatch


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

    def predict(self, offers: Offers, rng: np.random.Generator) -> Prediction:
        predicted = self._predict(self.network.weights, offers.context, offers.arms)[0]
        unclipped = np.where(offers.arms == NEW_ARM, 0.5, predicted.astype(np.float64))
        return Prediction(unclipped.clip(0, 1), details=unclipped)

    def explore(self, offers: Offers, prediction: Prediction, rng: np.random.Generator) -> np.ndarray:
        return mixed_with_uniform(win_shares(prediction.details), self.parameters.epsilon)

    def reset_arm(self, arm_row: int) -> None:
        super().reset_arm(arm_row)
        self.adam.reset_arm(arm_row)

    def _step(self, batch: Minibatch) -> None:
        self.adam.step(self.network.weights, self._gradient(self.network.weights, batch))
