import numpy as np
from scipy.optimize import nnls

from banditd.policies.auto.recipe import Recipe
from banditd.records.state import Stateful


class Blend(Stateful):
    """The mix of members that has lately predicted best, judged on outcomes before they were trained on."""

    training = ("weights", "products", "fading_count")

    def __init__(self, recipe: Recipe, members: int) -> None:
        self._recipe = recipe
        self.weights = np.full(members, 1 / members)
        self.products = np.zeros((members, members))  # Of the members' errors, summed with fading.
        self.fading_count = 0.0

    @property
    def least_squared_error(self) -> float:
        """The mean of the best member, as if it had also missed one outcome by half the range."""
        return float((self.products.diagonal().min() + 0.25) / (self.fading_count + 1))

    def observe(self, errors: np.ndarray, age: int) -> None:
        """`errors` is [members, n]."""
        recipe, count = self._recipe, errors.shape[1]
        kept = (1 - 1 / float(np.clip(recipe.blend_share * age, *recipe.blend_outcomes))) ** count
        self.products = kept * self.products + errors @ errors.T
        self.fading_count = kept * self.fading_count + count
        mean = self.products / self.fading_count
        scale, evenness = mean.trace() / len(mean) + 1e-30, recipe.blend_evenness / self.fading_count + 1e-9
        # With the products as R'R, least squares of [R; 1] w against [0; 1] has, up to scale, the same
        # non-negative answer as the least w'R'Rw among weights that sum to 1.
        root = np.linalg.cholesky(mean / scale + np.eye(len(mean)) * evenness).T
        weights, _ = nnls(np.vstack([root, np.ones(len(mean))]), np.eye(len(mean) + 1)[-1])
        weights[weights < recipe.least_weight * weights.sum()] = 0
        self.weights = weights / weights.sum()
