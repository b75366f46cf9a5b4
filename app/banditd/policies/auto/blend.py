import numpy as np
from scipy.optimize import nnls

from banditd.records.state import Stateful

_SHORTEST_MEMORY, _LONGEST_MEMORY = 200, 100_000
_MEMORY_SHARE = 0.3
# A member with less say is not worth its forward pass.
_LEAST_SAY = 0.02


class Blend(Stateful):
    """The mix of members that has lately predicted best, judged on outcomes before they were trained on."""

    serving = ("say",)
    training = ("products", "weight")

    def __init__(self, members: int) -> None:
        self.say = np.full(members, 1 / members)
        self.products = np.zeros((members, members))  # Of the members' errors, summed with fading.
        self.weight = 0.0

    def observe(self, errors: np.ndarray, age: int) -> None:
        """`errors` is [members, n]. The memory is a share of `age`, so the lead can always change hands."""
        count = errors.shape[1]
        kept = (1 - 1 / min(max(_MEMORY_SHARE * age, _SHORTEST_MEMORY), _LONGEST_MEMORY)) ** count
        self.products = kept * self.products + errors @ errors.T
        self.weight = kept * self.weight + count
        mean = self.products / self.weight
        scale = mean.trace() / len(mean) + 1e-30
        # With the products as R'R, least squares of [R; 1] w against [0; 1] has, up to scale, the same
        # non-negative answer as the least w'R'Rw among weights that sum to 1.
        root = np.linalg.cholesky(mean / scale + np.eye(len(mean)) * (0.1 / self.weight + 1e-9)).T
        say, _ = nnls(np.vstack([root, np.ones(len(mean))]), np.eye(len(mean) + 1)[-1])
        say[say < _LEAST_SAY * say.sum()] = 0
        self.say = say / say.sum()
