"""A simulated stream of any width, for measuring how costs grow."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from banditd.offline.streams.base import Rounds, Stream
from banditd.records.fields import Arm, DescribedArm

_BLOCK, _TASTES = 256, 4


class Simulated(Stream):
    """All features are numbers. An arm pays by how well it suits the context, which no linear model can fully learn."""

    length = 100_000

    def __init__(self, arms: int = 7, features: int = 12, arm_features: int = 0) -> None:
        self._arms, self._features, self._arm_features = arms, features, arm_features

    def blocks(self, rng: np.random.Generator) -> Iterator[Rounds]:
        traits = rng.normal(size=(self._arms, self._arm_features or _TASTES)).round(3)
        arms: list[Arm] = [
            DescribedArm(id=f"arm-{at}", features=_named(row)) if self._arm_features else f"arm-{at}"
            for at, row in enumerate(traits.tolist())
        ]
        to_tastes = rng.normal(size=(self._features, _TASTES)) / self._features**0.5
        appeal = rng.normal(size=(_TASTES, traits.shape[1])) @ traits.T / traits.shape[1] ** 0.5  # [tastes, arms]
        while True:
            contexts = rng.normal(size=(_BLOCK, self._features)).round(3)
            expected = expit((np.abs(contexts @ to_tastes) - 0.5) @ appeal - 1)
            rewards = (rng.random(expected.shape) < expected).astype(float)
            yield Rounds(list(map(_named, contexts.tolist())), [arms] * _BLOCK, expected, rewards)


def _named(values: list[float]) -> dict[str, float]:
    return {f"x{at}": value for at, value in enumerate(values)}
