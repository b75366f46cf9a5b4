"""What a policy would have earned on another policy's log: IPS, SNIPS and the doubly robust estimate."""

from typing import NamedTuple

import numpy as np

from banditd.estimators.moments import Estimate, Moments

# The entries of a decision's vector, each summed over its rows. Rewards in them are scaled to [0, 1].
_ROWS, _REWARD, _WEIGHT, _WEIGHTED_REWARD, _DOUBLY_ROBUST, _UNTRIED = _ENTRIES = np.eye(6)
# Chance alone puts the mean weight this many standard errors from 1 in one log of a hundred.
_Z_99 = 2.575829


class Terms(NamedTuple):
    """Whole decisions, with one entry in each array for each of their n rows."""

    reward: np.ndarray  # scaled to [0, 1], as are the predictions
    weight: np.ndarray  # the policy's probability of the logged arm, over the log's
    predicted: np.ndarray  # the reward model's, for the logged arm
    expected: np.ndarray  # its mean over the policy's choices
    untried: np.ndarray  # the policy's probability of arms that the log never plays
    stands_for: np.ndarray  # 1, or more where the log is a sample
    starts: np.ndarray  # int [decisions]: the first row of each


class OffPolicy:
    """Decisions count as independent, and the rows within one do not. Estimates are of the reward of a row."""

    def __init__(self, lowest: float, highest: float) -> None:
        """`lowest` and `highest` are the rewards that 0 and 1 stand for in `Terms`."""
        self._lowest, self._span = lowest, highest - lowest
        self._moments = Moments(len(_ENTRIES))
        self._squared_weights = self._heaviest = 0.0
        self.rows = 0
        self.largest_weight = 0.0

    def add(self, terms: Terms) -> None:
        reward, weight = terms.reward, terms.weight
        doubly_robust = terms.expected + weight * (reward - terms.predicted)
        entries = np.column_stack([np.ones(len(reward)), reward, weight, weight * reward, doubly_robust, terms.untried])
        self._moments.add(np.add.reduceat(entries * terms.stands_for[:, None], terms.starts))
        self.rows += len(reward)
        self.largest_weight = max(self.largest_weight, float(weight.max()))
        self._heaviest = max(self._heaviest, float((np.maximum(weight, 1) * terms.stands_for).max()))
        self._squared_weights += float(np.square(weight * terms.stands_for).sum())

    @property
    def decisions(self) -> int:
        return self._moments.count

    @property
    def effective_sample_size(self) -> float:
        """How many rows of equal weight would tell as much (Kish)."""
        return float(_WEIGHT @ self._moments.first) ** 2 / self._squared_weights if self._squared_weights else 0.0

    def mean_weight(self) -> Estimate:
        """With a 99% interval. Its expectation is 1 if the propensities are true and the log covers the policy."""
        return self._moments.estimate(_WEIGHT, _ROWS, 1, self._heaviest, _Z_99)

    def unsupported(self) -> float:
        """The share of the policy's choices about which the log says nothing."""
        weight = self.mean_weight()
        return max(self._moments.ratio(_UNTRIED, _ROWS), 1 - weight.value if weight.high < 1 else 0.0)

    def observed(self) -> Estimate:
        """What the log itself earned."""
        mean = self._moments.ratio(_REWARD, _ROWS)
        return self._as_reward(self._moments.estimate(_REWARD, _ROWS, mean, 1 - mean))

    def ips(self) -> Estimate:
        # IPS weights the reward as it was logged, so it changes when the rewards are shifted.
        offset = self._lowest / self._span
        above = _WEIGHTED_REWARD + offset * _WEIGHT
        mean = self._moments.ratio(above, _ROWS)
        least, most = min(offset, 0), max(offset + 1, 0)
        fall, rise = mean - self._heaviest * least, self._heaviest * most - mean
        value, low, high = self._moments.estimate(above, _ROWS, max(fall, 0), max(rise, 0))
        unknown = self.unsupported()
        return self._as_reward(Estimate(value - offset, low + unknown * least - offset, high + unknown * most - offset))

    def snips(self) -> Estimate | None:
        """None where the policy would have made none of the log's choices."""
        if not self._squared_weights:
            return None
        value, low, high = self._weighted(_WEIGHTED_REWARD, _WEIGHT)
        unknown = self.unsupported()
        return self._as_reward(Estimate(value, low - unknown * low, high + unknown * (1 - high)))

    def doubly_robust(self) -> Estimate:
        return self._as_reward(self._modelled(_DOUBLY_ROBUST))

    def gain(self) -> Estimate:
        """The doubly robust estimate less what the log earned, compared decision by decision."""
        observed = self._moments.ratio(_REWARD, _ROWS)
        gain = _within(self._modelled(_DOUBLY_ROBUST - _REWARD), -observed, 1 - observed)
        return Estimate(*(self._span * bound for bound in gain))

    def _modelled(self, above: np.ndarray) -> Estimate:
        value, low, high = self._weighted(above, _ROWS)
        # Where the log says nothing, the reward model may be wrong by the whole range.
        unknown = self.unsupported()
        return Estimate(value, low - unknown, high + unknown)

    def _weighted(self, above: np.ndarray, below: np.ndarray) -> Estimate:
        """Allows for one more row of the largest weight, with the lowest or the highest reward."""
        typical = self._moments.ratio(_WEIGHTED_REWARD, _WEIGHT) if self._squared_weights else 0.5
        return self._moments.estimate(above, below, self._heaviest * typical, self._heaviest * (1 - typical))

    def _as_reward(self, scaled: Estimate) -> Estimate:
        return Estimate(*(self._lowest + self._span * bound for bound in _within(scaled, 0, 1)))


def _within(estimate: Estimate, least: float, most: float) -> Estimate:
    """Cuts the interval to what is possible, but never so far as to leave out the estimate."""
    value, low, high = estimate
    return Estimate(value, min(max(low, least), value, most), max(min(high, most), value, least))
