"""Which features exist. Each gets an index for good, so new ones never move what was learned.

`{"device.os": "ios"}` and `{"device": {"os": "ios"}}` are one feature, kept under the spelling that came first.
"""

import zlib
from collections import OrderedDict
from itertools import repeat

import numpy as np

from banditd.features.flatten import Key, nested
from banditd.features.sealing import sealed
from banditd.records.state import State, Stateful

UNKNOWN = -1
MAX_FEATURES = 8192
# Past this many indices, further values of many-valued categories share the overflow indices,
# which leaves room for features that appear later.
_FEATURES_BEFORE_SHARING = 4096
_SHARED_INDICES = 512
# A category's first values get an index at once. Later ones get it when seen a second time, so an id
# that never repeats takes no room.
_VALUES_INDEXED_AT_ONCE = 48
# The same holds for any feature once there are this many, so that names that never repeat take no room either.
_FEATURES_INDEXED_AT_ONCE = 256
_MOST_VALUES_SEEN_ONCE = 20_000
_LONGEST_KEY = 4096


def _fingerprint(key: Key) -> int:
    return zlib.crc32(repr(key).encode())


def _as_nested(key: Key) -> Key:
    for part in key[:-1]:
        if type(part) is str and "." in part:
            return *nested(key[:-1]), key[-1]
    return key


class Vocabulary(Stateful):
    serving = ("keys", "overflow")

    def __init__(self, *, seals: bool = False) -> None:
        """If it `seals`, `keys` holds no category's value in a form that can be read."""
        self._seals = seals
        self.keys: list[Key] = []
        self.overflow = UNKNOWN
        """The first overflow index, once there are any."""
        self._indices: dict[Key, int] = {}
        self._value_counts: dict[Key, int] = {}
        self._values_seen_once: OrderedDict[int, None] = OrderedDict()

    def find(self, keys: list[Key]) -> np.ndarray:
        indices = np.fromiter(map(self._indices.get, keys, repeat(UNKNOWN)), np.int32, len(keys))
        for at in (indices == UNKNOWN).nonzero()[0].tolist():
            index = self._own_index(key := keys[at])
            if index == UNKNOWN and self.overflow != UNKNOWN and type(key[-1]) is str:
                index = self.overflow + _fingerprint(key) % _SHARED_INDICES
            indices[at] = index
        return indices

    def _own_index(self, key: Key) -> int:
        """A key that is found by its seal or its other spelling is remembered as it came, until the next restore."""
        if (index := self._indices.get(key)) is None:
            stored = sealed(key) if self._seals else key
            if (index := self._indices.get(stored)) is None and (
                index := self._indices.get(_as_nested(stored))
            ) is None:
                return UNKNOWN
            self._indices[key] = index
        return index

    def admit(self, keys: list[Key], slots: list[int]) -> None:
        """A slate's slots all bring one context, so a value has come again only if it has for the same slot."""
        for key, slot in zip(keys, slots, strict=True):
            if len(self.keys) < MAX_FEATURES and self._own_index(key) == UNKNOWN and self._deserves_index(key, slot):
                self._add(key)
                if self.overflow == UNKNOWN and len(self.keys) == _FEATURES_BEFORE_SHARING:
                    self.overflow = len(self.keys)
                    for bucket in range(_SHARED_INDICES):
                        self._add((None, str(bucket)))

    def _deserves_index(self, key: Key, slot: int) -> bool:
        if sum(len(part) for part in key if type(part) is str) > _LONGEST_KEY:
            return False
        is_many_valued = type(key[-1]) is str and self._value_counts.get(key[:-1], 0) >= _VALUES_INDEXED_AT_ONCE
        if not is_many_valued and (len(self.keys) < _FEATURES_INDEXED_AT_ONCE or type(key[-1]) is int):
            return True
        if is_many_valued and self.overflow != UNKNOWN:
            return False
        fingerprint = _fingerprint(key) + slot
        if fingerprint in self._values_seen_once:
            del self._values_seen_once[fingerprint]
            return True
        self._values_seen_once[fingerprint] = None
        if len(self._values_seen_once) > _MOST_VALUES_SEEN_ONCE:
            self._values_seen_once.popitem(last=False)
        return False

    def _add(self, key: Key) -> None:
        key = sealed(key) if self._seals else key
        self._indices[key] = len(self.keys)
        self._indices.setdefault(_as_nested(key), len(self.keys))
        self.keys.append(key)
        if type(key[-1]) is str:
            self._value_counts[key[:-1]] = self._value_counts.get(key[:-1], 0) + 1

    def state(self, *, full: bool) -> State:
        seen_once = {"strangers": np.array(list(self._values_seen_once), np.int64)} if full else {}
        return super().state(full=full) | seen_once

    def restore(self, state: State) -> None:
        self.keys, self._indices, self._value_counts = [], {}, {}
        for key in state["keys"]:
            self._add(tuple(key))
        self.overflow = state["overflow"]
        self._values_seen_once = OrderedDict.fromkeys(map(int, state.get("strangers", ())))
