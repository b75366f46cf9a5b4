"""The committee paper's networks: one for each arm and member, packed so that one pass scores them all.

A network has one sigmoid hidden layer, a sigmoid output and no biases. The hidden units of all members
lie side by side, so an active input adds one contiguous row to every member at once.
"""

import math
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, Field, PlainSerializer

from banditd.features.encoder import Encoder
from banditd.features.jit import kernel
from banditd.features.rows import grown, starts_of
from banditd.features.views import BinnedView
from banditd.policies.base import Offers, Outcomes, Parameters
from banditd.records.state import Stateful

HiddenSize = Annotated[int, Field(ge=1, le=4096)]
LearningRate = Annotated[float, Field(gt=0, le=1)]
# JSON has no infinity, so it travels as "inf".
WeightCap = Annotated[
    float,
    Field(ge=1, allow_inf_nan=True),
    BeforeValidator(lambda cap: math.inf if cap == "inf" else cap),
    PlainSerializer(lambda cap: "inf" if cap == math.inf else cap),
]


class NetworkParameters(Parameters):
    gamma: float = Field(0.005, ge=0, le=0.5)
    """The share of decisions that explore."""
    max_importance_weight: WeightCap = 5.0
    """The cap on 1 / propensity in the update. `"inf"` is the rule as printed, which learns far worse."""
    max_inputs: int = Field(512, ge=1, le=65_536)
    """Input columns: one for each category value, five for each number. Further ones share these."""

    def members(self) -> list[tuple[int, float]]:
        """Each member's hidden size and learning rate."""
        raise NotImplementedError

    def memory_bound(self) -> int:
        return 4 * self.tracked_arms * self.max_inputs * sum(size for size, _ in self.members())


class CommitteeParameters(NetworkParameters):
    hidden_sizes: list[HiddenSize] = Field([1, 5, 25, 50, 100], min_length=1, max_length=8)
    """The committee has a member for each pair of a hidden size and a learning rate."""
    learning_rates: list[LearningRate] = Field([0.01, 0.1, 1.0], min_length=1, max_length=8)
    """See `hidden_sizes`."""
    gamma_model: float = Field(0.1, gt=0, le=1)
    """EXP3's exploration among the members."""

    def members(self) -> list[tuple[int, float]]:
        return [(size, rate) for size in self.hidden_sizes for rate in self.learning_rates]


class SigmoidNetworks(Stateful):
    serving = ("hidden", "output")

    def __init__(self, parameters: NetworkParameters, encoder: Encoder, rng: np.random.Generator) -> None:
        sizes, rates = zip(*parameters.members(), strict=True)
        self.names = [f"hidden={size},rate={rate:g}" for size, rate in parameters.members()]
        if len(set(self.names)) < len(self.names):
            self.names = [f"{name},member={member}" for member, name in enumerate(self.names)]
        self.view = BinnedView(encoder, parameters.max_inputs)
        self._cap = parameters.max_importance_weight
        self._rng = rng
        self._bounds = starts_of(sizes)  # Member m owns the units from _bounds[m] to _bounds[m + 1].
        self._rates = np.array(rates)
        self.hidden = self._initial((1, 0, sum(sizes)))  # [arms, inputs, units]
        self.output = self._initial((1, sum(sizes)))  # [arms, units]

    def _initial(self, shape: tuple[int, ...]) -> np.ndarray:
        return self._rng.random(shape, np.float32) - np.float32(0.5)

    def reset_arm(self, arm_row: int) -> None:
        self.hidden, self.output = grown(self.hidden, arm_row + 1), grown(self.output, arm_row + 1)
        self.hidden[arm_row] = self._initial(self.hidden.shape[1:])
        self.output[arm_row] = self._initial(self.output.shape[1:])

    def logits(self, offers: Offers) -> np.ndarray:
        """[n, members, k]. Ranked before the output sigmoid, which would round close scores into ties."""
        return _logits(*self.view(offers.context), offers.arms, self.hidden, self.output, self._bounds)

    def learn(self, outcomes: Outcomes) -> None:
        """One importance-weighted step on half the squared error, for the played arm of every member."""
        self.hidden = grown(self.hidden, self.view.width, axis=1, fill=self._initial)
        weights = np.minimum(1 / outcomes.propensity, self._cap)
        _descend(
            *self.view(outcomes.context),
            outcomes.arm,
            outcomes.scaled_reward,
            weights,
            self.hidden,
            self.output,
            self._bounds,
            self._rates,
        )


@kernel
def _activate(columns: np.ndarray, values: np.ndarray, hidden: np.ndarray, units: np.ndarray) -> None:
    units[:] = 0
    whole = len(columns) - len(columns) % 4
    # Four rows at a time: the cost is in reading and writing `units`.
    for at in range(0, whole, 4):
        a, b, c, d = (
            hidden[columns[at]],
            hidden[columns[at + 1]],
            hidden[columns[at + 2]],
            hidden[columns[at + 3]],
        )
        va, vb, vc, vd = values[at], values[at + 1], values[at + 2], values[at + 3]
        for unit in range(len(units)):
            units[unit] += va * a[unit] + vb * b[unit] + vc * c[unit] + vd * d[unit]
    for at in range(whole, len(columns)):
        row, value = hidden[columns[at]], values[at]
        for unit in range(len(units)):
            units[unit] += value * row[unit]
    # sigmoid(x) = (1 + tanh(x / 2)) / 2, with tanh as a continued fraction: unlike exp it vectorises.
    # The error is below 1e-4.
    f = np.float32
    for unit in range(len(units)):
        half = min(max(f(0.5) * units[unit], f(-4.9)), f(4.9))
        square = half * half
        above = f(135135) + square * (f(17325) + square * (f(378) + square))
        below = f(135135) + square * (f(62370) + square * (f(3150) + square * f(28)))
        units[unit] = f(0.5) + f(0.5) * half * above / below


@kernel
def _dot(left: np.ndarray, right: np.ndarray) -> float:
    total = np.float32(0)
    for at in range(len(left)):
        total += left[at] * right[at]
    return float(total)


@kernel
def _logits(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    arms: np.ndarray,
    hidden: np.ndarray,
    output: np.ndarray,
    bounds: np.ndarray,
) -> np.ndarray:
    logits = np.empty((len(arms), len(bounds) - 1, arms.shape[1]))
    units = np.empty(output.shape[1], np.float32)
    for row in range(len(arms)):
        first, last = starts[row], starts[row + 1]
        for place in range(arms.shape[1]):
            arm = arms[row, place]
            _activate(columns[first:last], values[first:last], hidden[arm], units)
            for member in range(len(bounds) - 1):
                low, high = bounds[member], bounds[member + 1]
                logits[row, member, place] = _dot(units[low:high], output[arm, low:high])
    return logits


@kernel
def _descend(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    arms: np.ndarray,
    rewards: np.ndarray,
    weights: np.ndarray,
    hidden: np.ndarray,
    output: np.ndarray,
    bounds: np.ndarray,
    rates: np.ndarray,
) -> None:
    units = np.empty(output.shape[1], np.float32)
    steps = np.empty_like(units)
    for row in range(len(arms)):
        first, last = starts[row], starts[row + 1]
        own_hidden, own_output = hidden[arms[row]], output[arms[row]]
        _activate(columns[first:last], values[first:last], own_hidden, units)
        for member in range(len(rates)):
            low, high = bounds[member], bounds[member + 1]
            predicted = 1 / (1 + math.exp(-_dot(units[low:high], own_output[low:high])))
            steps[low:high] = rates[member] * weights[row] * (rewards[row] - predicted) * predicted * (1 - predicted)
        for unit in range(len(units)):
            output_step = steps[unit] * units[unit]
            steps[unit] = output_step * own_output[unit] * (np.float32(1) - units[unit])
            own_output[unit] += output_step
        for at in range(first, last):
            weights_of_input, value = own_hidden[columns[at]], values[at]
            for unit in range(len(units)):
                weights_of_input[unit] += value * steps[unit]
