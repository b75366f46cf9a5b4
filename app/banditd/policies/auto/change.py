import numpy as np

from banditd.policies.auto.recipe import Recipe
from banditd.records.state import Stateful


class ChangeDetector(Stateful):
    """Notices when rewards stop matching predictions, over short, medium and long stretches, or stop altogether."""

    serving = ("is_in_gap",)
    training = ("recent", "usual", "seen", "missed")

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._horizons = recipe, np.array(recipe.change_horizons, np.float64)
        self.recent = np.zeros(len(self._horizons))  # Mean error.
        self.usual = np.zeros((3, len(self._horizons)))  # Mean error, squared error and reward, over longer spans.
        self.seen, self.is_in_gap = 0, False
        self.missed = 0.0  # The successes that would usually have come since the last one.

    def look_for_gap(self, reward: np.ndarray) -> None:
        self.missed = 0.0 if reward.any() else self.missed + len(reward) * float(self.usual[2, 0])
        self.is_in_gap = self.missed > self._recipe.gap_successes

    def observe(self, predicted: np.ndarray, reward: np.ndarray) -> int | None:
        """After a change, about how many of the latest outcomes are from the new world."""
        recipe, horizons, count, error = self._recipe, self._horizons, len(reward), reward - predicted
        self.seen += count
        self.recent += _share(count, self.seen, horizons) * (error.mean() - self.recent)
        usual_error, usual_square, usual_reward = self.usual
        noise = np.sqrt((usual_square + 1 / horizons) / (2 * horizons))
        shift = self.recent - usual_error
        material = np.maximum(
            recipe.material_fall * usual_reward, (shift > 0) * recipe.material_rise * (1 - usual_reward)
        )
        least = np.maximum(recipe.change_deviations * noise, material)
        changed = (abs(shift) > least) & (self.seen > recipe.usual_horizons * horizons / 2)
        if changed.any():
            self.seen = 0  # The next batch then replaces every mean.
            return max(count, int(horizons[changed.argmax()]) // 2)
        latest = np.array([[error.mean()], [error @ error / count], [reward.mean()]])
        self.usual += _share(count, self.seen, recipe.usual_horizons * horizons) * (latest - self.usual)
        return None


def _share(count: int, seen: int, horizons: np.ndarray) -> np.ndarray:
    """A batch's weight in a fading mean, which is a plain mean until `horizons` outcomes are seen."""
    share: np.ndarray = np.maximum(1 - (1 - 1 / horizons) ** count, count / seen)
    return share
