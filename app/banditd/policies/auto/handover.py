import math

import numpy as np

from banditd.policies.auto.blend import LEAST_WEIGHT, Blend
from banditd.policies.auto.recipe import Recipe
from banditd.records.state import Stateful

_FIRST_LEAD, _LARGEST_LEAD = -4.0, 20.0
_TRIAL_OUTCOMES, _COMMON_REWARD = 2000, 0.2
_RECENT_OUTCOMES, _FEWEST_OF_A_KIND = 2000, 10


class Handover(Stateful):
    """How much of the deciding the networks get.

    Where rewards are rare and noisy it is none, until they show that they add to the logistic models. Where rewards
    are common, each outcome says much, so they get a trial from the start, and stay if the rewards prove predictable.
    """

    serving = ("blend", "lead", "is_on_trial", "is_predictable")
    training = ("sums",)

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self.blend = Blend(2)  # Of the logistic models and the networks.
        self.lead = _FIRST_LEAD
        """The log-odds that this blend predicts better than the logistic models alone."""
        self.is_on_trial = self.is_predictable = False
        self.sums = np.zeros(4)  # Fading sums of 1, the target, its square, and the blend's squared error.

    @property
    def weight(self) -> float:
        """Of the networks in a prediction."""
        weight = (1.0 if self._is_clear else 1 / (1 + math.exp(-self.lead))) * float(self.blend.weights[1])
        if self.is_on_trial:  # They keep exploring, however they compare: an arm may need more tries to show its worth.
            weight = max(weight, LEAST_WEIGHT)
        return 0.0 if weight < LEAST_WEIGHT else 1.0 if weight > 1 - LEAST_WEIGHT else weight

    @property
    def exploring_weight(self) -> float:
        """The share of the traffic that is explored in the networks' way."""
        weight = self.weight
        return 1.0 if self._is_clear and weight else weight

    @property
    def _is_clear(self) -> bool:
        return self.is_on_trial or self.is_predictable

    def observe(self, of_logistic: np.ndarray, of_networks: np.ndarray, targets: np.ndarray, age: int) -> None:
        errors = np.array([of_logistic, of_networks]) - targets
        blended = self.blend.weights @ errors
        self.blend.observe(errors, age)
        # An error in the log-odds is p (1 - p) times as large in the probability.
        margin = self._recipe.networks_margin * np.square(of_logistic * (1 - of_logistic)).sum()
        gain = (errors[0] @ errors[0] - blended @ blended - margin) / (2 * self.blend.least_squared_error)
        self.lead = float(np.clip(self.lead + gain, -_LARGEST_LEAD, _LARGEST_LEAD))
        self._weigh_the_signal(targets, blended, age)

    def _weigh_the_signal(self, targets: np.ndarray, errors: np.ndarray, age: int) -> None:
        kept = (1 - 1 / _RECENT_OUTCOMES) ** len(targets)
        self.sums = kept * self.sums + (len(targets), targets.sum(), targets @ targets, errors @ errors)
        count, total, squares, squared_error = self.sums.tolist()
        # The 2 and the 10 keep a lucky start from counting.
        self.is_on_trial = age < _TRIAL_OUTCOMES and total > _COMMON_REWARD * count + 2
        allowed = (1 - self._recipe.telling_share) * (squares - total**2 / count) * count / (count + 10)
        self.is_predictable |= squared_error < allowed and min(total, count - total) > _FEWEST_OF_A_KIND
