import numpy as np

from banditd.policies.auto.recipe import Recipe
from banditd.records.state import Stateful


class Replay(Stateful):
    """What the networks train on: most while outcomes are few, and down to one replay each when they come fast."""

    training = ("owed", "seconds", "unreplayed")

    def __init__(self, recipe: Recipe, rng: np.random.Generator) -> None:
        self._recipe, self._rng = recipe, rng
        self.owed, self.seconds, self.unreplayed = 0.0, recipe.saved_seconds, 0

    def thinning(self, rewards: np.ndarray, lowest: float) -> tuple[float, float]:
        """The share of failures that a minibatch keeps, with their weight made up, and its share of all outcomes."""
        if len(rewards) <= self._recipe.ranked_after:
            return 1.0, 1.0
        rate = max(float(np.mean(rewards[-self._recipe.success_outcomes :] > lowest)), 1e-3)
        of_failures = min(self._recipe.failures_per_success * rate, 1.0)
        return of_failures, rate + (1 - rate) * of_failures

    def batches(self, count: int, kept: float, age: int, elapsed: float | None, weights: int) -> list[int]:
        """The sizes of the minibatches to train on now. Time is the log's, so a log always gives the same training."""
        recipe = self._recipe
        self.unreplayed, outcomes = self.unreplayed + count, count * kept
        replays = outcomes * float(np.clip(recipe.early_replays / age**0.5, *recipe.replays))
        if elapsed is not None:
            seconds_each = 3 * weights / recipe.multiplications_a_second
            self.seconds = min(self.seconds + elapsed, recipe.saved_seconds)
            replays = max(min(replays, self.seconds / seconds_each), outcomes)
            self.seconds = max(self.seconds - replays * seconds_each, 0.0)
        size = int(np.clip(age**0.5, *recipe.batch_sizes))
        steps, self.owed = divmod(self.owed + replays, size)
        return [size] * int(steps)

    def draw(self, count: int, held: int, end: int) -> np.ndarray:
        """Rows among the `held` before `end`. The first are those not yet replayed, oldest first."""
        rows, waiting = end - held + self._rng.integers(held, size=count), min(self.unreplayed, held)
        fresh = min(waiting, int(count * self._recipe.fresh_share))
        rows[:fresh] = np.arange(end - waiting, end - waiting + fresh)
        self.unreplayed = min(waiting - fresh, self._recipe.longest_backlog * count)
        return rows
