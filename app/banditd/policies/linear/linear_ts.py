import numpy as np
from pydantic import Field

from banditd.policies.base import Encoders, Offers, Prediction
from banditd.policies.choice import thompson_shares
from banditd.policies.linear.base import LinearPolicy, SamplingParameters, StandardisedInputs
from banditd.policies.linear.posterior import LinearPosterior


class LinearTSParameters(SamplingParameters):
    prior_shape: float = Field(1.5, gt=1, le=1e9)
    """a₀ of the inverse-gamma prior on the noise variance."""
    prior_scale: float = Field(1.5, gt=0, le=1e18)
    """b₀ of that prior, in squared units of the reward."""
    diagonal: bool = False
    """Explore as if the weights were independent. Deciders then hold no matrix."""


class LinearTS(LinearPolicy[LinearTSParameters]):
    """Thompson sampling from the exact posterior of a linear model whose noise level is learned too.

    The linear method of Nowak and Bertin, *Deep Multi Armed Bandit*, section 2.3.
    """

    parameters_type = LinearTSParameters
    scores_raw_rewards = True

    def __init__(self, parameters: LinearTSParameters, encoders: Encoders, rng: np.random.Generator) -> None:
        super().__init__(parameters, encoders, rng)
        self.inputs = StandardisedInputs(encoders.context, parameters.max_inputs)
        self.posterior = LinearPosterior(
            parameters.prior_precision, parameters.prior_shape, parameters.prior_scale, parameters.diagonal
        )

    def explore(self, offers: Offers, prediction: Prediction, rng: np.random.Generator) -> np.ndarray:
        return thompson_shares(self.posterior.draw(prediction, offers.arms, self.parameters.draws, rng))
