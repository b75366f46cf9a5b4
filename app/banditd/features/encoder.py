"""Named features to rows of slots and raw values. Views turn those rows into a model's input."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from banditd.features.flatten import Features, Key
from banditd.features.rows import Rows, ragged
from banditd.features.scales import Scales
from banditd.features.vocabulary import UNKNOWN, Vocabulary
from banditd.records.state import State, Stateful

CATEGORY, NUMBER, ELEMENT = range(3)


class Encoder(Stateful):
    serving = ("vocabulary", "scales")

    def __init__(self) -> None:
        self.vocabulary = Vocabulary()
        self.scales = Scales()
        self._forget_slots()

    def encode(self, batch: Sequence[Features]) -> Rows:
        """A feature never learned from has the slot `UNKNOWN`, which views pass over."""
        keys, starts, values = _joined(batch)
        return Rows(starts, self.vocabulary.find(keys), values)

    def learn(self, batch: Sequence[Features]) -> Rows:
        """Take in the batch's new features and values, then encode it."""
        keys, starts, values = _joined(batch)
        slots = self.vocabulary.find(keys)
        overflow = self.vocabulary.overflow
        homeless = np.flatnonzero((slots == UNKNOWN) | (slots >= overflow if overflow != UNKNOWN else False))
        if len(homeless):
            newcomers = [keys[at] for at in homeless]
            self.vocabulary.admit(newcomers)
            slots[homeless] = self.vocabulary.find(newcomers)
            self._describe_new_slots()
            self.scales.grow(len(self._scale_of_path))
        self.scales.observe(self._scale_or_none[slots], values)
        return Rows(starts, slots, values)

    def restore(self, state: State) -> None:
        super().restore(state)
        self._forget_slots()
        self._describe_new_slots()

    def _forget_slots(self) -> None:
        self.kinds = np.zeros(0, np.int8)  # [slots]
        self.scale_of = np.zeros(0, np.int32)  # [slots]; -1 for a category
        self._scale_or_none = np.array([-1], np.int32)  # As above, and -1 at the index UNKNOWN.
        self._scale_of_path: dict[tuple[int, Key], int] = {}

    def _describe_new_slots(self) -> None:
        kinds, scales = [], []
        for key in self.vocabulary.keys[len(self.kinds) :]:
            kind = CATEGORY if type(key[-1]) is str else NUMBER if key[-1] is None else ELEMENT
            known = self._scale_of_path
            kinds.append(kind)
            scales.append(-1 if kind == CATEGORY else known.setdefault((kind, key[:-1]), len(known)))
        self.kinds = np.append(self.kinds, np.array(kinds, np.int8))
        self.scale_of = np.append(self.scale_of, np.array(scales, np.int32))
        self._scale_or_none = np.append(self.scale_of, np.int32(-1))


def _joined(batch: Sequence[Features]) -> tuple[list[Key], np.ndarray, np.ndarray]:
    starts, values = ragged([features.values for features in batch], np.float32)
    return list(chain.from_iterable([features.keys for features in batch])), starts, values
