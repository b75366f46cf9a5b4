import numpy as np
from scipy.special import expit

from banditd.policies.base import Encoders, Offers, Outcomes, Policy, Prediction
from banditd.policies.choice import mixed_with_uniform, win_shares
from banditd.policies.neuralbandit.sigmoid_networks import HiddenSize, LearningRate, NetworkParameters, SigmoidNetworks


class NeuralBandit1Parameters(NetworkParameters):
    hidden_size: HiddenSize = 25
    """Hidden units in each arm's network. The paper names no choice; this is the middle of its grid."""
    learning_rate: LearningRate = 0.1
    """The step size of training. This too is the middle of the paper's grid."""

    def members(self) -> list[tuple[int, float]]:
        return [(self.hidden_size, self.learning_rate)]


class NeuralBandit1(Policy[NeuralBandit1Parameters]):
    """A network for each arm predicts its reward, and the best is played but for a share `gamma`.

    Algorithm 1 of Allesiardo, Féraud and Bouneffouf (2014).
    """

    parameters_type = NeuralBandit1Parameters
    serving = ("networks",)

    def __init__(self, parameters: NeuralBandit1Parameters, encoders: Encoders, rng: np.random.Generator) -> None:
        super().__init__(parameters, encoders, rng)
        self.networks = SigmoidNetworks(parameters, encoders.context, rng)

    def predict(self, offers: Offers, rng: np.random.Generator) -> Prediction:
        logits = self.networks.logits(offers)[:, 0]
        return Prediction(expit(logits), details=logits)

    def explore(self, offers: Offers, prediction: Prediction, rng: np.random.Generator) -> np.ndarray:
        return mixed_with_uniform(win_shares(prediction.details), self.parameters.gamma)

    def reset_arm(self, arm_row: int) -> None:
        self.networks.reset_arm(arm_row)

    def learn(self, outcomes: Outcomes) -> None:
        self.networks.learn(outcomes)
