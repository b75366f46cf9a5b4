"""Predicting and updating in Bayesian logistic models with independent weights, all the models side by side."""

import math
from typing import NamedTuple

import numpy as np

from banditd.features.jit import kernel, lean_kernel
from banditd.policies.auto.logistic_recipe import FAMILIAR_PRECISION, LEVEL_OUTCOMES
from banditd.policies.auto.term_table import ABSENT
from banditd.policies.auto.terms import BLOCK, FIRST_ARM, LATER_ARM, NO_PARENT, PAIR, ROLES, SWING, WORD_PAIR, Terms


class Beliefs(NamedTuple):
    evidence: np.ndarray  # float32 [terms, 2, models]
    updated: np.ndarray  # int64 [terms]
    deviations: np.ndarray  # float32 [groups]
    settings: np.ndarray  # float32 [roles, 4, models]: a factor on the deviation, its least, the drift, its most
    models: tuple[int, ...]  # The columns of `evidence` that `settings` is for. A tuple, so that loops over it unroll.
    levels: np.ndarray  # float32 [all models]: the recent mean of the shared terms' sum, without the swing
    offset: float
    now: int
    priors: np.ndarray  # [n, k]: added to the log-odds. It has no rows where there are none.


@lean_kernel
def _is_arm(group: int) -> np.float32:
    """An arm's evidence is kept about its weight plus the shared level, which is what its outcomes really showed.

    Otherwise an arm that is no longer played would rise and fall with each later correction of the shared weights.
    """
    return np.float32(group % ROLES == FIRST_ARM or group % ROLES == LATER_ARM)


@lean_kernel
def _prior(beliefs: Beliefs, request: int, arm: int) -> float:
    return beliefs.priors[request, arm] if len(beliefs.priors) else 0.0


@lean_kernel
def _prior_variance(beliefs: Beliefs, group: int, model: int) -> np.float32:
    settings, role = beliefs.settings, np.uint32(group) % np.uint32(ROLES)
    deviation = beliefs.deviations[np.uint32(group)] * settings[role, 0, model]
    prior: np.float32 = min(max(deviation, settings[role, 1, model]), settings[role, 3, model])
    return prior * prior


@lean_kernel
def _posterior(
    beliefs: Beliefs, index: int, group: int, now: int, model: int, column: int
) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """A weight's mean and variance, and its evidence as drift has left it by now."""
    f, term, at, role = np.float32, np.uint32(index), np.uint32(column), np.uint32(group) % np.uint32(ROLES)
    evidence, idle, prior = beliefs.evidence, f(now - beliefs.updated[term]), _prior_variance(beliefs, group, model)
    precision = evidence[term, 0, at]
    weighted_mean = evidence[term, 1, at] - _is_arm(group) * precision * beliefs.levels[at]
    faded = f(1) + beliefs.settings[role, 2, model] * idle * precision
    gain = prior / (faded + prior * precision)
    return gain * weighted_mean, gain * faded, precision / faded, weighted_mean / faded


@kernel
def predict(
    terms: Terms, found: np.ndarray, beliefs: Beliefs, arms: int, pair_share: float, blocks: np.ndarray
) -> np.ndarray:
    """[3, n, k, models]: the mean reward, the log-odds, and the part of their variance that is worth exploring.

    `blocks` is float32 [places, 3, models]: the sums of the known blocks. It takes in those of the new ones.
    """
    models = len(beliefs.models)
    result = np.empty((3, (len(terms.starts) - 1) // (1 + arms), arms, models))
    _predict(terms, found, beliefs, pair_share, blocks, result, np.empty((2, 3, models), np.float32))
    return result


@lean_kernel
def _predict(
    terms: Terms,
    found: np.ndarray,
    beliefs: Beliefs,
    pair_share: float,
    blocks: np.ndarray,
    result: np.ndarray,
    scratch: np.ndarray,
) -> None:
    arms, models, shared, own = result.shape[2], len(beliefs.models), scratch[0], scratch[1]
    for row in range(len(terms.starts) - 1):
        request, arm = row // (1 + arms), row % (1 + arms) - 1
        sums = shared if arm < 0 else own
        for model in range(models):
            sums[0, model] = sums[1, model] = sums[2, model] = 0
        at = terms.starts[row]
        while at < terms.starts[row + 1]:
            if terms.groups[at] != BLOCK:
                _add_term(terms, found, beliefs, pair_share, at, sums)
                at += 1
                continue
            block, value, size = blocks[terms.parents[at]], terms.values[at], terms.keys[at]
            if size:
                for model in range(models):
                    block[0, model] = block[1, model] = block[2, model] = 0
                for term in range(at + 1, at + 1 + size):
                    _add_term(terms, found, beliefs, pair_share, term, block)
            for model in range(models):
                sums[0, model] += value * block[0, model]
                sums[1, model] += value * value * block[1, model]
                sums[2, model] += value * value * block[2, model]
            at += 1 + size
        for model in range(models * (arm >= 0)):
            log_odds = beliefs.offset + shared[0, model] + own[0, model] + _prior(beliefs, request, arm)
            shrunk = log_odds * _moderation(shared[1, model] + own[1, model])
            result[0, request, arm, model] = 1 / (1 + math.exp(-min(max(shrunk, -30.0), 30.0)))
            result[1, request, arm, model], result[2, request, arm, model] = log_odds, own[2, model]


@lean_kernel
def _add_term(terms: Terms, found: np.ndarray, beliefs: Beliefs, pair_share: float, at: int, sums: np.ndarray) -> None:
    """To the sums of the log-odds, their variance and the part of it that is explored."""
    f, parent, value, group, index = np.float32, terms.parents[at], terms.values[at], terms.groups[at], found[at]
    explored = f(pair_share if np.uint32(group) % np.uint32(ROLES) in (PAIR, WORD_PAIR) else 1)
    if parent != NO_PARENT:
        if found[parent] == ABSENT:
            return
        precision = beliefs.evidence[found[parent], 0, 0]
        explored *= precision / (precision + f(FAMILIAR_PRECISION))
    if index == ABSENT:
        for model in range(len(beliefs.models)):
            variance = value * value * _prior_variance(beliefs, group, model)
            sums[1, model] += variance
            sums[2, model] += explored * variance
        return
    for model, column in enumerate(beliefs.models):
        mean, variance, _, _ = _posterior(beliefs, index, group, beliefs.now, model, column)
        sums[0, model] += value * mean
        sums[1, model] += value * value * variance
        sums[2, model] += explored * value * value * variance


@lean_kernel
def _moderation(variance: float) -> float:
    """The mean of a sigmoid of an uncertain value is about the sigmoid of its mean times this (MacKay, 1992).

    A variance under 1 is left out. It comes mostly from terms that turn out not to matter, and as it shrank it would
    leave the arms that were tried early looking worse than they are.
    """
    return 1 / math.sqrt(1 + max(variance - 1, 0.0) * math.pi / 8)


def update(terms: Terms, found: np.ndarray, beliefs: Beliefs, targets: np.ndarray, dispersion: float) -> None:
    """Assumed-density filtering, one outcome after another. `dispersion` is the noise, as a share of a click's."""
    longest = (terms.starts[2::2] - terms.starts[:-1:2]).max()
    _update(
        terms, found, beliefs, targets, dispersion, np.empty((2 + longest, 4, beliefs.settings.shape[2]), np.float32)
    )


@lean_kernel
def _update(
    terms: Terms, found: np.ndarray, beliefs: Beliefs, targets: np.ndarray, dispersion: float, scratch: np.ndarray
) -> None:
    f, models, weights = np.float32, scratch.shape[2], scratch[2:]
    sums, slope, curvature, shared = scratch[0, :2], scratch[0, 2], scratch[0, 3], scratch[1, 0]
    for outcome, target in enumerate(targets):
        first, last, now = terms.starts[2 * outcome], terms.starts[2 * outcome + 2], beliefs.now + outcome
        sums[:] = shared[:] = 0
        for at in range(first, last):
            if found[at] != ABSENT:
                weight, value = weights[at - first], terms.values[at]
                in_level = f(at < terms.starts[2 * outcome + 1] and terms.groups[at] % ROLES != SWING)
                index, group = found[at], terms.groups[at]
                for model in range(models):
                    posterior = _posterior(beliefs, index, group, now, model, model)
                    weight[0, model], weight[1, model], weight[2, model], weight[3, model] = posterior
                for model in range(models):
                    sums[0, model] += value * weight[0, model]
                    sums[1, model] += value * value * weight[1, model]
                    shared[model] += in_level * value * weight[0, model]
        for model in range(models):
            log_odds, variance = beliefs.offset + sums[0, model] + _prior(beliefs, outcome, 0), sums[1, model]
            moderation = _moderation(variance)
            predicted = 1 / (1 + math.exp(-min(max(moderation * log_odds, -30.0), 30.0)))
            information = moderation**2 * predicted * (1 - predicted)
            noise = dispersion + information * (variance - dispersion * max(variance - 1, 0.0))
            slope[model], curvature[model] = moderation * (target - predicted) / noise, information / noise
        # The shared terms take up whatever an arm does while it has all the traffic, so its pairs would seem proved
        # to be 0. The models without pairs, from which the priors are learned, discount its evidence by its share.
        arm_share, arm_at = f(0), terms.starts[2 * outcome + 1]
        if found[first] != ABSENT and found[arm_at] != ABSENT:  # A full table may lack either, and so its weights.
            arm_share = min(weights[arm_at - first, 2, 0] / (weights[0, 2, 0] + f(1)), f(1))
        for at in range(first, last):
            if found[at] != ABSENT:
                evidence, weight, role = beliefs.evidence[found[at]], weights[at - first], terms.groups[at] % ROLES
                discount = arm_share * f(role in (PAIR, WORD_PAIR))
                beliefs.updated[found[at]], is_arm = now, _is_arm(terms.groups[at])
                for model in range(models):
                    value = terms.values[at] * (f(1) - discount * f(beliefs.settings[PAIR, 0, model] == 0))
                    bend = value * value * curvature[model]
                    gain = f(1) / max(f(1) - weight[1, model] * bend, f(0.01))
                    evidence[0, model] = weight[2, model] + gain * bend
                    evidence[1, model] = weight[3, model] + gain * (bend * weight[0, model] + value * slope[model])
                    evidence[1, model] += is_arm * evidence[0, model] * beliefs.levels[model]
        for model in range(models):
            beliefs.levels[model] += (shared[model] - beliefs.levels[model]) / min(now + 1, LEVEL_OUTCOMES)


@kernel
def combine(predicted: np.ndarray, weights: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From `predict`'s result to the mixture's mean reward, log-odds and `share` of its deviation, each [n, k].

    Where the models disagree on how the arms differ, that adds to the deviation.
    """
    _, count, arms, models = predicted.shape
    mean, log_odds, variance = np.zeros((count, arms)), np.zeros((count, arms)), np.zeros((count, arms))
    for request in range(count):
        for model in range(models):
            for arm in range(arms):
                mean[request, arm] += weights[model] * predicted[0, request, arm, model]
                log_odds[request, arm] += weights[model] * predicted[1, request, arm, model]
        for model in range(models):
            common = 0.0
            for arm in range(arms):
                common += (predicted[1, request, arm, model] - log_odds[request, arm]) / arms
            for arm in range(arms):
                apart = predicted[1, request, arm, model] - log_odds[request, arm] - common
                variance[request, arm] += weights[model] * (predicted[2, request, arm, model] + apart * apart)
    return mean, log_odds, share * np.sqrt(variance)
