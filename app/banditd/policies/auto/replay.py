"""Training the networks on minibatches drawn from the memory of outcomes."""

import numpy as np

from banditd.policies.auto.effort import Effort
from banditd.policies.auto.networks import Networks
from banditd.policies.auto.reader import Reader
from banditd.policies.auto.recipe import Recipe
from banditd.policies.auto.reward_scale import RewardScale
from banditd.policies.memory import Memory
from banditd.records.state import Stateful

_ALL_FAILURES_UNTIL = 2000
_SUCCESS_RATE_OUTCOMES = 10_000


class Replay(Stateful):
    """Where successes are rare, it passes over most failures and gives the rest their weight."""

    training = ("effort", "unreplayed", "success_rate")

    def __init__(
        self, recipe: Recipe, memory: Memory, reader: Reader, scale: RewardScale, rng: np.random.Generator
    ) -> None:
        self._recipe, self._memory, self._reader, self._scale, self._rng = recipe, memory, reader, scale, rng
        self.effort = Effort(recipe)
        self.unreplayed = 0
        self.success_rate = 1.0
        """The share of recent outcomes above the lowest reward."""

    def train(self, networks: Networks, targets: np.ndarray, elapsed: float | None) -> None:
        """`targets` are the scaled rewards of the outcomes that the memory has just taken."""
        count, held = len(targets), min(self._memory.size, networks.age)
        self.unreplayed += count
        weight = max(count / max(networks.age, count), 1 - (1 - 1 / _SUCCESS_RATE_OUTCOMES) ** count)
        self.success_rate += weight * (float(np.mean(targets > 0)) - self.success_rate)
        failures_kept = 1.0
        if held > _ALL_FAILURES_UNTIL:
            failures_kept = min(self._recipe.failures_per_success * max(self.success_rate, 1e-3), 1)
        kept = self.success_rate + (1 - self.success_rate) * failures_kept
        for size in self.effort.batches(count * kept, networks.age, elapsed, networks.multiplications):
            rows, shares = self._thinned(self._draw(int(size / kept), held), failures_kept)
            if len(rows):
                batch = self._memory.recall(rows)
                slots = batch.tag if batch.tag.any() else None
                inputs = self._reader.inputs(batch.context, batch.arm[:, None], batch.arm_features, slots)
                networks.train(inputs, self._scale.scaled(batch.target).astype(np.float32), shares, held)

    def _draw(self, count: int, held: int) -> np.ndarray:
        """From the latest `held` outcomes. Up to a quarter are those not yet replayed, oldest first."""
        end, waiting = self._memory.size, min(self.unreplayed, held)
        rows, fresh = end - held + self._rng.integers(held, size=count), min(waiting, count // 4)
        rows[:fresh] = np.arange(end - waiting, end - waiting + fresh)
        self.unreplayed = min(waiting - fresh, 16 * count)
        return rows

    def _thinned(self, rows: np.ndarray, failures_kept: float) -> tuple[np.ndarray, np.ndarray]:
        """The rows that stay, and the share of the loss that each stands for."""
        shares = np.full(len(rows), 1 / len(rows), np.float32)
        if failures_kept == 1:
            return rows, shares
        is_failure = self._memory.target.items[rows] <= self._scale.lowest
        shares[is_failure] /= failures_kept
        stays = ~is_failure | (self._rng.random(len(rows)) < failures_kept)
        return rows[stays], shares[stays]
