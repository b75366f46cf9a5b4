"""How much more a policy earns than an alternative, with an interval that may be watched continuously.

An outcome's term is (reward - centre) * contrast. The contrast is a difference of two importance weights, so its
expectation is 0: any centre fixed before the outcome leaves the term unbiased, and a good one lowers its variance.
The interval is for the average lift so far, which may drift as the policy learns.

Where whole users are assigned to a side, one user's terms move together. Users are then hashed into groups, which
are independent, and the spread between the groups' sums stands for the variance of those terms if it is larger.
"""

from typing import NamedTuple

import msgspec
import numpy as np

from banditd.estimators.moments import Estimate
from banditd.estimators.sequence import margin

_MIXTURE_VARIANCE = 25.0
NO_GROUP = -1


class Contrast(NamedTuple):
    value: np.ndarray  # float64 [n]
    largest: np.ndarray  # float64 [n]: in size, of those that the outcome could have had
    slots: np.ndarray  # int64 [n]
    group: np.ndarray  # int64 [n]: or NO_GROUP
    other: np.ndarray  # float64 [n]: the alternative's weight, which `value` takes from the policy's


def side_contrast(share: np.ndarray, by_policy: np.ndarray, slots: np.ndarray, group: np.ndarray) -> Contrast:
    """In an A/B split, where each request or user went to the policy with chance `share`."""
    value = np.where(by_policy, 1 / share, -1 / (1 - share))
    return Contrast(value, 1 / np.minimum(share, 1 - share), slots, group, np.maximum(-value, 0))


def weighted_contrast(weight: np.ndarray, largest_weight: np.ndarray, slots: np.ndarray) -> Contrast:
    """Of outcomes of the policy. `weight` is the alternative's probability of the arm, over the policy's."""
    return Contrast(1 - weight, np.maximum(largest_weight, weight) - 1, slots, np.full(len(weight), NO_GROUP), weight)


def _running(start: float, terms: np.ndarray) -> np.ndarray:
    """[n + 1]: the sum before each term, and then after the last."""
    return np.concatenate(([start], terms)).cumsum()


class _Group(msgspec.Struct, array_like=True):
    count: int = 0
    total: float = 0.0


class RunningLift(msgspec.Struct):
    """`estimate` takes the rewards to be within a span of 1."""

    count: int = 0
    total: float = 0.0
    variance: float = 0.0
    """Of `total`."""
    largest_contrast: float = 0.0
    centre_sum: float = 0.0
    centre_weight: float = 0.0
    groups: dict[int, _Group] = {}
    variance_in_groups: float = 0.0
    """The part of `variance` from outcomes that have a group."""
    sides: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    """The policy's summed weights and weighted rewards, and then the alternative's. Earlier formats lack them."""

    def add(self, rewards: np.ndarray, how: Contrast) -> None:
        """Each term is centred by the outcomes before it, so the sums do not depend on where a batch ends."""
        if not len(rewards):
            return
        squares = how.value * how.value
        sums, weights = _running(self.centre_sum, squares * rewards), _running(self.centre_weight, squares)
        centres = np.divide(sums, weights, out=np.zeros(len(sums)), where=weights > 0)
        terms = (rewards - centres[:-1]) * how.value
        totals = _running(self.total, terms)
        self._spread(terms, terms - totals[:-1] / (self.count + 1 + np.arange(len(terms))), how, are_new=True)
        self.count += len(terms)
        self._add_to_sides(rewards, how, are_new=True)
        self.total, self.centre_sum, self.centre_weight = float(totals[-1]), float(sums[-1]), float(weights[-1])
        self.largest_contrast = max(self.largest_contrast, float(how.largest.max()))

    def amend(self, rewards: np.ndarray, how: Contrast) -> None:
        """Adds to the rewards of outcomes that are already counted."""
        terms = rewards * how.value
        self._spread(terms, terms, how, are_new=False)
        self.total += float(terms.sum())
        self._add_to_sides(rewards, how, are_new=False)
        self.centre_sum += float((how.value * terms).sum())

    def _add_to_sides(self, rewards: np.ndarray, how: Contrast, *, are_new: bool) -> None:
        own, other = how.value + how.other, how.other
        more = are_new * own.sum(), own @ rewards, are_new * other.sum(), other @ rewards
        self.sides = tuple(np.add(self.sides, more).tolist())

    def _spread(self, terms: np.ndarray, deviations: np.ndarray, how: Contrast, *, are_new: bool) -> None:
        # The slots of a slate may move together, and the square of a sum of k is at most k times their squares.
        squares = how.slots * deviations * deviations
        self.variance += float(squares.sum())
        if (grouped := how.group != NO_GROUP).any():
            self.variance_in_groups += float(squares[grouped].sum())
            counts, totals = np.bincount(how.group[grouped]), np.bincount(how.group[grouped], terms[grouped])
            for group in np.flatnonzero(counts).tolist():
                sums = self.groups.setdefault(group, _Group())
                sums.count += int(counts[group]) * are_new
                sums.total += float(totals[group])

    def mapped(self, offset: float, factor: float) -> "RunningLift":
        """The sums as if each reward had been `offset + factor * reward`."""
        own, earned, other, other_earned = self.sides
        return msgspec.structs.replace(
            self,
            total=factor * self.total,
            sides=(own, offset * own + factor * earned, other, offset * other + factor * other_earned),
            variance=factor**2 * self.variance,
            centre_sum=offset * self.centre_weight + factor * self.centre_sum,
            groups={key: _Group(group.count, factor * group.total) for key, group in self.groups.items()},
            variance_in_groups=factor**2 * self.variance_in_groups,
        )

    def estimate(self) -> Estimate | None:
        if not self.count:
            return None
        mean = self.total / self.count
        between_groups = sum((group.total - group.count * mean) ** 2 for group in self.groups.values())
        observed = self.variance + max(between_groups - self.variance_in_groups, 0.0)
        reach = float(margin(observed, self.largest_contrast, _MIXTURE_VARIANCE))
        sums = self.total, self.total - reach, self.total + reach
        return Estimate(*(min(max(each / self.count, -1.0), 1.0) for each in sums))
