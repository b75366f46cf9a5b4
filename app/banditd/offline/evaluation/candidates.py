"""The policies under evaluation."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from banditd.engine.deciding.stages import choose
from banditd.engine.model.model import Model
from banditd.offline.evaluation.batches import Batch
from banditd.offline.logs.arm_names import KnownArms
from banditd.offline.policy_flags import configs_for
from banditd.records.config import DEFAULT_POLICY, BanditConfig
from banditd.records.errors import Invalid

_UNIFORM, _FIXED = "uniform", "arm:"


class Choices(NamedTuple):
    probabilities: np.ndarray  # [m]
    as_logged: np.ndarray | bool = False  # bool [n]: rows in which the candidate keeps the logged choice


class Candidate(ABC):
    name: str
    learns = False

    def spell_as(self, arms: KnownArms) -> None:  # noqa: B027
        """Takes on the log's spelling of any arm that it names."""

    @abstractmethod
    def choose(self, batch: Batch) -> Choices:
        """Called once for each batch, in order. The choices must not depend on its logged arms or rewards."""


class Uniform(Candidate):
    name = _UNIFORM

    def choose(self, batch: Batch) -> Choices:
        sizes = np.diff(batch.starts)
        return Choices(np.repeat(1 / sizes, sizes))


class FixedArm(Candidate):
    def __init__(self, arm: str) -> None:
        self.name, self._arm = _FIXED + arm, arm

    def spell_as(self, arms: KnownArms) -> None:
        self._arm = arms.spelling_of(self._arm)

    def choose(self, batch: Batch) -> Choices:
        probabilities = np.array([name == self._arm for offer in batch.offers for name in offer.ids], np.float64)
        return Choices(probabilities, batch.row_sums(probabilities) == 0)


class Learner(Candidate):
    """Starts untrained, and learns from each batch only after it has chosen for it."""

    learns = True

    def __init__(self, config: BanditConfig, seed: int) -> None:
        self.name, self._floor = config.policy.name, config.min_exploration
        self._model, self._rng = Model(config, seed), np.random.default_rng([seed, 1])

    def choose(self, batch: Batch) -> Choices:
        choices = choose(self._model, batch.contexts, batch.offers, self._floor, self._rng)
        self._model.learn(batch.outcomes)
        return Choices(np.concatenate([choice.probabilities for choice in choices], dtype=np.float64))


def candidates_for(names: Sequence[str], assignments: Sequence[str] = (), seed: int = 0) -> list[Candidate]:
    names = list(dict.fromkeys(names or [DEFAULT_POLICY, _UNIFORM]))
    if _FIXED in names:
        raise Invalid("--policy arm: needs an arm's id after the colon, such as arm:sale.")
    learning = [name for name in names if name != _UNIFORM and not name.startswith(_FIXED)]
    if assignments and not learning:
        raise Invalid("--set is for policies that learn, and none is named.")
    configs = dict(zip(learning, configs_for(learning, assignments), strict=False))

    def candidate(name: str) -> Candidate:
        if name in configs:
            return Learner(configs[name], seed)
        return Uniform() if name == _UNIFORM else FixedArm(name.removeprefix(_FIXED))

    return list(map(candidate, names))
