from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from banditd.features.flatten import Features
from banditd.records.objective import PLAIN, Metrics, value_of


class Outcome(NamedTuple):
    context: Features
    offered: tuple[str, ...]
    arm: int
    arm_features: Features
    propensity: float
    trace: list[float]
    reward: float
    slot: int = 0
    metrics: Metrics | None = None
    """What `reward` was summed from. None where it is the plain reward."""
    key: int = 0
    """The slot's key in the join, by which a later metric finds the outcome."""
    early_reward: float | None = None
    """What the model has already learned of it, while its window was open."""
    is_shortlisted: bool = False

    def under(self, objective: Mapping[str, float], silence: float | None) -> "Outcome":
        metrics = {PLAIN: self.reward} if self.metrics is None else self.metrics
        return self._replace(reward=value_of(metrics, objective, silence), metrics=metrics)


def metric_column(name: str, metrics: Sequence[Metrics | None], rewards: np.ndarray) -> np.ndarray:
    """0 where it did not come. An outcome whose metrics are None has only the plain reward, which is in `rewards`."""
    rows = zip(metrics, rewards.tolist() if name == PLAIN else [0.0] * len(metrics), strict=True)
    return np.array([plain if each is None else each.get(name, 0.0) for each, plain in rows], np.float64)
