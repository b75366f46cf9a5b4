"""How rewards divide between the start of a long window and the rest of it.

The logistic models learn an outcome in two parts: what came early, and at the close the remainder. They predict the
early part. The remainder and the whole are taken to differ from it by one shift each of the log-odds, for all arms.
"""

import numpy as np
from scipy.special import logit

from banditd.records.state import Stateful


class Delay(Stateful):
    serving = ("sums",)
    training = ("early_count", "early_total")

    def __init__(self, fading_outcomes: int) -> None:
        self._fading_outcomes = fading_outcomes
        self.sums = np.zeros(4)  # Over closed windows: 1, and the scaled early part, remainder and whole.
        self.early_count, self.early_total = 0, 0.0

    def saw_early(self, rewards: np.ndarray) -> None:
        self.early_count += len(rewards)
        self.early_total += float(rewards.sum())

    def closed(self, early: np.ndarray, remainder: np.ndarray, whole: np.ndarray) -> None:
        self.sums *= (1 - 1 / self._fading_outcomes) ** len(early)
        self.sums += len(early), early.sum(), remainder.sum(), whole.sum()

    @property
    def shifts(self) -> tuple[float, float]:
        """Of the remainder and of the whole. Both are 0 until such a window has closed."""
        if not self.sums[0]:
            return 0.0, 0.0
        early, remainder, whole = logit((self.sums[1:] + 0.5) / (self.sums[0] + 1)).tolist()
        return remainder - early, whole - early
