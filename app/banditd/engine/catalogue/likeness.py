"""How much arms resemble some others, by their common features and their vectors."""

from collections.abc import Sequence

import numpy as np

from banditd.engine.catalogue.catalogue import Catalogue

_LATEST = 50


class Profile:
    """What some arms have in common."""

    def __init__(self, catalogue: Catalogue, arms: Sequence[str], weight: float = 0.0) -> None:
        """`weight` is the log-odds that a full likeness is worth."""
        self.weight, self._rows, features = weight, catalogue.rows, catalogue.features
        self._levels, self._vectors = features.levels, features.vectors
        rows = [self._rows[arm] for arm in arms[-_LATEST:] if arm in self._rows]
        rarity = self._levels.rarity
        counts = np.bincount(self._levels.of_arms[rows].ravel(), minlength=len(rarity)) * rarity
        self.level_weights = (counts * rarity / (np.linalg.norm(counts) or 1)).astype(np.float32)
        """An arm's sum of these, over its norm, is its cosine with the profile."""
        self.vector = None
        if self._vectors and rows and (norm := np.linalg.norm(total := self._vectors.of_arms[rows].sum(axis=0))):
            self.vector = total / norm

    def likeness(self, arms: Sequence[str]) -> np.ndarray:
        """Up to 1, and 0 for an arm that is not listed."""
        rows, likeness = np.array([self._rows.get(arm, -1) for arm in arms]), np.zeros(len(arms))
        levels, listed = self._levels.of_arms[rows[rows >= 0]], rows >= 0
        norms = np.sqrt(np.square(self._levels.rarity[levels]).sum(axis=1))
        likeness[listed] = self.level_weights[levels].sum(axis=1) / norms.clip(1e-9)
        if self._vectors and self.vector is not None:
            likeness[listed] += self._vectors.of_arms[rows[listed]] @ self.vector
            likeness /= 1 + self.level_weights.any()
        return likeness
