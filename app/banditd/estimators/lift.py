"""How much more a policy earns than an alternative, with an interval that may be watched continuously.

An outcome's term is (reward - centre) * contrast. The contrast is a difference of two importance weights, so its
expectation is 0: any centre fixed before the outcome leaves the term unbiased, and a good one lowers its variance.
The interval is the normal-mixture boundary on the terms' sum, with their observed variance: an asymptotic confidence
sequence for the average lift so far, which may drift as the policy learns.

Where whole users are assigned to a side, one user's terms move together. Users are then hashed into groups, which
are independent, and the spread between the groups' sums stands for the variance of those terms if it is larger.
"""

import math
from typing import NamedTuple

import msgspec

from banditd.estimators.moments import Estimate

_ERROR_RATE = 0.05
# The boundary is tightest where the summed variance is about ten times this, and loosens slowly after.
_MIXTURE_VARIANCE = 25.0


class Contrast(NamedTuple):
    value: float
    largest: float
    """In size, of those that the outcome could have had."""
    slots: int = 1
    group: int | None = None


def side_contrast(share: float, by_policy: bool, slots: int, group: int | None) -> Contrast:
    """In an A/B split, where each request or user went to the policy with chance `share`."""
    return Contrast(1 / share if by_policy else -1 / (1 - share), 1 / min(share, 1 - share), slots, group)


def weighted_contrast(weight: float, largest_weight: float, slots: int) -> Contrast:
    """Of an outcome of the policy. `weight` is the alternative's probability of its arm, over the policy's."""
    return Contrast(1 - weight, max(largest_weight, weight) - 1, slots)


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

    def add(self, reward: float, how: Contrast) -> None:
        contrast, largest_contrast, slots, group = how
        centre = self.centre_sum / self.centre_weight if self.centre_weight else 0.0
        term = (reward - centre) * contrast
        deviation = term - self.total / (self.count + 1)
        # The slots of a slate may move together, and the square of a sum of k is at most k times their squares.
        self.variance += slots * deviation * deviation
        if group is not None:
            sums = self.groups.setdefault(group, _Group())
            sums.count += 1
            sums.total += term
            self.variance_in_groups += slots * deviation * deviation
        self.total += term
        self.count += 1
        self.centre_sum += contrast * contrast * reward
        self.centre_weight += contrast * contrast
        if largest_contrast > self.largest_contrast:
            self.largest_contrast = largest_contrast

    def amend(self, reward: float, how: Contrast) -> None:
        """Adds to the reward of an outcome that is already counted."""
        term = reward * how.value
        self.total += term
        self.variance += how.slots * term * term
        self.centre_sum += how.value * term
        if how.group is not None:
            self.groups.setdefault(how.group, _Group()).total += term
            self.variance_in_groups += how.slots * term * term

    def mapped(self, offset: float, factor: float) -> "RunningLift":
        """The sums as if each reward had been `offset + factor * reward`."""
        return msgspec.structs.replace(
            self,
            total=factor * self.total,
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
        # The largest possible term joins the sample, since a rare, heavy term is most often absent from it.
        variance = observed + self.largest_contrast**2 + _MIXTURE_VARIANCE
        surprisal = math.log(variance / (_MIXTURE_VARIANCE * _ERROR_RATE**2))
        # The second part is the largest Cornish-Fisher correction for skew. Rare clicks in an uneven split need it.
        margin = math.sqrt(variance * surprisal) + self.largest_contrast * surprisal / 6
        sums = self.total, self.total - margin, self.total + margin
        return Estimate(*(min(max(each / self.count, -1.0), 1.0) for each in sums))
