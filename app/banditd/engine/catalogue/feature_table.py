"""The features of all of a catalogue's arms, in arrays that no model's vocabulary bears on."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from banditd.engine.catalogue.conditions import bounds_of, name_of, text_of
from banditd.engine.catalogue.vectors import SHORTEST, Vectors, place_in
from banditd.features.flatten import Features, Key
from banditd.records.fields import FeatureTest, Filter, Values

_COMMON_CATEGORIES, _COMMON_NUMBERS, _BINS, _LEVELS_AN_ARM = 256, 16, 12, 32
_CACHED_FILTERS = 64
_CATEGORY, _NUMBER, _ELEMENT = range(3)


class Levels(NamedTuple):
    """A level is a common category, or a range of a common number. Level 0 stands for none."""

    features: list[Features]  # Of each level, as an arm that has that one feature.
    of_arms: np.ndarray  # int16 [arms, width]
    is_common: np.ndarray  # bool [keys]
    rarity: np.ndarray  # [levels]: the logarithm of all arms over those that have it


class FeatureTable:
    """It is never changed, but its copies share the lists of keys, which only grow."""

    def __init__(self) -> None:
        self._keys: list[Key] = []
        self._kinds = bytearray()
        self._indices: dict[Key, int] = {}
        self._paths: dict[str, set[Key]] = {}  # By name, as `where` spells it.
        self._named: dict[str, list[int]] = {}  # The indices of the keys, likewise.
        # An entry is one feature of one arm. An arm's entries lie together.
        self._rows, self._columns = np.zeros(0, np.int32), np.zeros(0, np.int32)
        self._values = np.zeros(0)  # float64, or `where` would confuse ids of eight digits.
        self._size = 0
        self._filters: dict[str, np.ndarray] = {}
        self._by_value: dict[str, dict[str, np.ndarray]] = {}
        self._in_use: dict[str, bool] = {}

    @property
    def unused_keys(self) -> int:
        """At least so many."""
        return len(self._keys) - len(self._columns)

    def edited(self, features: Mapping[int, Features], size: int) -> "FeatureTable":
        """`features` has the rows that change, and `size` is the count of all."""
        new, is_kept = copy.copy(self), np.ones(size, np.bool_)
        is_kept[list(features)] = False
        kept, each = is_kept[self._rows], features.values()
        rows = np.repeat(np.array(list(features), np.int32), [len(own.keys) for own in each])
        columns = np.fromiter((self._index_of(key) for own in each for key in own.keys), np.int32, len(rows))
        values = np.fromiter(chain.from_iterable(own.values for own in each), np.float64, len(rows))
        new._rows, new._columns = np.append(self._rows[kept], rows), np.append(self._columns[kept], columns)
        new._values, new._size, new._filters = np.append(self._values[kept], values), size, {}
        new._by_value, new._in_use = {}, {}
        for derived in "levels", "vectors":
            vars(new).pop(derived, None)
        return new

    def _index_of(self, key: Key) -> int:
        if (index := self._indices.get(key)) is None:
            is_element = int in map(type, key[-2:]) and type(key[-1]) is not str
            self._kinds.append(_ELEMENT if is_element else _NUMBER if key[-1] is None else _CATEGORY)
            index = self._indices[key] = len(self._keys)
            self._keys.append(key)
            self._paths.setdefault(name := name_of(key), set()).add(key[:-1])
            self._named.setdefault(name, []).append(index)
        return index

    def has_feature(self, name: str) -> bool:
        """Arms that were removed do not count, or a replica that once knew them would answer otherwise."""
        if name not in self._in_use and name in self._paths:
            self._in_use[name] = bool(len(self._entries_of(name)))
        return self._in_use.get(name, False)

    def matching(self, where: Filter) -> np.ndarray:  # bool [arms]
        matches = np.ones(self._size, np.bool_)
        for name, values in where.items():
            if (mask := self._filters.get(key := repr((name, values)))) is None:
                if len(self._filters) >= _CACHED_FILTERS:
                    self._filters.clear()
                mask = self._filters[key] = self._passing(name, values)
            matches &= mask
        return matches

    def _passing(self, name: str, test: Values | FeatureTest) -> np.ndarray:
        if isinstance(test, list):
            return self._having(name, list(map(text_of, test)))
        mask = np.full(self._size, not test.is_range)
        if test.is_range:
            (lowest, highest), entries = bounds_of(test), self._entries_of(name, numbers_only=True)
            values = self._values[entries]
            mask[self._rows[entries[(lowest <= values) & (values <= highest)]]] = True
        for text in set(map(text_of, test.all or ())):
            if mask.any():
                mask &= self._having(name, [text])
        return mask

    def _entries_of(self, name: str, *, numbers_only: bool = False) -> np.ndarray:
        if numbers_only:
            paths = list(self._paths.get(name, ()))
            wanted = [self._indices[key] for path in paths if (key := (*path, None)) in self._indices]
        else:
            wanted = list(self._named.get(name, ()))
        return np.flatnonzero(np.isin(self._columns, wanted))

    def rows_by_value(self, name: str) -> dict[str, np.ndarray]:
        if name not in self._by_value:
            entries, rows = self._entries_of(name), defaultdict(list)
            parts = (column[entries].tolist() for column in (self._rows, self._columns, self._values))
            for row, index, value in zip(*parts, strict=True):
                rows[last if isinstance(last := self._keys[index][-1], str) else text_of(value)].append(row)
            self._by_value[name] = {text: np.array(own, np.intp) for text, own in rows.items()}
        return self._by_value[name]

    def _having(self, name: str, texts: list[str]) -> np.ndarray:
        numbers, mask = [], np.zeros(self._size, np.bool_)
        for text in texts:
            with suppress(ValueError):
                numbers.append(min(max(float(text), -1e38), 1e38))
        for path in list(self._paths.get(name, ())):
            if wanted := [self._indices[key] for text in texts if (key := (*path, text)) in self._indices]:
                mask[self._rows[np.isin(self._columns, wanted)]] = True
            if numbers and (index := self._indices.get((*path, None))) is not None:
                entries = np.flatnonzero(self._columns == index)
                mask[self._rows[entries[np.isin(self._values[entries], numbers)]]] = True
        return mask

    @cached_property
    def levels(self) -> Levels:
        counts = np.bincount(self._columns, minlength=1)
        kinds = np.frombuffer(bytes(self._kinds).ljust(1), np.uint8)[: len(counts)]

        def commonest(kind: int, most: int) -> list[int]:
            shared = np.flatnonzero((kinds == kind) & (counts > 1))
            return list(shared[np.argsort(-counts[shared], kind="stable")[:most]])

        categories, numbers = commonest(_CATEGORY, _COMMON_CATEGORIES), commonest(_NUMBER, _COMMON_NUMBERS)
        features = [Features([], []), *(Features([self._keys[key]], [1.0]) for key in categories)]
        level_of = np.zeros(len(counts), np.int16)
        level_of[categories] = 1 + np.arange(len(categories))
        levels = level_of[self._columns]
        for key in numbers:
            values = self._values[entries := np.flatnonzero(self._columns == key)]
            sample = np.sort(values[:: 1 + len(values) // 2000])
            centres = np.unique(sample[(2 * np.arange(_BINS) + 1) * len(sample) // (2 * _BINS)])
            levels[entries] = len(features) + np.searchsorted(centres[:-1] / 2 + centres[1:] / 2, values)
            features += [Features([self._keys[key]], [centre]) for centre in centres.tolist()]
        is_common = level_of > 0
        is_common[numbers] = True
        rarity = np.log((self._size + 1) / (np.bincount(levels, minlength=len(features)) + 1).clip(max=self._size + 1))
        rarity[0] = 0
        return Levels(features, _padded(self._rows[levels > 0], levels[levels > 0], self._size), is_common, rarity)

    @cached_property
    def vectors(self) -> Vectors | None:
        """Of the list of numbers that fills most entries, if it is long enough to be an embedding."""
        counts = np.bincount(self._columns, minlength=1)
        lists: dict[Key, dict[int, int]] = {}  # The place of each key.
        for index in np.flatnonzero(np.frombuffer(bytes(self._kinds), np.uint8)[: len(counts)] == _ELEMENT).tolist():
            if counts[index] and (found := place_in(self._keys[index])):
                lists.setdefault(found[0], {})[index] = found[1]
        if not (long := [own for own in lists.values() if len(own) >= SHORTEST]):
            return None
        places, place_of = max(long, key=lambda own: counts[list(own)].sum()), np.full(len(counts), -1, np.int32)
        place_of[list(places)] = list(places.values())
        own = (columns := place_of[self._columns]) >= 0
        entries = self._values[own].clip(-1e15, 1e15).astype(np.float32), (self._rows[own], columns[own])
        return Vectors.of(csr_array(entries, (self._size, place_of.max() + 1)))

    def rare(self, features: Features) -> Features:
        """Those of an arm's features that have no level, such as its title. Vectors are left out."""
        indices, is_common = map(self._indices.__getitem__, features.keys), self.levels.is_common
        kept = [at for at, index in enumerate(indices) if not is_common[index] and self._kinds[index] != _ELEMENT]
        return Features([features.keys[at] for at in kept], [features.values[at] for at in kept])


def _padded(rows: np.ndarray, levels: np.ndarray, size: int) -> np.ndarray:
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    places = np.arange(len(rows)) - np.repeat(starts, np.diff(starts, append=len(rows)))
    table, fits = np.zeros((size, min(places.max(initial=0) + 1, _LEVELS_AN_ARM)), np.int16), places < _LEVELS_AN_ARM
    table[rows[fits], places[fits]] = levels[fits]
    return table
