from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from banditd.features.rows import Rows
from banditd.policies.base import NEW_ARM, Encoders, Offers, Outcomes, Prediction
from banditd.policies.choice import thompson_shares
from banditd.policies.deep.adam import Adam
from banditd.policies.deep.base import DeepParameters, DeepPolicy
from banditd.policies.deep.network import Layout, Weights, represent
from banditd.policies.linear.posterior import LinearPosterior
from banditd.policies.memory import Minibatch

# 9 by 9 is the smallest square that the encoder reads as one vector.
ImageSide = Annotated[int, Field(ge=9, le=256)]
_INPUTS_AT_ONCE = 1 << 20


class NeuralLinearParameters(DeepParameters):
    network: Literal["one-layer", "two-layer", "convolution"] = "one-layer"
    """What turns a context into `hidden_size` features. The convolution reads only the context's image."""
    image_shape: list[ImageSide] = Field([28, 28], min_length=2, max_length=2)
    """For the convolution: the height and width of the image, sent as one list of numbers, row by row."""
    prior_precision: float = Field(1.0, ge=1e-6, le=1e9)
    """The paper's λ: how firmly each weight of the regression is believed to be 0 before any outcome."""
    prior_shape: float = Field(1.5, gt=1, le=1e9)
    """a₀ of the inverse-gamma prior on the noise variance."""
    prior_scale: float = Field(1.5, gt=0, le=1e18)
    """b₀ of that prior, in squared units of the reward."""
    rebuild_share: float = Field(0.05, ge=0.001, le=1)
    """The features are renewed, and the regression rebuilt, whenever this share of the memory is new."""
    draws: int = Field(32, ge=2, le=1024)
    """Draws from the posterior for each decision. An arm's probability is its share of their wins."""

    def layout(self) -> Layout:
        height, width = self.image_shape
        image = (height, width) if self.network == "convolution" else None
        return Layout(2 if self.network == "two-layer" else 1, self.hidden_size, image_shape=image)

    def copies(self) -> int:
        return 4

    def memory_bound(self) -> int:
        width = self.hidden_size + 1
        rebuilding = 16 * self.memory_size * width  # The memory's features, and one arm's again as float64.
        return super().memory_bound() + LinearPosterior.memory_bound(self.tracked_arms, width) + rebuilding


class NeuralLinear(DeepPolicy[NeuralLinearParameters]):
    """Thompson sampling from a Bayesian linear regression on a network's last hidden layer.

    Section 2.4 of Nowak and Bertin, "Deep Multi Armed Bandit". The network trains all the time, but the
    regression reads a frozen copy of it, so that it is always exact for the features that it is asked about.
    """

    parameters_type = NeuralLinearParameters
    scores_raw_rewards = True
    serving = ("frozen", "posterior")
    training = (*DeepPolicy.training, "network", "plays", "adam", "rebuilt_at")

    def __init__(self, parameters: NeuralLinearParameters, encoders: Encoders, rng: np.random.Generator) -> None:
        super().__init__(parameters, encoders, rng)
        self.adam = Adam(parameters.learning_rate)
        self.posterior = LinearPosterior(parameters.prior_precision, parameters.prior_shape, parameters.prior_scale)
        self.frozen = self._hidden_layers()
        self.rebuilt_at = 0

    def predict(self, offers: Offers, rng: np.random.Generator) -> Prediction:
        return self.posterior.predict(self.features(offers.context), offers.arms)

    def explore(self, offers: Offers, prediction: Prediction, rng: np.random.Generator) -> np.ndarray:
        draws = self.posterior.draw(prediction, offers.arms, self.parameters.draws, rng)
        # The prior is about zero. Where rewards are large, only this gets a new arm tried.
        draws[:, 0][offers.arms == NEW_ARM] = np.inf
        return thompson_shares(draws)

    def features(self, context: Rows) -> np.ndarray:  # [n, hidden size + 1]
        hidden = represent(self.frozen, self._inputs(context))[0]
        return np.concatenate([hidden, np.ones((len(hidden), 1), np.float32)], axis=1)

    def largest_eigenvalue(self, arm_row: int) -> float:
        """Of the covariance of the arm's β, with the noise variance at its posterior mean."""
        noise = self.posterior.noise_scale[arm_row] / (self.posterior.noise_shape[arm_row] - 1)
        return float(noise) * self.posterior.largest_eigenvalue(arm_row)

    def reset_arm(self, arm_row: int) -> None:
        super().reset_arm(arm_row)
        self.adam.reset_arm(arm_row)
        self.posterior.reset_arm(arm_row)

    def learn(self, outcomes: Outcomes) -> None:
        super().learn(outcomes)
        if self.learned - self.rebuilt_at >= self.parameters.rebuild_share * self.memory.size:
            self._rebuild()
        else:
            self.posterior.learn(self.features(outcomes.context), outcomes.arm, outcomes.reward)

    def _tags(self, outcomes: Outcomes) -> np.ndarray:
        """The network learns scaled rewards and the regression raw ones, whose bits are kept as the tag."""
        return outcomes.reward.view(np.int64)

    def _step(self, batch: Minibatch) -> None:
        self.adam.step(self.network.weights, self._gradient(self.network.weights, batch))

    def _hidden_layers(self) -> Weights:
        return {name: weight.copy() for name, weight in self.network.weights.items() if not name.startswith("head")}

    def _rebuild(self) -> None:
        self.frozen, self.rebuilt_at = self._hidden_layers(), self.learned
        rows = np.flatnonzero(self.memory.arm.items != NEW_ARM)
        parts = np.array_split(rows, min(len(rows), 1 + len(rows) * self._view.width // _INPUTS_AT_ONCE))
        features = np.concatenate([self.features(self.memory.context.take(part)) for part in parts])
        self.posterior.rebuild(features, self.memory.arm.items[rows], self.memory.tag.items[rows].view(np.float64))
