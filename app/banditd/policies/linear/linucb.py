import numpy as np
from pydantic import Field

from banditd.policies.base import Encoders, Offers, Prediction
from banditd.policies.choice import win_shares
from banditd.policies.linear.base import BinnedInputs, LinearParameters, LinearPolicy
from banditd.policies.linear.posterior import LinearPosterior


class LinUCBParameters(LinearParameters):
    alpha: float = Field(1.0, ge=0, le=1000)
    """The width of the confidence bound. At 0 the policy is greedy."""


class LinUCB(LinearPolicy[LinUCBParameters]):
    """Plays the arm whose ridge regression has the highest upper confidence bound.

    The disjoint model of Li, Chu, Langford and Schapire (2010).
    """

    parameters_type = LinUCBParameters

    def __init__(self, parameters: LinUCBParameters, encoders: Encoders, rng: np.random.Generator) -> None:
        super().__init__(parameters, encoders, rng)
        self.inputs = BinnedInputs(encoders.context, parameters.max_inputs)
        self.posterior = LinearPosterior(parameters.prior_precision)

    def explore(self, offers: Offers, prediction: Prediction, rng: np.random.Generator) -> np.ndarray:
        return win_shares(prediction.mean + self.parameters.alpha * np.sqrt(prediction.variance))
