import numpy as np
from scipy.optimize import nnls

from banditd.records.state import Stateful

_SHORTEST_MEMORY, _LONGEST_MEMORY = 200, 100_000
_MEMORY_SHARE = 0.3
# A member whose weight is under this is left out, which saves its forward pass.
LEAST_WEIGHT = 0.02


class Blend(Stateful):
    """The mix of members that has lately predicted best, judged on outcomes before they were trained on."""

    serving = ("say",)
    training = ("products", "weight")
    attributes = {"say": "weights", "weight": "fading_count"}

    def __init__(self, members: int) -> None:
        self.weights = np.full(members, 1 / members)
        self.products = np.zeros((members, members))  # Of the members' errors, summed with fading.
        self.fading_count = 0.0

    @property
    def least_squared_error(self) -> float:
        """The mean of the best member."""
        return float((self.products.diagonal().min() + 0.25) / (self.fading_count + 1))

    def observe(self, errors: np.ndarray, age: int) -> None:
        """`errors` is [members, n]. The memory is a share of `age`, so the lead can always change hands."""
        count = errors.shape[1]
        kept = (1 - 1 / min(max(_MEMORY_SHARE * age, _SHORTEST_MEMORY), _LONGEST_MEMORY)) ** count
        self.products = kept * self.products + errors @ errors.T
        self.fading_count = kept * self.fading_count + count
        mean = self.products / self.fading_count
        scale = mean.trace() / len(mean) + 1e-30
        # With the products as R'R, least squares of [R; 1] w against [0; 1] has, up to scale, the same
        # non-negative answer as the least w'R'Rw among weights that sum to 1.
        root = np.linalg.cholesky(mean / scale + np.eye(len(mean)) * (0.1 / self.fading_count + 1e-9)).T
        weights, _ = nnls(np.vstack([root, np.ones(len(mean))]), np.eye(len(mean) + 1)[-1])
        weights[weights < LEAST_WEIGHT * weights.sum()] = 0
        self.weights = weights / weights.sum()
