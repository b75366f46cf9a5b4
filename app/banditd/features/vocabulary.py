"""Which features exist. Each gets a slot for good, so new ones never move what was learned."""

import zlib
from collections import OrderedDict
from itertools import repeat

import numpy as np

from banditd.features.flatten import Key
from banditd.records.state import State, Stateful

UNKNOWN = -1
MAX_SLOTS = 8192
# Past this many slots, further values of many-valued categories share the overflow slots,
# which leaves room for features that appear later.
_CROWDED = 4096
_OVERFLOW_SLOTS = 512
# A category's first values get a slot at once. Later ones must come back first, so an id that
# never repeats takes no room.
_VALUES_ON_TRUST = 48
_REMEMBERED_STRANGERS = 20_000
_LONGEST_KEY = 4096


def _fingerprint(key: Key) -> int:
    return zlib.crc32(repr(key).encode())


class Vocabulary(Stateful):
    serving = ("keys", "overflow")

    def __init__(self) -> None:
        self.keys: list[Key] = []
        self.overflow = UNKNOWN
        """The first overflow slot, once there are any."""
        self._slots: dict[Key, int] = {}
        self._value_counts: dict[Key, int] = {}
        self._strangers: OrderedDict[int, None] = OrderedDict()

    def find(self, keys: list[Key]) -> np.ndarray:
        slots = np.fromiter(map(self._slots.get, keys, repeat(UNKNOWN)), np.int32, len(keys))
        if self.overflow != UNKNOWN:
            for at in np.flatnonzero(slots == UNKNOWN):
                if type(keys[at][-1]) is str:
                    slots[at] = self.overflow + _fingerprint(keys[at]) % _OVERFLOW_SLOTS
        return slots

    def admit(self, keys: list[Key]) -> None:
        for key in keys:
            if key not in self._slots and len(self.keys) < MAX_SLOTS and self._deserves_slot(key):
                self._add(key)
                if self.overflow == UNKNOWN and len(self.keys) == _CROWDED:
                    self.overflow = len(self.keys)
                    for bucket in range(_OVERFLOW_SLOTS):
                        self._add((None, str(bucket)))

    def _deserves_slot(self, key: Key) -> bool:
        if sum(len(part) for part in key if type(part) is str) > _LONGEST_KEY:
            return False
        if type(key[-1]) is not str or self._value_counts.get(key[:-1], 0) < _VALUES_ON_TRUST:
            return True
        if self.overflow != UNKNOWN:
            return False
        stranger = _fingerprint(key)
        if stranger in self._strangers:
            del self._strangers[stranger]
            return True
        self._strangers[stranger] = None
        if len(self._strangers) > _REMEMBERED_STRANGERS:
            self._strangers.popitem(last=False)
        return False

    def _add(self, key: Key) -> None:
        self._slots[key] = len(self.keys)
        self.keys.append(key)
        if type(key[-1]) is str:
            self._value_counts[key[:-1]] = self._value_counts.get(key[:-1], 0) + 1

    def state(self, *, full: bool) -> State:
        strangers = {"strangers": np.array(list(self._strangers), np.int64)} if full else {}
        return super().state(full=full) | strangers

    def restore(self, state: State) -> None:
        self.keys, self._slots, self._value_counts = [], {}, {}
        for key in state["keys"]:
            self._add(tuple(key))
        self.overflow = state["overflow"]
        self._strangers = OrderedDict.fromkeys(map(int, state.get("strangers", ())))
