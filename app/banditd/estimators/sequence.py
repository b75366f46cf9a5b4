"""The one margin behind every interval and verdict on live data: the lift, the report and the guardrails.

It is the normal-mixture boundary on a sum of terms, with their observed variance. That gives an asymptotic confidence
sequence: however often it is read, the chance that it ever misses is the error rate. The terms' mean may drift.
"""

import numpy as np

ERROR_RATE = 0.05


def margin(
    variance: np.ndarray | float,
    largest: np.ndarray | float,
    mixture: np.ndarray | float,
    error_rate: float = ERROR_RATE,
) -> np.ndarray:
    """`largest` is the size of the largest term that the sum could have had.

    The boundary is tightest where `variance` is about ten times `mixture`, and loosens slowly after.
    """
    # The largest term joins the sample, since a rare, heavy term is most often absent from it.
    variance = variance + largest**2 + mixture
    surprisal = np.log(variance / (mixture * error_rate**2))
    # The second part is the largest Cornish-Fisher correction for skew. Rare clicks in an uneven split need it.
    return np.asarray(np.sqrt(variance * surprisal) + largest * surprisal / 6)
