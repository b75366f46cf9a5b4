import numpy as np
from scipy.special import expit

from banditd.policies.auto.blend import LEAST_WEIGHT, Blend
from banditd.records.state import Stateful

_FIRST_LEAD, _LARGEST_LEAD = -4.0, 20.0


class Handover(Stateful):
    """How much of the deciding the networks get. It is none until they show that they add to the logistic models."""

    serving = ("blend", "lead")

    def __init__(self, margin: float) -> None:
        self._margin = margin
        self.blend = Blend(2)  # Of the logistic models and the networks.
        self.lead = _FIRST_LEAD
        """The log-odds that this blend predicts better than the logistic models alone."""

    @property
    def weight(self) -> float:
        weight = float(expit(self.lead) * self.blend.weights[1])
        return 0.0 if weight < LEAST_WEIGHT else 1.0 if weight > 1 - LEAST_WEIGHT else weight

    def observe(self, of_logistic: np.ndarray, of_networks: np.ndarray, targets: np.ndarray, age: int) -> None:
        errors = np.array([of_logistic, of_networks]) - targets
        blended = self.blend.weights @ errors
        self.blend.observe(errors, age)
        # An error in the log-odds is p (1 - p) times as large in the probability.
        margin = self._margin * np.square(of_logistic * (1 - of_logistic)).sum()
        gain = (errors[0] @ errors[0] - blended @ blended - margin) / (2 * self.blend.least_squared_error)
        self.lead = float(np.clip(self.lead + gain, -_LARGEST_LEAD, _LARGEST_LEAD))
