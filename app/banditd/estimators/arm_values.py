"""What an arm would earn if it were always shown, from sums over the outcomes in which it was.

Each outcome has a weight w, which is 1 over its propensity, and the value is the weighted mean of the rewards r. So
every arm's value covers the same decisions, and a good season lifts them all alike.

Once a policy has all but dropped an arm, a few huge weights drown the early outcomes, which said the most. So each
outcome also has a steadied weight u: w times a factor that falls as exploration does, and is the same for every arm.
The mean under u leans towards the times of more exploration, so it serves to compare arms and is never reported.

One unit's outcomes tend to be alike. PAIRS counts the ordered pairs of an arm's outcomes that share a unit, and CROSS
sums the products of their deviations from the usual reward. The variance grows by that sum.
"""

from typing import NamedTuple

import numpy as np

from banditd.estimators.sequence import ERROR_RATE, margin

# The columns of a row of sums. Those from R on are there once for each metric.
SHOWN, WEIGHED, W, WW, U, UU, PAIRS, R, WR, WWR, UR, UUR, WRR, WWRR, UURR, CROSS = range(16)
METRIC_COLUMNS = CROSS + 1 - R
LINEAR_COLUMNS = WRR - R
# The margin's mixture is the variance of 25 outcomes that are as often the lowest reward as the highest.
_MIXTURE = 25 / 4
# So few units cannot show how alike one unit's outcomes are, so each is taken to be worth a single outcome.
_FEW_UNITS = 10
# A smaller span has no square. A smaller spread, for rewards within a span of 1, is only rounding.
_LEAST_SPAN, _LEAST_SPREAD = 1e-100, 1e-12
Bounds = tuple[float, float]
"""The lowest and the highest reward."""


def terms(w: np.ndarray, u: np.ndarray, rewards: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """A row of sums for each outcome. `rewards` is (outcomes, metrics), and w is 0 where there is no propensity.

    `repeats` has PAIRS, and then each metric's CROSS.
    """
    ones = np.ones(len(w))
    factors = np.column_stack([ones, w, w * w, u, u * u, w, w * w, u * u, ones])
    powers = np.where(np.arange(METRIC_COLUMNS) < LINEAR_COLUMNS, rewards[:, :, None], rewards[:, :, None] ** 2)
    powers[:, :, CROSS - R] = repeats[:, 1:]
    by_metric = (factors[:, None, :] * powers).reshape(len(w), -1)
    return np.column_stack([ones, w > 0, w, w * w, u, u * u, repeats[:, 0], by_metric])


class Means(NamedTuple):
    """Of some arms. All but `value` are for rewards within a span of 1."""

    value: np.ndarray
    variance: np.ndarray
    """Of `value`, as its outcomes show it."""
    size: np.ndarray
    """How many independent, unweighted outcomes they are worth."""
    spread: np.ndarray
    """The variance of one reward."""
    span: float

    def take(self, rows: np.ndarray) -> "Means":
        return Means(self.value[rows], self.variance[rows], self.size[rows], self.spread[rows], self.span)


def means_of(sums: np.ndarray, offered: np.ndarray, bounds: Bounds, *, steady: bool = False) -> Means:
    """`offered` is what each arm's weights should add up to: with plain weights, the decisions that offered it."""
    span = max(bounds[1] - bounds[0] or 1.0, _LEAST_SPAN)
    columns = [U, UU, UR, UUR, UURR] if steady else [W, WW, WR, WWR, WWRR]
    total, squares, earned, square_earned, square_earned_twice = sums[:, columns].T
    value = ratio(earned, total)
    deviations = np.maximum(square_earned_twice - 2 * value * square_earned + value**2 * squares, 0)
    spread = ratio(deviations, squares)
    inflation = _inflation_by_units(sums, spread / span**2, span)
    # A shortfall of the weights beyond chance means that the arm was next to never shown in some of the decisions.
    # These count as one outcome of that whole weight.
    missing = ratio(np.maximum(offered - total - 2 * np.sqrt(squares * inflation), 0), offered) ** 2
    size = 1 / np.minimum(inflation * ratio(squares, total**2, 1.0) + missing, 1)
    return Means(value, spread / span**2 / size, size, spread / span**2, span)


def unweighted(sums: np.ndarray, weighted: Means) -> Means:
    """The plain means, which are precise but prove nothing: the policy chose when, and to whom, each arm was shown."""
    size = np.maximum(sums[:, SHOWN] / _inflation_by_units(sums, weighted.spread, weighted.span), 1)
    return weighted._replace(value=ratio(sums[:, R], sums[:, SHOWN]), variance=weighted.spread / size, size=size)


def _inflation_by_units(sums: np.ndarray, spread: np.ndarray, span: float) -> np.ndarray:
    """By how much repeating units multiply the variance. `spread` is as in `Means`."""
    count, pairs = sums[:, WEIGHED], np.maximum(sums[:, PAIRS], 0)
    doubt = np.minimum(_FEW_UNITS * ratio(count + pairs, count**2), 1)
    observed = np.minimum(np.maximum(sums[:, CROSS], 0) / span**2 / spread.clip(_LEAST_SPREAD), count**2)
    # Where all outcomes are equal, as with no click at all, each unit is worth one of them.
    observed = np.where(spread > _LEAST_SPREAD, observed, pairs)
    return np.asarray(1 + ratio(np.maximum(np.where(pairs > 0, observed, 0), doubt * pairs), count))


def margin_of(variance: np.ndarray, size: np.ndarray, error_rate: float = ERROR_RATE) -> np.ndarray:
    """For a mean, or a difference of means, of rewards within a span of 1."""
    return margin(variance, 1 / size, _MIXTURE / size**2, error_rate)


def interval_of(means: Means, bounds: Bounds) -> tuple[np.ndarray, np.ndarray]:
    reach = means.span * margin_of(means.variance, means.size)
    lowest, highest = np.minimum(bounds[0], means.value), np.maximum(bounds[1], means.value)
    if bounds[0] == bounds[1]:  # No reward so far is no proof that there never will be one.
        highest = highest + means.span
    return np.maximum(means.value - reach, lowest), np.minimum(means.value + reach, highest)


class Leads(NamedTuple):
    """Of one arm over another, for some pairs, in the reward's own units."""

    value: np.ndarray
    error: np.ndarray
    """The standard error."""
    margin: np.ndarray

    @property
    def is_proven(self) -> np.ndarray:
        return np.asarray(self.value > self.margin)


def leads_of(leader: Means, rival: Means, error_rate: float = ERROR_RATE) -> Leads:
    lead, share = leader.value - rival.value, leader.size / (leader.size + rival.size)
    # A seldom shown arm with no click shows no spread, so it is given at least that which it would have if equal.
    pooled = share * leader.spread + (1 - share) * rival.spread + share * (1 - share) * (lead / leader.span) ** 2
    variance = np.maximum(leader.variance + rival.variance, pooled / leader.size + pooled / rival.size)
    size = np.minimum(leader.size, rival.size)
    return Leads(
        lead, leader.span * np.sqrt(variance + 1 / size**2), leader.span * margin_of(variance, size, error_rate)
    )


def ratio(above: np.ndarray, below: np.ndarray, otherwise: float = 0.0) -> np.ndarray:
    return np.asarray(np.divide(above, below, out=np.full(np.shape(above), otherwise), where=below > 0))
