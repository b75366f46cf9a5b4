"""How large the weights of each group of terms tend to be, learned from the weights themselves (empirical Bayes).

A field that says nothing gets a deviation near 0, so its terms stop adding noise. One that matters gets a large one,
so its new values are learned fast. The same tells how far a new arm is likely to be from the others.
"""

import math

import numpy as np

from banditd.features.jit import kernel
from banditd.policies.auto import logistic_recipe
from banditd.policies.auto.term_table import TermTable
from banditd.policies.auto.terms import FIRST_ARM, GROUPS, LATER_ARM, PAIR, ROLES, SHARED
from banditd.records.state import Stateful

DEVIATIONS = np.array(logistic_recipe.DEVIATIONS)
_FIRST_BELIEFS = np.array([np.divide(row, sum(row)) for row in logistic_recipe.FIRST_BELIEFS])


class Priors(Stateful):
    serving = ("deviations",)
    training = ("beliefs",)

    def __init__(self) -> None:
        self.beliefs = _FIRST_BELIEFS.copy()  # [roles, deviations]
        self.deviations = self._of_unknown_groups()  # float32 [groups]

    def _of_unknown_groups(self) -> np.ndarray:
        return np.tile((self.beliefs @ DEVIATIONS).astype(np.float32), GROUPS // ROLES)

    def refit(self, table: TermTable, model: int, level: float, least_pair_share: float) -> None:
        """From one model's evidence. Each call takes one more step of expectation-maximisation."""
        of_terms, (precisions, means) = table.groups[: table.count], table.evidence[: table.count, :, model].T
        means = means - np.float32(level) * precisions * np.isin(of_terms % ROLES, (FIRST_ARM, LATER_ARM))
        groups = np.flatnonzero(np.bincount(of_terms))
        log_likelihood = log_likelihoods(of_terms, GROUPS, precisions.copy(), means)[groups]
        roles = groups % ROLES
        with np.errstate(divide="ignore"):
            log_posterior = log_likelihood + np.log(self.beliefs[roles])
        posterior = np.exp(log_posterior - log_posterior.max(axis=1, keepdims=True))
        posterior /= posterior.sum(axis=1, keepdims=True)
        counts = (
            logistic_recipe.FIRST_BELIEFS_WEIGHT * _FIRST_BELIEFS + (roles == np.arange(ROLES)[:, None]) @ posterior
        )
        self.beliefs = counts / counts.sum(axis=1, keepdims=True)
        self.deviations = self._of_unknown_groups()
        self.deviations[groups] = posterior @ DEVIATIONS
        # A field that moves the rate of the arms played so far may well move the others' differently.
        by_field = self.deviations.reshape(-1, ROLES)
        by_field[:, PAIR] = np.maximum(by_field[:, PAIR], least_pair_share * by_field[:, SHARED])


@kernel
def log_likelihoods(groups: np.ndarray, count: int, precisions: np.ndarray, weighted_means: np.ndarray) -> np.ndarray:
    """[count, deviations]: of each group's evidence, over that under a deviation of 0."""
    sums = np.zeros((count, len(DEVIATIONS)))
    for term, group in enumerate(groups):
        precision, weighted_mean = precisions[term], weighted_means[term]
        # A Gaussian overrates one or two lucky clicks, which cannot say more than the logarithm of their rarity.
        most = (1 + 10 * precision) * math.log1p(weighted_mean**2 / (precision + 1e-12))
        for at in range(1, len(DEVIATIONS)):
            variance = DEVIATIONS[at] ** 2
            narrowing = 1 + variance * precision
            sums[group, at] += min(weighted_mean**2 * variance / narrowing / 2, most) - math.log(narrowing) / 2
    return sums
