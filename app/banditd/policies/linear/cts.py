import numpy as np
from pydantic import Field

from banditd.policies.base import Encoders, Offers, Prediction
from banditd.policies.choice import thompson_shares
from banditd.policies.linear.base import BinnedInputs, LinearPolicy, SamplingParameters
from banditd.policies.linear.posterior import LinearPosterior


class CTSParameters(SamplingParameters):
    scale: float = Field(0.5, ge=0, le=1000)
    """The assumed standard deviation of a reward in [0, 1], which is never above the default."""


class CTS(LinearPolicy[CTSParameters]):
    """Contextual Thompson sampling: a Gaussian posterior for each arm, with a noise level fixed in advance.

    Agrawal and Goyal (2012).
    """

    parameters_type = CTSParameters

    def __init__(self, parameters: CTSParameters, encoders: Encoders, rng: np.random.Generator) -> None:
        super().__init__(parameters, encoders, rng)
        self.inputs = BinnedInputs(encoders.context, parameters.max_inputs)
        self.posterior = LinearPosterior(parameters.prior_precision)

    def explore(self, offers: Offers, prediction: Prediction, rng: np.random.Generator) -> np.ndarray:
        mean, spread = prediction.mean, self.parameters.scale * np.sqrt(prediction.variance)
        noise = rng.standard_normal((len(mean), self.parameters.draws, mean.shape[1]))
        return thompson_shares(mean[:, None] + spread[:, None] * noise)
