from banditd.policies.auto.recipe import Recipe
from banditd.records.state import Stateful

# About a third of one core. Time is the log's, so the same log always gives the same training.
_MULTIPLICATIONS_A_SECOND = 5e9
_SAVED_SECONDS = 3.0
_SMALLEST_BATCH, _LARGEST_BATCH = 32, 256


class Effort(Stateful):
    """How much to train: most while outcomes are few, and down to one replay each when they come fast."""

    training = ("owed", "seconds")

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self.owed = 0.0
        self.seconds = _SAVED_SECONDS

    def batches(self, outcomes: float, age: int, elapsed: float | None, weights: int) -> list[int]:
        """The sizes of the minibatches to train on now. `elapsed` is None where nothing waits."""
        recipe = self._recipe
        replays = outcomes * min(max(recipe.fewest_replays, recipe.early_replays / age**0.5), recipe.most_replays)
        if elapsed is not None:
            seconds_each = 3 * weights / _MULTIPLICATIONS_A_SECOND
            self.seconds = min(self.seconds + elapsed, _SAVED_SECONDS)
            replays = max(min(replays, self.seconds / seconds_each), outcomes)
            self.seconds = max(self.seconds - replays * seconds_each, 0.0)
        size = int(min(max(age**0.5, _SMALLEST_BATCH), _LARGEST_BATCH))
        count, self.owed = divmod(self.owed + replays, size)
        return [size] * int(count)
