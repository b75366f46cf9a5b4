"""What knowing one feature is worth: the gain from giving each of its segments its own best arm."""

import numpy as np

from banditd.engine.report.cells import Cells, keys_of
from banditd.estimators.arm_values import SHOWN, UR, UU, WR, WRR, R, U, W, ratio

# The best of many noisy gains is above 0 by luck. So a gain within this many errors of 0 counts as none, and a
# larger one is shrunk by less and less.
_ERRORS = 2.5
# Even so, one feature of many would show a gain. So a feature counts only once one of its gains stands out from the
# other segments by this many errors, and rests on this many outcomes' worth.
_ERRORS_TO_COUNT, _FEWEST_TO_COUNT = 3.5, 30


def importance_of(cells: Cells) -> float:
    """`cells` are completed ones, whose levels are the segments of one feature."""
    # Plain means are precise, but hide a gain where the policy also follows other features. Weighted ones do not.
    gains, proofs = zip(_gain(cells, SHOWN, SHOWN, R), _gain(cells, U, UU, UR), strict=True)
    return float(max(gains)) if any(proofs) else 0.0


def _gain(cells: Cells, weight: int, square_weight: int, earned: int) -> tuple[float, bool]:
    segment = Cells.summed(cells.level, cells.sums).at(cells.level)
    usual = ratio(segment[:, R], segment[:, SHOWN])
    variance = ratio(segment[:, WRR], segment[:, W]) - ratio(segment[:, WR], segment[:, W]) ** 2
    arm = cells.by_arm().at(keys_of(cells.level, 0, cells.arm))
    size = ratio(arm[:, weight] ** 2, arm[:, square_weight])
    value = (ratio(arm[:, earned], arm[:, weight]) * size + usual) / (size + 1)
    error = variance.clip(0) / (size + 1)  # Where rewards never vary, rounding can leave it just below 0.
    outcomes = cells.by_offer().at(keys_of(cells.level, cells.offer, 0))[:, SHOWN]

    # Without the feature, each offer has one arm for everybody.
    overall = Cells.summed(keys_of(0, cells.offer, cells.arm), np.column_stack([outcomes * value, outcomes]))
    order = np.lexsort((-overall.sums[:, 0], overall.offer))
    firsts = order[np.flatnonzero(np.diff(overall.offer[order], prepend=-1))]
    common_arm = overall.arm[firsts][np.searchsorted(overall.offer[firsts], cells.offer)]
    keys = keys_of(cells.level, cells.offer, common_arm)
    common = np.minimum(np.searchsorted(cells.keys, keys), len(keys) - 1)

    gain = (value - value[common]) * (cells.keys[common] == keys)
    shrunk = np.maximum(gain - ratio(_ERRORS**2 * (error + error[common]), gain), 0) * (error + error[common] > 0)
    starts = np.flatnonzero(np.diff(keys_of(cells.level, cells.offer, 0), prepend=-1))
    is_clear = (shrunk > 0) & _stands_out(cells, gain, error + error[common], outcomes) & (size >= _FEWEST_TO_COUNT)
    total = np.maximum.reduceat(shrunk, starts) @ outcomes[starts] / outcomes[starts].sum()
    return float(total), bool(is_clear.any())


def _stands_out(cells: Cells, gain: np.ndarray, variance: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Whether an arm's gain in a segment is clearly above its gain in the others."""
    keys, own = keys_of(0, cells.offer, cells.arm), np.column_stack([outcomes, outcomes * gain, outcomes**2 * variance])
    count, gains, variances = (Cells.summed(keys, own).at(keys) - own).T
    error = np.sqrt(variance + ratio(variances, count**2).clip(0))
    return np.asarray(gain - ratio(gains, count) > _ERRORS_TO_COUNT * error)
