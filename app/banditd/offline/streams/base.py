"""What every stream offers: rounds whose rewards are known for all arms."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from banditd.records.errors import Invalid
from banditd.records.fields import Arm

# Keeps a stream's draws apart from those of a model that was given the same seed.
_STREAM_DRAWS = 1


class Rounds(NamedTuple):
    """n rounds, each offering k arms."""

    contexts: list[Any]
    """JSON, as a caller would send it."""
    arms: list[Sequence[Arm]]
    """Each round's arms. Rounds with the same arms share one object, which is never changed."""
    expected: np.ndarray  # float64 [n, k]: each arm's mean reward
    rewards: np.ndarray  # float64 [n, k]: what each arm pays this time

    def part(self, start: int, stop: int) -> "Rounds":
        span = slice(start, stop)
        return Rounds(self.contexts[span], self.arms[span], self.expected[span], self.rewards[span])


class Stream(ABC):
    """Use it as `stream.open(seed).take(n)`. To add one, write `blocks`."""

    length: int
    """The rounds in one pass, which a replay plays unless it is given --rounds."""
    reward_range: tuple[float, float] = (0.0, 1.0)
    can_drift: bool = True
    """Whether rotating the rewards among the arms makes sense: it does where the arms stay the same."""

    @abstractmethod
    def blocks(self, rng: np.random.Generator) -> Iterator[Rounds]:
        """Endless rounds. The stream sets each block's size, so its draws do not depend on how it is read."""

    def open(self, seed: int, drift_every: int | None = None) -> "Reader":
        if drift_every and not self.can_drift:
            raise Invalid("This stream has no fixed classes to rotate. Leave out --drift-every.")
        return Reader(self.blocks(np.random.default_rng([seed, _STREAM_DRAWS])), drift_every)


class Reader:
    """Takes a stream's rounds in order. After each `drift_every` rounds, each arm's rewards pass to the next arm."""

    def __init__(self, blocks: Iterator[Rounds], drift_every: int | None) -> None:
        self._blocks, self._drift_every = blocks, drift_every
        self._block = next(blocks)
        self._used = 0
        self.rounds_taken = 0

    def take(self, count: int) -> Rounds:
        parts = [self._at_most(count)]
        missing = count - len(parts[0].contexts)
        while missing:
            self._block, self._used = next(self._blocks), 0
            parts.append(self._at_most(missing))
            missing -= len(parts[-1].contexts)
        expected = np.concatenate([part.expected for part in parts])
        rewards = np.concatenate([part.rewards for part in parts])
        if self._drift_every:
            drifts = np.arange(self.rounds_taken, self.rounds_taken + count) // self._drift_every
            arm_count = expected.shape[1]
            source = (np.arange(arm_count) - drifts[:, None]) % arm_count
            expected, rewards = (np.take_along_axis(table, source, 1) for table in (expected, rewards))
        self.rounds_taken += count
        contexts = [context for part in parts for context in part.contexts]
        return Rounds(contexts, [arms for part in parts for arms in part.arms], expected, rewards)

    def _at_most(self, count: int) -> Rounds:
        part = self._block.part(self._used, self._used + count)
        self._used += len(part.contexts)
        return part
