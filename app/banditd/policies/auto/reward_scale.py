import numpy as np

from banditd.records.state import Stateful

_KEPT = 16
_OUTLIER_FACTOR = 10
_FEWEST_ALIKE, _OUTCOMES_PER_FURTHER_ONE = 3, 50_000


class RewardScale(Stateful):
    """Maps the rewards seen to [0, 1], so a generous `reward_range` costs nothing.

    A reward over ten times as far out as the third most extreme is cut to the largest that is not. So one mistake
    changes nothing, and jackpots count in full as soon as there have been three. Mistakes add up too, so the number
    needed grows with the outcomes.
    """

    serving = ("lowest", "highest")
    training = ("largest", "smallest", "count")

    def __init__(self) -> None:
        self.lowest = self.highest = 0.0
        self.largest, self.smallest = np.zeros(0), np.zeros(0)  # The most extreme first.
        self.count = 0

    @property
    def span(self) -> float:
        return self.highest - self.lowest

    def observe(self, rewards: np.ndarray) -> None:
        self.count += len(rewards)
        self.largest = np.sort(np.append(self.largest, rewards))[::-1][:_KEPT].copy()
        self.smallest = np.sort(np.append(self.smallest, rewards))[:_KEPT]
        alike = _FEWEST_ALIKE + self.count // _OUTCOMES_PER_FURTHER_ONE
        largest, smallest = self.largest[:alike], self.smallest[:alike]
        self.highest, self.lowest = _bound(largest, smallest[-1]), -_bound(-smallest, -largest[-1])

    def scaled(self, rewards: np.ndarray) -> np.ndarray:
        scaled: np.ndarray = ((rewards.astype(np.float64) - self.lowest) / self.span).clip(0, 1)
        return scaled

    def unscaled(self, scaled: np.ndarray) -> np.ndarray:
        return scaled if (self.lowest, self.highest) == (0, 1) else self.lowest + scaled * self.span


def _bound(largest: np.ndarray, other_end: float) -> float:
    distances = largest[largest > other_end] - other_end
    if not len(distances):
        return float(largest[0])
    return float(largest[np.argmax(distances <= _OUTLIER_FACTOR * distances[-1])])
