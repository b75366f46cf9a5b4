"""The sums that the logistic models keep for each arm. `terms.BLOCK` says what a block is."""

import numpy as np

_PLACES_AN_ARM, _MOST_PLACES = 128, 1 << 17


class Blocks:
    """A block's name covers its arm and its token, so only a change of the weights outdates it."""

    def __init__(self, models: int) -> None:
        self.names = np.zeros(0, np.int64)  # [places]
        self.sums = np.zeros((0, 3, models), np.float32)
        self._weights: object = None

    def prepare(self, weights: object, arms: int) -> None:
        """Makes room for offers of so many arms, and forgets what was summed under other `weights`."""
        if len(self.names) < min(arms * _PLACES_AN_ARM, _MOST_PLACES):
            places = min(_PLACES_AN_ARM << (arms - 1).bit_length(), _MOST_PLACES)
            self.names, self.sums = np.zeros(places, np.int64), np.empty((places, *self.sums.shape[1:]), np.float32)
        elif weights is not self._weights:
            self.names.fill(0)
        self._weights = weights
