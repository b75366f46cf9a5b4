import math

import numpy as np
from pydantic import Field

from banditd.policies.base import Encoders, Offers, Prediction
from banditd.policies.deep.base import DeepParameters, DeepPolicy, LearningRate, NoiseDeviation, PriorVariance
from banditd.policies.deep.network import Layout, Weights, clear_arm, shaped_like
from banditd.policies.memory import Minibatch

# Longer gradients are cut to this, so that an outlier cannot fling the chain away.
_LONGEST_GRADIENT = 1.0


class SghmcParameters(DeepParameters):
    hidden_layers: int = Field(1, ge=0, le=2)
    """With none, the model is linear."""
    learning_rate: LearningRate = 0.03
    """The step size on half the mean squared error."""
    friction: float = Field(0.1, ge=0.001, le=1)
    """The share of the velocity lost in a step."""
    prior_variance: PriorVariance = math.exp(-3)
    """Of each weight, about zero."""
    noise_deviation: NoiseDeviation = 0.1
    """Of a reward about its mean, as a share of the reward range. More of it means more exploration."""
    pool_size: int = Field(10, ge=2, le=256)
    """The latest samples, which decide. An arm's probability is its share of their wins."""
    steps_per_sample: int = Field(10, ge=1, le=10_000)
    """Steps of the chain between two samples."""

    def layout(self) -> Layout:
        return Layout(self.hidden_layers, self.hidden_size)

    def copies(self) -> int:
        return 2 + self.pool_size


class Sghmc(DeepPolicy[SghmcParameters]):
    """The weights roll over the posterior's energy with friction and noise, and their recent positions vote.

    Section 2.7 of Nowak and Bertin, "Deep Multi Armed Bandit", after Chen, Fox and Guestrin (2014).
    """

    parameters_type = SghmcParameters
    serving = ("pool", "plays")
    training = (*DeepPolicy.training, "network", "velocity", "steps")

    def __init__(self, parameters: SghmcParameters, encoders: Encoders, rng: np.random.Generator) -> None:
        super().__init__(parameters, encoders, rng)
        self.pool = {name: weight.repeat(parameters.pool_size, 0) for name, weight in self.network.weights.items()}
        self.velocity: Weights = {}
        self.steps = 0

    def predict(self, offers: Offers, rng: np.random.Generator) -> Prediction:
        return self._combined(self._predict(self.pool, offers.context, offers.arms), offers.arms)

    def reset_arm(self, arm_row: int) -> None:
        super().reset_arm(arm_row)
        clear_arm(self.velocity, arm_row, 0.0)
        clear_arm(self.pool, arm_row, 0.0)

    def _step(self, batch: Minibatch) -> None:
        weights, prior, friction = self.network.weights, self.parameters.prior_variance, self.parameters.friction
        # The energy is scaled by this, which makes its likelihood term half the mean squared error.
        temperature = self.parameters.noise_deviation**2 / self.memory.size
        # With few outcomes the prior is the steepest part of the energy, and a full step would overshoot it.
        rate = min(self.parameters.learning_rate, 0.1 * prior / temperature)
        gradient = self._gradient(weights, batch)
        length = math.sqrt(sum(float(np.square(part).sum()) for part in gradient.values()))
        pull, kick = rate / max(length / _LONGEST_GRADIENT, 1), math.sqrt(2 * friction * rate * temperature)
        self.velocity = shaped_like(weights, self.velocity, 0.0)
        for name, velocity in self.velocity.items():
            velocity *= 1 - friction
            velocity -= pull * gradient[name] + rate * temperature / prior * weights[name]
            velocity += kick * self.rng.standard_normal(velocity.shape, np.float32)
            weights[name] += velocity
        self.steps += 1
        samples, since = divmod(self.steps, self.parameters.steps_per_sample)
        if not since:
            self.pool = shaped_like(weights, self.pool, 0.0)
            for name, weight in weights.items():
                self.pool[name][samples % self.parameters.pool_size] = weight[0]
