"""A model with new settings, as it learns the outcomes that the serving model remembers."""

import numpy as np

from banditd.engine.model.model import Model
from banditd.records.config import BanditConfig
from banditd.records.state import State

_BATCH, _BATCHES_A_STEP = 256, 8
# The new model trains as hard as a bandit with this much traffic would.
_OUTCOMES_A_SECOND = 5000


class Retraining:
    def __init__(self, model: Model, done: int = 0, seen: int = 0) -> None:
        self.model = model
        self._done, self._seen = done, seen  # Both count as the old memory's `added` does.

    def progress(self, old: Model) -> tuple[int, int]:
        """The remembered outcomes that it has learned, and all of them."""
        return max(old.memory.size - (old.memory.added - self._done), 0), old.memory.size

    def advance(self, old: Model, silence: float | None) -> bool:
        """Learns more than the old model has taken in since the last step. Says whether it has caught up."""
        memory, (first, size) = old.memory, self.progress(old)
        arrived = memory.added - self._seen if self._seen else 0
        end = min(first + _BATCH * _BATCHES_A_STEP + arrived, size)
        self._done, self._seen = memory.added - (size - end), memory.added
        for start in range(first, end, _BATCH):
            recalled = old.recall(np.arange(start, min(start + _BATCH, end)))
            outcomes = [outcome.under(self.model.objective, silence) for outcome in recalled]
            self.model.learn(outcomes, len(outcomes) / _OUTCOMES_A_SECOND)
        return end == size

    def state(self) -> State:
        return {"model": self.model.state(full=True), "done": self._done, "seen": self._seen}

    @classmethod
    def restored(cls, state: State, config: BanditConfig, seed: int) -> "Retraining":
        return cls(Model.restored(state["model"], config, seed), state["done"], state["seen"])
