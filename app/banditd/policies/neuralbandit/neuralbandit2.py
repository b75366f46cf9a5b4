import numpy as np
from scipy.special import expit

from banditd.policies.base import Encoders, Offers, Outcomes, Policy, Prediction
from banditd.policies.choice import draw_index, mixed_with_uniform, win_shares
from banditd.policies.neuralbandit.exp3 import Exp3
from banditd.policies.neuralbandit.sigmoid_networks import CommitteeParameters, SigmoidNetworks


class NeuralBandit2(Policy[CommitteeParameters]):
    """A committee of NeuralBandit1 models. All learn from every outcome; EXP3 picks the one that decides.

    Algorithm 2 of Allesiardo, Féraud and Bouneffouf (2014). The trace is a member and its probability.
    """

    parameters_type = CommitteeParameters
    serving = ("networks", "exp3")

    def __init__(self, parameters: CommitteeParameters, encoders: Encoders, rng: np.random.Generator) -> None:
        super().__init__(parameters, encoders, rng)
        self.networks = SigmoidNetworks(parameters, encoders.context, rng)
        self.exp3 = Exp3(len(parameters.members()), parameters.gamma_model)

    def predict(self, offers: Offers, rng: np.random.Generator) -> Prediction:
        """The details are each member's probability of deciding, and its advice: [n, members, k] probabilities."""
        logits, mix = self.networks.logits(offers), self.exp3.probabilities()[0]
        advice = mixed_with_uniform(win_shares(logits), self.parameters.gamma)
        return Prediction(mix @ expit(logits), details=(mix, advice))

    def explore(self, offers: Offers, prediction: Prediction, rng: np.random.Generator) -> np.ndarray:
        return np.asarray(np.matmul(*prediction.details))

    def trace(
        self, offers: Offers, prediction: Prediction, chosen: np.ndarray, rng: np.random.Generator
    ) -> list[list[float]]:
        # The member is drawn in proportion to its advice for the chosen arm. Otherwise all would earn the same.
        mix, advice = prediction.details
        member = draw_index(mix * advice[np.arange(len(chosen)), :, chosen], rng)
        traces: list[list[float]] = np.column_stack([member, mix[member]]).tolist()
        return traces

    def reset_arm(self, arm_row: int) -> None:
        self.networks.reset_arm(arm_row)

    def learn(self, outcomes: Outcomes) -> None:
        self.networks.learn(outcomes)
        member, chance = outcomes.trace.values.reshape(-1, 2).T
        traced = np.diff(outcomes.trace.starts) > 0
        self.exp3.update(np.zeros(len(member), int), member.astype(int), chance, outcomes.scaled_reward[traced])

    def committee(self) -> dict[str, float]:
        return dict(zip(self.networks.names, self.exp3.probabilities()[0].tolist(), strict=True))
