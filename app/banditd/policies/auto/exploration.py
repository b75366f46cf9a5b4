"""From predicted rewards to the probability of each arm."""

import numpy as np

from banditd.features.rows import grown
from banditd.policies.base import NEW_ARM
from banditd.policies.choice import win_shares
from banditd.records.state import Stateful

_TRIAL_SHARE = 0.1
_LONGEST_TRIAL = 300
_TRIAL_PER_OUTCOME = 0.05


def inverse_gap(predicted: np.ndarray, greed: float) -> np.ndarray:
    """An arm's chance falls with how far it trails the best (Foster and Rakhlin, 2020). Shapes are [n, k]."""
    best = win_shares(predicted)
    others = (best == 0) / (predicted.shape[1] + greed * (predicted.max(axis=1, keepdims=True) - predicted))
    probabilities: np.ndarray = others + best * (1 - others.sum(axis=1, keepdims=True))
    return probabilities


class Trials(Stateful):
    """An arm that arrives late has missed the early exploration, so it is owed some traffic."""

    serving = ("owed",)

    def __init__(self) -> None:
        self.owed = np.zeros(1, np.int64)  # [slots]: outcomes still to be had

    def admit(self, slot: int) -> None:
        self.owed = grown(self.owed, slot + 1)
        self.owed[slot] = self.owed[NEW_ARM]

    def observe(self, arms: np.ndarray, age: int) -> None:
        np.subtract.at(self.owed, arms, 1)
        self.owed[NEW_ARM] = min(int(_TRIAL_PER_OUTCOME * age), _LONGEST_TRIAL)

    def mixed_into(self, probabilities: np.ndarray, arms: np.ndarray) -> np.ndarray:
        on_trial = self.owed[arms] > 0
        if not on_trial.any():
            return probabilities
        shares = _TRIAL_SHARE * on_trial / np.maximum(on_trial.sum(axis=1, keepdims=True), 1)
        mixed: np.ndarray = shares + probabilities * (1 - shares.sum(axis=1, keepdims=True))
        return mixed
