import math

import numpy as np
from pydantic import Field

from banditd.policies.base import Encoders, Offers, Prediction
from banditd.policies.deep.adam import Adam
from banditd.policies.deep.base import DeepParameters, DeepPolicy, LearningRate, NoiseDeviation, PriorVariance
from banditd.policies.deep.network import Layout, Weights, clear_arm, shaped_like
from banditd.policies.memory import Minibatch

# A deviation of 0.018. From the prior's, noise would drown the gradients of the means for thousands of steps.
_FIRST_RHO = -4.0


class BayesByBackpropParameters(DeepParameters):
    hidden_layers: int = Field(1, ge=0, le=2)
    """With none, the model is linear, with separate weights for each arm."""
    prior_variance: PriorVariance = math.exp(-3)
    """Of each weight, about zero."""
    noise_deviation: NoiseDeviation = 0.1
    """Of a reward about its mean, as a share of the reward range. More of it means more exploration."""
    rho_learning_rate: LearningRate = 0.01
    """Adam's step size for the deviations. `learning_rate` is that for the means."""
    draws: int = Field(8, ge=2, le=256)
    """Networks drawn for a batch of decisions. An arm's probability is its share of their wins."""

    def layout(self) -> Layout:
        return Layout(self.hidden_layers, self.hidden_size, arm_as_input=self.hidden_layers > 0)

    def copies(self) -> int:
        return 6


class BayesByBackprop(DeepPolicy[BayesByBackpropParameters]):
    """Each weight is an independent Gaussian, fitted to the posterior by descending the variational free energy.

    Section 2.6 of Nowak and Bertin, "Deep Multi Armed Bandit", after Blundell et al. (2015).
    The network's weights are the means mu, and the deviations are log(1 + exp(rho)).
    """

    parameters_type = BayesByBackpropParameters
    serving = (*DeepPolicy.serving, "rho")
    training = (*DeepPolicy.training, "mean_adam", "rho_adam")

    def __init__(self, parameters: BayesByBackpropParameters, encoders: Encoders, rng: np.random.Generator) -> None:
        super().__init__(parameters, encoders, rng)
        self.rho: Weights = {}
        self.mean_adam, self.rho_adam = Adam(parameters.learning_rate), Adam(parameters.rho_learning_rate)

    def deviations(self) -> Weights:
        rho = shaped_like(self.network.weights, self.rho, _FIRST_RHO)
        return {name: np.log1p(np.exp(value)) for name, value in rho.items()}

    def predict(self, offers: Offers, rng: np.random.Generator) -> Prediction:
        deviations = self.deviations()
        drawn = (self._draw(deviations, rng)[0] for _ in range(self.parameters.draws))
        predicted = [self._predict(weights, offers.context, offers.arms) for weights in drawn]
        return self._combined(np.concatenate(predicted), offers.arms)

    def reset_arm(self, arm_row: int) -> None:
        super().reset_arm(arm_row)
        clear_arm(self.rho, arm_row, _FIRST_RHO)
        self.mean_adam.reset_arm(arm_row)
        self.rho_adam.reset_arm(arm_row)

    def _draw(self, deviations: Weights, rng: np.random.Generator) -> tuple[Weights, Weights]:
        """Weights, and the standard noise that they were made from."""
        means = self.network.weights
        noise = {name: rng.standard_normal(mean.shape, np.float32) for name, mean in means.items()}
        return {name: mean + deviations[name] * noise[name] for name, mean in means.items()}, noise

    def _step(self, batch: Minibatch) -> None:
        means, prior = self.network.weights, self.parameters.prior_variance
        self.rho = shaped_like(means, self.rho, _FIRST_RHO)
        deviations = self.deviations()
        weights, noise = self._draw(deviations, self.rng)
        # The free energy is scaled by this, which makes its likelihood term half the mean squared error.
        temperature = self.parameters.noise_deviation**2 / self.memory.size
        by_mean, by_rho = {}, {}
        for name, by_weight in self._gradient(weights, batch).items():
            deviation = deviations[name]
            by_mean[name] = by_weight + temperature / prior * means[name]
            by_deviation = by_weight * noise[name] + temperature * (deviation / prior - 1 / deviation)
            by_rho[name] = by_deviation / (1 + np.exp(-self.rho[name]))
        self.mean_adam.step(means, by_mean)
        self.rho_adam.step(self.rho, by_rho)
