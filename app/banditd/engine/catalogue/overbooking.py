"""Finds arms whose minimum shares pass 1 together, without comparing each arm with every other."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.catalogue.conditions import text_of

_When = frozenset[tuple[str, frozenset[str]]]
_WHOLE = 1 + 1e-9


def overbooked(catalogue: Catalogue, now: float) -> list[str]:
    """Such arms that are all on offer wherever and whenever one of them starts. The past cannot be overbooked."""
    ids = catalogue.floors
    shares = np.array([catalogue.shares[id][0] for id in ids])
    if shares.sum() <= _WHOLE:
        return []
    rows = [catalogue.rows[id] for id in ids]
    starts, ends = catalogue.dates[:, rows]
    alike: dict[_When, list[int]] = defaultdict(list)
    for at in np.flatnonzero(starts < ends).tolist():
        when = catalogue.items[rows[at]].fields.get("when", {})
        alike[frozenset((name, frozenset(map(text_of, own))) for name, own in when.items())].append(at)
    groups = list(alike.values())
    bookings = [_Booking(starts[group], ends[group], shares[group]) for group in groups]
    for group, wider in zip(groups, _wider(list(alike)), strict=True):
        if sum(bookings[each].total for each in wider) <= _WHOLE:
            continue
        moments = np.maximum(starts[group], now)
        for moment in moments[sum(bookings[each].at(moments) for each in wider) > _WHOLE]:
            rivals = sorted(at for each in wider for at in groups[each] if starts[at] <= moment < ends[at])
            if shares[rivals].sum() > _WHOLE:  # A booking's running sums carry rounding errors.
                return [ids[at] for at in rivals]
    return []


class _Booking:
    """The sum of some arms' minimum shares, over time."""

    def __init__(self, starts: np.ndarray, ends: np.ndarray, shares: np.ndarray) -> None:
        times = np.concatenate([[-np.inf], starts, ends])
        order = times.argsort(kind="stable")
        self._times, self._sums = times[order], np.concatenate([[0], shares, -shares])[order].cumsum()
        self.total = float(shares.sum())

    def at(self, moments: np.ndarray) -> np.ndarray:
        return self._sums[self._times.searchsorted(moments, "right") - 1]


def _wider(whens: Sequence[_When]) -> Iterator[list[int]]:
    """For each, the places of those that hold wherever it does, its own among them."""
    naming: dict[str, set[int]] = defaultdict(set)
    allowing: dict[tuple[str, str], set[int]] = defaultdict(set)
    for at, when in enumerate(whens):
        for name, values in when:
            naming[name].add(at)
            for value in values:
                allowing[name, value].add(at)
    # Each is filed under its most telling feature alone, so that a value which all share brings no candidates.
    filed: dict[tuple[str, str], set[int]] = defaultdict(set)
    for at, when in enumerate(whens):
        if when:
            _, name, values = min((max(len(allowing[name, value]) for value in own), name, own) for name, own in when)
            for value in values:
                filed[name, value].add(at)
    names = [{name for name, _ in when} for when in whens]
    everywhere = [at for at, when in enumerate(whens) if not when]
    for when, own_names in zip(whens, names, strict=True):
        found = set[int]().union(*(min((filed[name, value] for value in own), key=len) for name, own in when))
        for name, values in when:
            found = (found - naming[name]) | found.intersection(*(allowing[name, value] for value in values))
        yield everywhere + [at for at in found if names[at] <= own_names]
