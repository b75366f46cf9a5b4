"""From predicted rewards to the probability of each arm."""

import numpy as np

from banditd.features.rows import grown
from banditd.policies.choice import win_shares
from banditd.records.state import Stateful

# An arm starts as if it had had one outcome, missed by half the range of the rewards.
_FIRST_SQUARED_ERROR = 0.25


def inverse_gap(predicted: np.ndarray, sharpness: np.ndarray | float) -> np.ndarray:
    """An arm's chance falls with how far it trails the best (Foster and Rakhlin, 2020). Shapes are [n, k]."""
    best = win_shares(predicted)
    gaps = predicted.max(axis=1, keepdims=True) - predicted
    others = (best == 0) / (predicted.shape[1] * (1 + sharpness * gaps))
    probabilities: np.ndarray = others + best * (1 - others.sum(axis=1, keepdims=True))
    return probabilities


class TrackRecord(Stateful):
    """How often each arm was tried, and how wrong its predictions were.

    It is kept by arm because one arm with a constant reward, such as "show nothing", is predicted
    perfectly, and must not make the bandit sure of the others.
    """

    serving = ("tries", "squared_error")

    def __init__(self) -> None:
        self.tries, self.squared_error = np.zeros(1), np.zeros(1)  # [slots]

    def reset(self, slot: int) -> None:
        self.tries, self.squared_error = grown(self.tries, slot + 1), grown(self.squared_error, slot + 1)
        self.tries[slot] = self.squared_error[slot] = 0

    def restart(self) -> None:
        self.tries[:] = self.squared_error[:] = 0

    def observe(self, arms: np.ndarray, errors: np.ndarray) -> None:
        np.add.at(self.tries, arms, 1)
        np.add.at(self.squared_error, arms, errors * errors)

    def certainty(self, arms: np.ndarray, *, pooled: bool) -> np.ndarray | float:
        """One over the standard error of each arm's mean reward. Arms that share features share a record."""
        if pooled:
            tries, error = self.tries.sum() / arms.shape[1], self.squared_error.sum() / arms.shape[1]
        else:
            tries, error = self.tries[arms], self.squared_error[arms]
        certainty: np.ndarray | float = (1 + tries) / np.sqrt(_FIRST_SQUARED_ERROR + error)
        return certainty
