"""EXP3 (Auer, Cesa-Bianchi, Freund and Schapire, 2002), choosing among a committee's members."""

import numpy as np

from banditd.features.rows import grown
from banditd.policies.choice import mixed_with_uniform
from banditd.records.state import Stateful


class Exp3(Stateful):
    """Independent instances over the same members. Weights are kept as logarithms, so none overflows."""

    serving = ("log_weights",)

    def __init__(self, members: int, gamma: float) -> None:
        self.gamma = gamma
        self.log_weights = np.zeros((1, members))  # [instances, members]; each row's largest is 0

    def reset(self, instance: int) -> None:
        self.log_weights = grown(self.log_weights, instance + 1)
        self.log_weights[instance] = 0

    def probabilities(self) -> np.ndarray:  # [instances, members]
        weights = np.exp(self.log_weights)
        return mixed_with_uniform(weights / weights.sum(axis=1, keepdims=True), self.gamma)

    def update(self, instance: np.ndarray, member: np.ndarray, chance: np.ndarray, reward: np.ndarray) -> None:
        """`chance` is the member's probability when it was drawn, which keeps late rewards unbiased."""
        np.add.at(self.log_weights, (instance, member), self.gamma * reward / (chance * self.log_weights.shape[1]))
        self.log_weights -= self.log_weights.max(axis=1, keepdims=True)
