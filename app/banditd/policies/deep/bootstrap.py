import numpy as np
from pydantic import Field

from banditd.policies.base import Encoders, Offers, Outcomes, Prediction
from banditd.policies.deep.adam import Adam
from banditd.policies.deep.base import DeepParameters, DeepPolicy
from banditd.policies.memory import Minibatch


class BootstrapParameters(DeepParameters):
    networks: int = Field(10, ge=2, le=63)
    """How many networks there are: the paper's q."""
    inclusion: float = Field(0.8, gt=0, le=1)
    """The paper's p: the chance that a network is given an outcome."""

    def copies(self) -> int:
        return 3 * self.networks


class Bootstrap(DeepPolicy[BootstrapParameters]):
    """Several networks each learn from their own random part of the outcomes, and a random one chooses.

    Section 2.5 of Nowak and Bertin, "Deep Multi Armed Bandit".
    """

    parameters_type = BootstrapParameters
    training = (*DeepPolicy.training, "adam")

    def __init__(self, parameters: BootstrapParameters, encoders: Encoders, rng: np.random.Generator) -> None:
        super().__init__(parameters, encoders, rng, parameters.networks)
        self.adam = Adam(parameters.learning_rate)
        self._bits = 1 << np.arange(parameters.networks, dtype=np.int64)

    def predict(self, offers: Offers, rng: np.random.Generator) -> Prediction:
        return self._combined(self._predict(self.network.weights, offers.context, offers.arms), offers.arms)

    def reset_arm(self, arm_row: int) -> None:
        super().reset_arm(arm_row)
        self.adam.reset_arm(arm_row)

    def _tags(self, outcomes: Outcomes) -> np.ndarray:
        """An outcome's tag has a bit set for each network that is given it."""
        return (self.rng.random((len(outcomes.arm), len(self._bits))) < self.parameters.inclusion) @ self._bits

    def _step(self, batch: Minibatch) -> None:
        given = (batch.tag & self._bits[:, None]) != 0
        self.adam.step(self.network.weights, self._gradient(self.network.weights, batch, given))
