"""Named features to rows of indices and raw values. Views turn those rows into a model's input."""

from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np

from banditd.features.flatten import Features, Key
from banditd.features.rows import Rows, ragged
from banditd.features.scales import Scales
from banditd.features.vocabulary import UNKNOWN, Vocabulary
from banditd.records.state import State, Stateful

CATEGORY, NUMBER, ELEMENT = range(3)


class Encoder(Stateful):
    serving = ("vocabulary", "scales")

    def __init__(self, *, seals: bool = False) -> None:
        self.vocabulary = Vocabulary(seals=seals)
        self.scales = Scales()
        self._forget_kinds()

    def encode(self, batch: Sequence[Features]) -> Rows:
        """A feature never learned from has the index `UNKNOWN`, which views pass over."""
        keys, starts, values = _joined(batch)
        return Rows(starts, self.vocabulary.find(keys), values)

    def learn(self, batch: Sequence[Features], slots: Sequence[int] = (), *, is_again: bool = False) -> Rows:
        """Take in the batch's new features and values, then encode it.

        Contexts come with their outcomes' `slots`. A batch that `is_again` has been taken in once, and admits nothing.
        """
        keys, starts, values = _joined(batch)
        indices = self.vocabulary.find(keys)
        overflow = self.vocabulary.overflow
        unindexed = np.flatnonzero((indices == UNKNOWN) | (indices >= overflow if overflow != UNKNOWN else False))
        if len(unindexed) and not is_again:
            new_keys = [keys[at] for at in unindexed]
            rows = np.searchsorted(starts, unindexed, side="right") - 1
            self.vocabulary.admit(new_keys, np.take(slots, rows).tolist() if any(slots) else [0] * len(rows))
            indices[unindexed] = self.vocabulary.find(new_keys)
            self._describe_new_features()
            self.scales.grow(len(self._scale_of_path))
        self.scales.observe(self._scale_or_none[indices], values)
        return Rows(starts, indices, values)

    def decode(self, rows: Rows) -> tuple[list[Features], Rows]:
        """The features of these rows that have an index of their own, and the rows with those alone."""
        has_own_index = np.array([key[0] is not None for key in self.vocabulary.keys] + [False])  # UNKNOWN is last.
        own = has_own_index[rows.columns]
        kept = Rows(np.append(0, own.cumsum())[rows.starts], rows.columns[own], rows.values[own])
        keys, values = [self.vocabulary.keys[index] for index in kept.columns.tolist()], kept.values.tolist()
        return [Features(keys[start:end], values[start:end]) for start, end in pairwise(kept.starts.tolist())], kept

    def restore(self, state: State) -> None:
        super().restore(state)
        self._forget_kinds()
        self._describe_new_features()

    def _forget_kinds(self) -> None:
        self.kinds = np.zeros(0, np.int8)  # [indices]
        self.scale_of = np.zeros(0, np.int32)  # [indices]; -1 for a category
        self._scale_or_none = np.array([-1], np.int32)  # As above, and -1 at the index UNKNOWN.
        self._scale_of_path: dict[tuple[int, Key], int] = {}

    def _describe_new_features(self) -> None:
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
