"""The protocol that every policy follows. Calls are batched: n requests, each offering k arms."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from pydantic import Field

from banditd.features.encoder import Encoder
from banditd.features.flatten import Features
from banditd.features.rows import Ragged, Rows
from banditd.records.fields import Record
from banditd.records.state import Stateful

if TYPE_CHECKING:
    from banditd.policies.memory import Memory

NEW_ARM = 0
"""The arm row of every arm that has no outcome yet. It is scored like any other, and never trained."""


class Parameters(Record):
    tracked_arms: int = Field(256, ge=2, le=100_000)
    """Arms with a model of their own. Past it, the arm longest without an outcome is forgotten."""

    @property
    def remembered_outcomes(self) -> int:
        """How many the model keeps, to retrain from."""
        return 200_000

    def memory_bound(self) -> int:
        """Roughly the most bytes that a policy with these parameters can grow to."""
        return 0


class Encoders(NamedTuple):
    context: Encoder
    arm: Encoder


class Offers(NamedTuple):
    context: Rows  # n rows
    arms: np.ndarray  # int32 [n, k]: arm rows
    arm_features: Rows | None  # n * k rows, for a policy that reads them
    raw_contexts: Sequence[Features] = ()  # What those rows were encoded from.
    raw_arm_features: Sequence[Features] | bytearray = ()  # Or their `packed_tokens`.
    prices: np.ndarray | None = None  # [2, n, k]: each arm's value and cost, for rewards in the units of predictions
    priors: np.ndarray | None = None  # [n, k]: history's guess at the log-odds. It is among the arm features too.


class Prediction(NamedTuple):
    mean: np.ndarray  # [n, k]: the expected scaled reward, as well as the policy can say
    variance: np.ndarray = np.zeros((1, 1))  # [n, k]: of that mean, in units of the noise's, if the policy knows it
    details: Any = None  # What else the policy's own `explore` and `trace` need, such as each member's opinion.


class Outcomes(NamedTuple):
    context: Rows  # n rows
    arm: np.ndarray  # int32 [n]: the arm row that was played
    arm_features: Rows | None  # n rows: those of the played arm
    offered: Ragged  # int32 arm rows
    propensity: np.ndarray  # float64 [n]
    reward: np.ndarray  # float64 [n]: clipped to the bandit's range
    scaled_reward: np.ndarray  # float64 [n]: that range mapped to [0, 1]
    trace: Ragged  # float64
    elapsed: float | None = None  # Seconds of the log's time since the batch before; None in a replay.
    slot: np.ndarray | None = None  # int64 [n]: from 0. None where all are 0.
    raw_contexts: Sequence[Features] = ()
    raw_arm_features: Sequence[Features] = ()
    early_reward: np.ndarray | None = None  # float64 [n]: what `learn_early` was told of each, if it was
    silence: float = 0.0
    has_shortlists: bool = False  # Whether any was offered only a few of the arms that it could have had.


P = TypeVar("P", bound=Parameters)


class Policy(Stateful, ABC, Generic[P]):
    parameters_type: ClassVar[type[Parameters]]
    reads_arm_features: ClassVar[bool] = False
    reads_words: ClassVar[bool] = False
    learns_early: ClassVar[bool] = False
    weighs_worth: ClassVar[bool] = False
    """Whether `explore` goes by `Offers.prices`."""
    scores_raw_rewards: ClassVar[bool] = False
    """Whether predictions are in the reward's own units, not scaled to [0, 1]."""

    def __init__(self, parameters: P, encoders: Encoders, rng: np.random.Generator) -> None:
        self.parameters = parameters
        self.rng = rng
        """For learning only. It is saved with the model."""

    @abstractmethod
    def predict(self, offers: Offers, rng: np.random.Generator) -> Prediction:
        """What each arm would earn. Neither this nor `explore` changes anything that was learned."""

    @abstractmethod
    def explore(self, offers: Offers, prediction: Prediction, rng: np.random.Generator) -> np.ndarray:
        """The probability of playing each arm: float64 [n, k]."""

    def narrowed(self, prediction: Prediction, arms: list[int]) -> Prediction | None:
        """The prediction for some of its arms, if a slate's later slots can do without a new one."""
        return None

    def rough_scores(self, offers: Offers, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """For shortlists: [n, k] scores in which the parts of an arm's id and its features add up, and their errors."""
        return self.predict(offers, rng).mean, np.zeros(offers.arms.shape)

    def from_rough_scores(self, scores: np.ndarray) -> np.ndarray:
        """To the units of predictions."""
        return scores

    def needs_trial(self, arm_row: int) -> bool:
        """Whether a new arm has had too few outcomes to be judged, and would seldom win a shortlist without them."""
        return False

    def trace(
        self, offers: Offers, prediction: Prediction, chosen: np.ndarray, rng: np.random.Generator
    ) -> list[list[float]]:
        """What `learn` will need to know about how each arm, an index into the offer, came to be chosen."""
        return [[]] * len(chosen)

    def trust_signals_anew(self) -> None:
        """History's signals now come from an import, and no longer from the bandit's own clicks."""

    @abstractmethod
    def reset_arm(self, arm_row: int) -> None:
        """Give the row an untrained model. It is either in use or the next after the highest so far."""

    @abstractmethod
    def learn(self, outcomes: Outcomes) -> None: ...

    def learn_early(self, outcomes: Outcomes) -> None:
        """The rewards so far of open decisions, all at the same age. Called only where `learns_early` is set."""
        raise NotImplementedError

    def replay_from(self, memory: "Memory") -> None:
        """Offers the model's memory, with clipped rewards and slots. It has each batch before `learn` does."""

    def load_kernels(self) -> None:
        """Those that only a trained model calls, which would otherwise compile while a request waits."""

    def committee(self) -> dict[str, float]:
        """Each member's weight, if the policy is a committee."""
        return {}
