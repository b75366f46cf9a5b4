import numpy as np

from banditd.policies.auto.recipe import Recipe
from banditd.records.state import Stateful


class RewardScale(Stateful):
    """Maps the rewards seen to [0, 1], so a generous `reward_range` costs nothing.

    A reward much further out than the third most extreme is cut to the largest that is not. So one mistake
    changes nothing, and jackpots count in full as soon as there have been three. Mistakes add up too, so the number
    needed grows with the outcomes.
    """

    serving = ("lowest", "highest")
    training = ("largest", "smallest", "count")

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self.lowest = self.highest = 0.0
        self.largest, self.smallest = np.zeros(0), np.zeros(0)  # The most extreme first.
        self.count = 0

    @property
    def span(self) -> float:
        return self.highest - self.lowest

    def observe(self, rewards: np.ndarray) -> None:
        recipe, kept = self._recipe, 1 + self._recipe.most_mistakes
        self.count += len(rewards)
        self.largest = np.sort(np.append(self.largest, rewards))[::-1][:kept].copy()
        self.smallest = np.sort(np.append(self.smallest, rewards))[:kept]
        alike = recipe.fewest_jackpots + self.count // recipe.outcomes_per_mistake
        largest, smallest = self.largest[:alike], self.smallest[:alike]
        self.highest = _bound(largest, smallest[-1], recipe.outlier_factor)
        self.lowest = -_bound(-smallest, -largest[-1], recipe.outlier_factor)
        if len(self.largest) == kept and self.largest[1] == self.largest[-1] > smallest[-1]:
            self.highest = float(self.largest[1])  # A ceiling that so many reached stands until it is passed twice.

    def scaled(self, rewards: np.ndarray) -> np.ndarray:
        scaled: np.ndarray = ((rewards.astype(np.float64) - self.lowest) / self.span).clip(0, 1)
        return scaled

    def unscaled(self, scaled: np.ndarray) -> np.ndarray:
        return scaled if (self.lowest, self.highest) == (0, 1) else self.lowest + scaled * self.span


def _bound(largest: np.ndarray, other_end: float, factor: float) -> float:
    distances = largest[largest > other_end] - other_end
    if not len(distances):
        return float(largest[0])
    return float(largest[np.argmax(distances <= factor * distances[-1])])
