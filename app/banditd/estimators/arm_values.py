"""What an arm would earn if it were always shown, from sums over the outcomes in which it was.

Each outcome has a weight w, which is 1 over its propensity, and the value is the weighted mean of the rewards r. The
interval is Wilson's, for the number of unweighted outcomes that the sample is worth.

Once a policy has all but dropped an arm, a few huge weights drown the early outcomes, which said the most. So each
outcome also has a steadied weight u: w times a factor that falls as exploration does, and is the same for every arm.
The mean under u leans towards the times of more exploration, so it serves to compare arms and is never reported.
"""

from typing import NamedTuple

import numpy as np

# The columns of a row of sums. Those from R on are there once for each metric.
SHOWN, WEIGHED, W, WW, U, UU, R, WR, WWR, UR, UUR, WRR, WWRR, UURR = range(14)
METRIC_COLUMNS = UURR + 1 - R
LINEAR_COLUMNS = WRR - R
Z_95 = 1.96
Bounds = tuple[float, float]
"""The lowest and the highest reward."""


class Values(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def terms(w: np.ndarray, u: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """A row of sums for each outcome. `rewards` is (outcomes, metrics), and w is 0 where there is no propensity."""
    ones = np.ones(len(w))
    factors = np.column_stack([ones, w, w * w, u, u * u, w, w * w, u * u])
    powers = np.where(np.arange(METRIC_COLUMNS) < LINEAR_COLUMNS, rewards[:, :, None], rewards[:, :, None] ** 2)
    return np.column_stack([ones, w > 0, w, w * w, u, u * u, (factors[:, None, :] * powers).reshape(len(w), -1)])


def values_of(sums: np.ndarray, offered: np.ndarray, bounds: Bounds, z: float = Z_95, steady: bool = False) -> Values:
    """`offered` counts the decisions that offered each arm. An arm with no outcome may be anywhere in `bounds`."""
    lowest, span = bounds[0], bounds[1] - bounds[0] or 1.0
    columns = [U, UU, UR, UUR, UURR] if steady else [W, WW, WR, WWR, WWRR]
    total, squares, earned, square_earned, square_earned_twice = sums[:, columns].T
    value = ratio(earned, total)
    share = np.clip((value - lowest) / span, 0, 1)

    # The weights should add up to the decisions that offered the arm. A shortfall beyond chance means that it was
    # next to never shown in some of them, and these count as one outcome of that whole weight.
    missing = np.maximum(offered - sums[:, W] - np.sqrt(sums[:, WW]), 0)
    unevenness = ratio(squares, total**2, 1.0) + ratio(missing, offered) ** 2

    # How far the rewards spread, as a share of the most that their mean and bounds allow. It is 1 for clicks.
    mean = ratio(sums[:, WR], sums[:, W])
    spread = ratio(ratio(sums[:, WRR], sums[:, W]) - mean**2, (mean - lowest) * (lowest + span - mean), 1.0)
    spread = (np.clip(spread, 0, 1) + 2 * unevenness) / (1 + 2 * unevenness)

    variance = ratio(square_earned_twice - 2 * value * square_earned + value**2 * squares, (total * span) ** 2)
    size = 1 / np.maximum(spread * unevenness, np.minimum(ratio(variance, share * (1 - share)), 1))
    low = np.where(total > 0, _wilson_low(share, size, z), 0)
    high = np.where(total > 0, 1 - _wilson_low(1 - share, size, z), 1)
    return Values(value, np.minimum(lowest + span * low, value), np.maximum(lowest + span * high, value))


def is_ahead(leader: Values, rival: Values) -> np.ndarray:
    """Whether the interval of the difference, put together from the two intervals, is above 0."""
    return np.asarray(leader.value - rival.value > np.hypot(leader.value - leader.low, rival.high - rival.value))


def ratio(above: np.ndarray, below: np.ndarray, otherwise: float = 0.0) -> np.ndarray:
    return np.asarray(np.divide(above, below, out=np.full(np.shape(above), otherwise), where=below > 0))


def _wilson_low(share: np.ndarray, size: np.ndarray, z: float) -> np.ndarray:
    """With the correction for continuity, which a handful of clicks needs."""
    share = np.maximum(share - 0.5 / size, 0)
    margin = z * np.sqrt(share * (1 - share) * size + z * z / 4)
    return np.asarray(np.maximum((share * size + z * z / 2 - margin) / (size + z * z), 0))
