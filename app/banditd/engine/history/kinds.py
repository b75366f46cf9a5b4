"""Kinds of context, such as a country, and the arms that are liked more or less than usual in each."""

import zlib

import numpy as np
from scipy.sparse import csr_array

from banditd.features.flatten import Features, nested

KINDS = 1 << 16
"""A kind is a hash, so values that never repeat spread thinly over all kinds and take no room of their own."""
_MOST_A_CONTEXT, _LEAST_STRENGTH, _STANDARD_ERRORS = 16, 0.3, 3


def kinds_of(context: Features) -> tuple[int, ...]:
    categories = [key for key in context.keys if type(key[-1]) is str][:_MOST_A_CONTEXT]
    return tuple({zlib.crc32(repr((nested(key[:-1]), key[-1])).encode()) % KINDS: None for key in categories})


def telling(likes: csr_array) -> tuple[csr_array, np.ndarray, np.ndarray]:
    """From [kinds, arms] counts: those of the kinds that differ from the rest by more than chance would have it.

    Also each arm's share of all, and for each kind how many likes its prior is worth: the more it differs, the fewer.
    """
    totals, shares = likes.sum(axis=1).astype(np.float64), likes.sum(axis=0) / max(likes.sum(), 1)
    expected_squares = totals**2 * (shares @ shares)
    excess = likes.power(2).sum(axis=1) - 2 * totals * (likes @ shares) + expected_squares - totals
    excess -= _STANDARD_ERRORS * (np.sqrt(2 * expected_squares) + 1)
    kept = likes.copy()
    kept.data *= np.repeat(excess > 0, np.diff(kept.indptr))
    kept.eliminate_zeros()
    strength = np.maximum(expected_squares / excess.clip(1e-9), _LEAST_STRENGTH) * (excess > 0)
    return kept, shares.astype(np.float32), strength.astype(np.float32)
