"""What has been learned of each term, in a hash table of bounded size."""

import numpy as np

from banditd.features.jit import kernel, lean_kernel
from banditd.features.rows import grown
from banditd.policies.auto.logistic_recipe import IDLE_OUTCOMES
from banditd.policies.auto.terms import NO_PARENT, Terms
from banditd.records.state import State, Stateful

ABSENT = -1
_COLUMNS = ("keys", "groups", "updated", "evidence")
_FINGERPRINTS = 1 << 16


class TermTable(Stateful):
    """For each term and model, it holds the evidence alone: a Gaussian likelihood, without the prior.

    So the priors can be changed at any time, and every weight follows at once.
    """

    serving = ("count", *_COLUMNS)
    training = ("seen_once",)

    def __init__(self, models: int, capacity: int) -> None:
        self._capacity, self.count = capacity, 0
        self.keys, self.groups = np.zeros(1, np.int64), np.zeros(1, np.int32)
        self.updated = np.zeros(1, np.int64)  # The count of outcomes at each term's last update.
        self.evidence = np.zeros((1, 2, models), np.float32)  # The precision, and the precision times the mean.
        self.seen_once = np.zeros(_FINGERPRINTS, np.uint8)
        self._index()

    def find(self, terms: Terms) -> np.ndarray:
        return _find(terms.keys, self.keys, self._buckets)

    def admit(self, terms: Terms, now: int) -> np.ndarray:
        """Like `find`, but it adds new terms. A category gets none until it comes again, so ids take no room."""
        found = self.find(terms)
        if missing := int((found == ABSENT).sum()):
            self._make_room(missing, now)
            found, self.count = _admit(terms, self.keys, self.groups, self._buckets, self.count, self.seen_once)
        return found

    def seed(self, keys: np.ndarray, group: int, evidence: np.ndarray, now: int) -> None:
        """New terms, with the same evidence [terms, 2] in every model."""
        groups, parents = (np.full(len(keys), each, np.int32) for each in (group, NO_PARENT))
        found = self.admit(Terms(keys[:0], keys, groups, evidence[:0, 0].copy(), parents), now)
        rows = found[found != ABSENT]
        self.evidence[rows], self.updated[rows] = evidence[found != ABSENT, :, None], now

    def _make_room(self, wanted: int, now: int) -> None:
        if self.count + wanted <= len(self.keys):
            return
        size, kept = min(2 * (self.count + wanted), self._capacity), np.arange(self.count)
        if self.count + wanted > size and self.count > size * 3 // 4:
            worth = self.evidence[kept, 0, 0] / (1 + (now - self.updated[kept]) / IDLE_OUTCOMES)
            kept = np.sort(np.argsort(-worth, kind="stable")[: size * 3 // 4])
        for name in _COLUMNS:
            setattr(self, name, grown(getattr(self, name)[kept], size))
        self.count = len(kept)
        self._index()

    def _index(self) -> None:
        self._buckets = _buckets_of(self.keys[: self.count], 2 << len(self.keys).bit_length())

    def state(self, *, full: bool) -> State:
        state = super().state(full=full)
        return state if full else state | {name: state[name][: self.count + 1] for name in _COLUMNS}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._index()


@lean_kernel
def _bucket(key: int, keys: np.ndarray, buckets: np.ndarray) -> int:
    """Where the key is, or else where it would go."""
    at = ((key >> 20) ^ key) & (len(buckets) - 1)
    while buckets[at] != ABSENT and keys[buckets[at]] != key:
        at = (at + 1) & (len(buckets) - 1)
    return at


@kernel
def _buckets_of(keys: np.ndarray, size: int) -> np.ndarray:
    buckets = np.full(size, ABSENT, np.int32)
    for index in range(len(keys)):
        buckets[_bucket(keys[index], keys, buckets)] = index
    return buckets


@kernel
def _find(wanted: np.ndarray, keys: np.ndarray, buckets: np.ndarray) -> np.ndarray:
    found = np.empty(len(wanted), np.int32)
    for at in range(len(wanted)):
        found[at] = buckets[_bucket(wanted[at], keys, buckets)]
    return found


@kernel
def _admit(
    terms: Terms, keys: np.ndarray, groups: np.ndarray, buckets: np.ndarray, count: int, seen_once: np.ndarray
) -> tuple[np.ndarray, int]:
    found = np.empty(len(terms.keys), np.int32)
    for at, key in enumerate(terms.keys):
        bucket, parent = _bucket(key, keys, buckets), terms.parents[at]
        if buckets[bucket] == ABSENT and count < len(keys):
            place, fingerprint = key & (len(seen_once) - 1), 1 + (key >> 32 & 0xFFFF) % 255
            if parent == at and seen_once[place] != fingerprint:
                seen_once[place] = fingerprint
            elif parent in (at, NO_PARENT) or found[parent] != ABSENT:
                buckets[bucket], keys[count], groups[count] = count, key, terms.groups[at]
                count += 1
        found[at] = buckets[bucket]
    return found, count
