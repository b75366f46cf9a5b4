"""What the deep policies share: a network trained in minibatches from a bounded memory."""

from abc import abstractmethod
from typing import Annotated, ClassVar, TypeVar

import numpy as np
from pydantic import Field

from banditd.features.rows import Rows, grown
from banditd.features.views import DenseView, VectorView
from banditd.policies.base import NEW_ARM, Encoders, Offers, Outcomes, Parameters, Policy, Prediction
from banditd.policies.choice import win_shares
from banditd.policies.deep.network import Layout, Network, Weights, patches, predict
from banditd.policies.memory import Memory, Minibatch, memory_bytes

LearningRate = Annotated[float, Field(gt=0, le=0.1)]
PriorVariance = Annotated[float, Field(ge=1e-4, le=100)]
NoiseDeviation = Annotated[float, Field(ge=1e-3, le=10)]

# Inputs that arrive within this many outcomes get random weights, as if known from the start.
_UNTRAINED_OUTCOMES = 32
# The members' first guesses reach past the scaled range, so some prefer a new arm even to a perfect one.
_HIGHEST_GUESS, _LOWEST_GUESS = 1.5, -0.5


class DeepParameters(Parameters):
    hidden_size: int = Field(100, ge=1, le=1024)
    """Units in each hidden layer."""
    max_inputs: int = Field(1024, ge=1, le=65_536)
    """Input columns: one for each category value and each number. Further ones share these."""
    memory_size: int = Field(50_000, ge=1, le=5_000_000)
    """The latest outcomes, from which minibatches are drawn."""
    batch_size: int = Field(64, ge=1, le=1024)
    """Outcomes in a minibatch."""
    steps_per_outcome: float = Field(0.5, ge=0.001, le=16)
    """Minibatches trained for each outcome learned."""
    learning_rate: LearningRate = 0.003
    """Adam's step size."""

    def layout(self) -> Layout:
        return Layout(1, self.hidden_size)

    def copies(self) -> int:
        """How many arrays the size of a network the policy keeps: here the weights and Adam's moments."""
        return 3

    def memory_bound(self) -> int:
        arm_rows = self.tracked_arms + 1
        networks = self.copies() * self.layout().bytes(self.max_inputs, arm_rows)
        return networks + 8 * arm_rows + memory_bytes(self.memory_size)


D = TypeVar("D", bound=DeepParameters)


class DeepPolicy(Policy[D]):
    """A subclass says how a minibatch moves the weights, and how they choose an arm."""

    serving: ClassVar[tuple[str, ...]] = ("network", "plays")
    training: ClassVar[tuple[str, ...]] = ("memory", "learned")

    def __init__(self, parameters: D, encoders: Encoders, rng: np.random.Generator, members: int = 1) -> None:
        super().__init__(parameters, encoders, rng)
        self.network = Network(parameters.layout(), members, rng)
        self.memory = Memory(parameters.memory_size)
        self.plays = np.zeros(1, np.int64)  # [arm rows]
        self.learned = 0
        image = self.network.layout.image_shape
        self._view = (
            VectorView(encoders.context, image[0] * image[1])
            if image
            else DenseView(encoders.context, parameters.max_inputs)
        )

    def explore(self, offers: Offers, prediction: Prediction, rng: np.random.Generator) -> np.ndarray:
        """Each member votes for its best arm."""
        shares: np.ndarray = win_shares(prediction.details).mean(axis=0)
        return shares

    def reset_arm(self, arm_row: int) -> None:
        self.network.reset_arm(arm_row)
        self.memory.forget_arms([arm_row])
        self.plays = grown(self.plays, arm_row + 1)
        self.plays[arm_row] = 0

    def learn(self, outcomes: Outcomes) -> None:
        self.memory.add(outcomes, outcomes.scaled_reward, self._tags(outcomes))
        self.network.widen(self._view.width, untrained=self.learned < _UNTRAINED_OUTCOMES)
        np.add.at(self.plays, outcomes.arm, 1)
        before, effort = self.learned, self.parameters.steps_per_outcome
        self.learned += len(outcomes.arm)
        for _ in range(int(before * effort), int(self.learned * effort)):
            self._step(self.memory.recall(self.rng.integers(self.memory.size, size=self.parameters.batch_size)))

    def _tags(self, outcomes: Outcomes) -> np.ndarray | None:
        return None

    @abstractmethod
    def _step(self, batch: Minibatch) -> None: ...

    def _inputs(self, context: Rows) -> np.ndarray:
        dense, image = self._view(context), self.network.layout.image_shape
        return patches(dense, image) if image else dense

    def _gradient(self, weights: Weights, batch: Minibatch, given: np.ndarray | bool = True) -> Weights:
        """Of half the mean squared error. `given`, [members, n], says which outcomes each member may see."""
        from banditd.policies.deep.backprop import gradients

        share = ((batch.arm != NEW_ARM) & given).astype(np.float32) / len(batch.arm)
        return gradients(weights, self._inputs(batch.context), batch.arm, batch.target, share)

    def _predict(self, weights: Weights, context: Rows, arms: np.ndarray) -> np.ndarray:  # [members, n, k]
        predicted: np.ndarray = predict(weights, self._inputs(context), arms)
        return predicted

    def _combined(self, predicted: np.ndarray, arms: np.ndarray) -> Prediction:
        """One prediction from those of the members, [members, n, k].

        Networks can agree about an arm that they have hardly seen. So each member also has its own first
        guess at any arm's reward, which counts as one outcome.
        """
        plays = self.plays[arms]
        guesses = np.linspace(_HIGHEST_GUESS, _LOWEST_GUESS, len(predicted))[:, None, None]
        values = (plays * predicted + guesses) / (plays + 1)
        return Prediction(values.mean(axis=0).clip(0, 1), details=values)
