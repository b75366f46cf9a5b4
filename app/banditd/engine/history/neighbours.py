"""Which likes predict which: for each arm, a ridge regression on the arms most often liked with it.

With all arms in each regression this is EASE (Steck, 2019). The nearest few predict as well, and fit any catalogue.
"""

from functools import partial

import numpy as np
from scipy.sparse import csr_array

from banditd.features.jit import kernel

NEIGHBOURS = 50
SHRINKAGE = 10.0
"""Added to an arm's likes in a cosine, so that one chance pair of rare arms does not make them close."""
_LARGEST_RIDGE, _UNITS_A_RIDGE = 50.0, 10
# Fitting takes seconds for a large catalogue, and the learner's lease is renewed from another thread.
_free_kernel = partial(kernel, nogil=True)


def fitted(pairs: csr_array, own: np.ndarray, targets: np.ndarray, units: int) -> csr_array:
    """[arms, arms]: the rows of `targets`, each with its neighbours' weights. `own` is the diagonal of `pairs`."""
    ridge = min(_LARGEST_RIDGE, 2 + units / _UNITS_A_RIDGE)
    # An arm's own count is added again, as a ridge that grows with it: else a few best-sellers explain everything.
    columns, weights = _fit(pairs.indptr, pairs.indices, pairs.data, own, 2 * own + ridge, targets)
    rows, places = np.nonzero(weights)
    return csr_array((weights[rows, places], (targets.astype(np.int32)[rows], columns[rows, places])), pairs.shape)


@_free_kernel
def _fit(
    starts: np.ndarray,
    others: np.ndarray,
    counts: np.ndarray,
    own: np.ndarray,
    diagonal: np.ndarray,
    targets: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    columns, weights = np.zeros((len(targets), NEIGHBOURS), np.int32), np.zeros((len(targets), NEIGHBOURS), np.float32)
    place_of = np.full(len(own), -1, np.int32)
    for row, target in enumerate(targets):
        near, shared = others[starts[target] : starts[target + 1]], counts[starts[target] : starts[target + 1]]
        if len(near) > NEIGHBOURS:
            distances = -shared / np.sqrt(own[near] + SHRINKAGE)
            kept = np.sort(np.argpartition(distances, NEIGHBOURS)[:NEIGHBOURS])
            near, shared = near[kept], shared[kept]
        size = len(near)
        if not size:
            continue
        gram = np.zeros((size, size))
        for place in range(size):
            place_of[near[place]] = place
        for place, arm in enumerate(near):
            first, end = starts[arm], starts[arm + 1]
            if end - first < 8 * size:
                for at in range(first, end):
                    if place_of[others[at]] > place:
                        gram[place, place_of[others[at]]] = counts[at]
            else:
                for other in range(place + 1, size):
                    first += np.searchsorted(others[first:end], near[other])
                    if first < end and others[first] == near[other]:
                        gram[place, other] = counts[first]
        for arm in near:
            place_of[arm] = -1
        columns[row, :size] = near
        weights[row, :size] = np.linalg.solve(gram + gram.T + np.diag(diagonal[near]), shared.astype(np.float64))
    return columns, weights
