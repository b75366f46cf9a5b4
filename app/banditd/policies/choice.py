"""From scores to probabilities. Ties are shared, so an arm's place in the offer never matters."""

import numpy as np

from banditd.features.jit import kernel


def win_shares(scores: np.ndarray) -> np.ndarray:
    """[..., k] scores to [..., k] shares of 1, split evenly among the best."""
    best = scores == scores.max(axis=-1, keepdims=True)
    shares: np.ndarray = best / best.sum(axis=-1, keepdims=True)
    return shares


def thompson_shares(draws: np.ndarray) -> np.ndarray:
    """[n, draws, k] rewards drawn from a posterior to [n, k]: the share of the draws that each arm wins.

    Playing an arm by these shares is playing the winner of one draw, so they are true propensities.
    """
    return _mean_win_shares(np.ascontiguousarray(draws, np.float64))


@kernel
def _mean_win_shares(draws: np.ndarray) -> np.ndarray:
    requests, count, arms = draws.shape
    wins = np.zeros((requests, arms))
    for request in range(requests):
        for draw in range(count):
            best, tied = -np.inf, 0
            for arm in range(arms):
                best = max(best, draws[request, draw, arm])
            for arm in range(arms):
                tied += draws[request, draw, arm] == best
            for arm in range(arms):
                wins[request, arm] += (draws[request, draw, arm] == best) / tied
    wins /= count
    return wins


def mixed_with_uniform(probabilities: np.ndarray, share: float) -> np.ndarray:
    mixed: np.ndarray = (1 - share) * probabilities + share / probabilities.shape[-1]
    return mixed


def draw_index(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One index for each row of [n, m] weights, in proportion to them."""
    cumulative = weights.cumsum(axis=-1)
    threshold = rng.random(len(weights)) * cumulative[:, -1]
    index: np.ndarray = (cumulative[:, :-1] <= threshold[:, None]).sum(axis=-1)
    return index
