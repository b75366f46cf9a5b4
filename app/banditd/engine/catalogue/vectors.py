"""The arms' embeddings, short enough to compare a request with all of them."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from banditd.features.flatten import Features, Key

SHORTEST, _LONGEST, _SAMPLED_ARMS = 8, 32, 2000


def place_in(key: Key) -> tuple[Key, int] | None:
    """The list of numbers that a feature is an element of, and where."""
    *path, place = key[:-1] if key[-1] is None else key
    return (tuple(path), place) if type(place) is int else None


class Vectors(NamedTuple):
    of_arms: np.ndarray  # float32 [arms, at most 32]: each of norm 1, or 0
    projection: np.ndarray  # float32 [full length, at most 32]

    @classmethod
    def of(cls, whole: csr_array) -> "Vectors":
        """Long ones keep their principal components."""
        projection = np.eye(whole.shape[1], dtype=np.float32)
        if whole.shape[1] > _LONGEST:
            rows = np.flatnonzero(np.diff(whole.indptr))
            sample = whole[rows[:: 1 + len(rows) // _SAMPLED_ARMS]].toarray()
            projection = np.linalg.svd(sample, full_matrices=False)[2][:_LONGEST].T
        short = whole @ projection
        return cls((short / np.linalg.norm(short, axis=1, keepdims=True).clip(1e-30)).astype(np.float32), projection)

    def query_in(self, context: Features) -> np.ndarray | None:
        """The first of its lists that has the arms' length. A long list leaves out its zeros, so may seem shorter."""
        lists: dict[Key, dict[int, float]] = {}
        for key, value in zip(*context, strict=True):
            if found := place_in(key):
                lists.setdefault(found[0], {})[found[1]] = value
        for elements in lists.values():
            if 0.9 * len(self.projection) <= max(elements) + 1 <= len(self.projection):
                query = np.array(list(elements.values())) @ self.projection[list(elements)]
                return np.asarray(query / (np.linalg.norm(query) or 1), np.float32)
        return None
