import numpy as np
from scipy.special import expit

from banditd.policies.auto.blend import Blend
from banditd.policies.auto.recipe import Recipe
from banditd.records.state import Stateful


class Handover(Stateful):
    """The networks get their weight in the blend once it clearly beats the logistic models alone.

    Where rewards are common, each outcome says much, so they get a trial, and stay if the rewards prove predictable.
    """

    serving = ("weight", "exploring_weight")
    training = ("blend", "lead", "is_predictable", "sums")

    def __init__(self, recipe: Recipe, networks: int) -> None:
        self._recipe = recipe
        self.blend = Blend(recipe, 1 + networks)  # The logistic models come first.
        self.weight = self.exploring_weight = 0.0
        """The networks' share of a prediction, and of the traffic that is explored in their way."""
        self.lead = recipe.first_lead
        """The log-odds that the blend predicts better than the logistic models alone."""
        self.is_predictable = False
        self.sums = np.zeros(4)  # Fading sums of 1, the target, its square, and the blend's squared error.

    def observe(self, predicted: np.ndarray, targets: np.ndarray, age: int, has_priors: bool, has_words: bool) -> None:
        """`predicted` is [members, n]. The networks read neither words nor priors, so with those they need a lead."""
        recipe, errors = self._recipe, predicted - targets
        blended = self.blend.weights @ errors
        self.blend.observe(errors, age)
        # An error in the log-odds is p (1 - p) times as large in the probability.
        margin = recipe.networks_margin * np.square(predicted[0] * (1 - predicted[0])).sum()
        gain = (errors[0] @ errors[0] - blended @ blended - margin) / (2 * self.blend.least_squared_error)
        self.lead = float(np.clip(self.lead + gain, -recipe.largest_lead, recipe.largest_lead))
        self.is_predictable = self._explains_much(targets, blended) or self.is_predictable
        self.is_predictable &= not (has_priors or has_words)
        count, total = self.sums[:2].tolist()  # The 2 keeps a lucky start from counting.
        is_on_trial = age < recipe.trial_outcomes and total > recipe.common_reward * count + 2 and not has_priors
        is_clear = is_on_trial or self.is_predictable
        weight = float((1 if is_clear else expit(self.lead)) * (1 - self.blend.weights[0]))
        weight = max(weight, recipe.least_weight * is_on_trial)
        self.weight = 0.0 if weight < recipe.least_weight else 1.0 if weight > 1 - recipe.least_weight else weight
        self.exploring_weight = 1.0 if is_clear and self.weight else self.weight

    def _explains_much(self, targets: np.ndarray, errors: np.ndarray) -> bool:
        recipe = self._recipe
        self.sums = self.sums * (1 - 1 / recipe.telling_outcomes) ** len(targets)
        self.sums += len(targets), targets.sum(), targets @ targets, errors @ errors
        count, total, squares, squared_error = self.sums.tolist()
        allowed = (1 - recipe.telling_share) * (squares - total**2 / count) * count / (count + recipe.fewest_of_a_kind)
        return bool(squared_error < allowed and min(total, count - total) > recipe.fewest_of_a_kind)
