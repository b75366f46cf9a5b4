"""Sorts each feature's values into levels as they arrive, and joins the levels into segments when asked."""

import zlib
from bisect import bisect_right
from collections.abc import Sequence
from decimal import ROUND_FLOOR, Context
from itertools import chain, repeat
from typing import Any

import msgspec
import numpy as np

from banditd.features.flatten import Features, Key, nested
from banditd.features.rows import ragged
from banditd.records.state import State, Stateful

MOST_FEATURES = 64
LEVELS = 64
"""Of one feature. Level `feature * LEVELS + n` is its nth."""
_MISSING, _OTHER, _FIRST_VALUE = range(3)
_NEW, _LEFT_OUT = -1, -2
_MOST_EDGES = 24
_MOST_ELEMENTS = 16
_QUANTILES, _FEW_NUMBERS = 4, 6
_LONGEST_TEXT = 256
# A rarer value may be someone's name or address, so only its checksum is kept.
FEWEST_TO_NAME = 20
_THREE_DIGITS, _FOUR_DIGITS = (Context(prec=digits, rounding=ROUND_FLOOR) for digits in (3, 4))


def _rounded_down(value: float) -> float:
    """Four digits tell years apart, and are too few to give away a telephone or account number."""
    return float((_FOUR_DIGITS if abs(value) >= 1000 else _THREE_DIGITS).create_decimal(repr(value)))


def name_of(path: Sequence[object]) -> str:
    """A context that is a list of texts has no path."""
    return ".".join(map(str, path)) if path else "context"


def _text_of(edge: float) -> str:
    return repr(edge).removesuffix(".0")


class _Feature(msgspec.Struct):
    path: list[str | int]
    is_number: bool
    edges: list[float] = []
    """In order. A number belongs to the highest edge that is not above it."""
    edge_levels: list[int] = []
    checksums: dict[int, int] = {}
    counts: dict[int, int] = {}
    names: dict[int, str] = {}
    last_units: dict[int, int] = {}
    """The last three are by level. A unit is known by one byte of its checksum, which identifies nobody."""
    is_rounded: bool = False
    """Some value lay above its edge, so even a few edges stand for ranges."""

    @property
    def name(self) -> str:
        return name_of(self.path)

    def level_of_number(self, value: float) -> int:
        if not self.edges:
            self.edges, self.edge_levels = [-1e300], [_FIRST_VALUE]
        at = bisect_right(self.edges, value) - 1
        # The first values seen are a sample of all, so as edges they part the later ones about evenly.
        if len(self.edges) <= _MOST_EDGES and self.edges[at] != value:
            edge = _rounded_down(value)
            if len(self.edges) <= _FEW_NUMBERS and float(f"{value:.6g}") == value:
                edge = value  # It may be one of a few prices, each a segment.
            if edge > self.edges[at]:
                at += 1
                self.edges.insert(at, edge)
                self.edge_levels.insert(at, _FIRST_VALUE + len(self.edge_levels))
            self.is_rounded |= self.edges[at] != value
        return self.edge_levels[at]

    def settled_levels(self, values: np.ndarray) -> np.ndarray:
        """The level of each number, or `_NEW` where it may yet become an edge, or pass to a new one."""
        edges = np.array(self.edges)
        at = edges.searchsorted(values, "right") - 1
        return np.where((len(edges) > _MOST_EDGES) | (edges[at] == values), np.array(self.edge_levels)[at], _NEW)

    def level_of_category(self, text: str, fewest_to_name: int, counts: bool, unit: str | int | None) -> int:
        checksum = zlib.crc32(text.encode())
        if (level := self.checksums.get(checksum)) is None:
            if (level := _FIRST_VALUE + len(self.checksums)) == LEVELS or len(text) > _LONGEST_TEXT:
                return _OTHER
            self.checksums[checksum] = level
        if counts and level not in self.names:
            if unit is not None:  # What one person keeps sending is not common.
                if self.last_units.get(level) == (mark := zlib.crc32(str(unit).encode()) % 256):
                    return level
                self.last_units[level] = mark
            self.counts[level] = self.counts.get(level, 0) + 1
            if self.counts[level] >= fewest_to_name:
                self.names[level] = text
        return level

    def segments(self, outcomes: np.ndarray) -> dict[str, list[int]]:
        """Each one's levels, given the outcomes at every level."""
        found = self._ranges(outcomes) if self.is_number else {}
        for level in sorted(self.names, key=lambda level: -outcomes[level]):
            found[self.names[level]] = [level]
        found.setdefault("(other)", []).extend([_OTHER, *(set(self.checksums.values()) - self.names.keys())])
        found.setdefault("(missing)", []).append(_MISSING)
        return {name: levels for name, levels in found.items() if outcomes[levels].any()}

    def _quantile_starts(self, outcomes: np.ndarray) -> list[int]:
        below = np.cumsum(outcomes[self.edge_levels])
        cuts = {1 + int(np.abs(below[:-1] - below[-1] * part / _QUANTILES).argmin()) for part in range(1, _QUANTILES)}
        return [0, *sorted(cuts)]

    def _ranges(self, outcomes: np.ndarray) -> dict[str, list[int]]:
        is_few = len(self.edges) <= 1 + _FEW_NUMBERS
        if is_few and not self.is_rounded:
            return {_text_of(edge): [level] for edge, level in zip(self.edges[1:], self.edge_levels[1:], strict=True)}
        starts = list(range(1, len(self.edges))) if is_few else self._quantile_starts(outcomes)
        ranges = {}
        for start, end in zip(starts, [*starts[1:], None], strict=True):
            lowest = _text_of(self.edges[start])
            name = (
                f"{lowest} or more"
                if end is None
                else f"{lowest} to " * (start > 0) + f"under {_text_of(self.edges[end])}"
            )
            ranges[name] = self.edge_levels[start:end]
        return ranges


class Levels(Stateful):
    def __init__(self, fewest_to_name: int = FEWEST_TO_NAME) -> None:
        self.features: list[_Feature] = []
        self._places: dict[Key, int] = {}
        self._known: dict[Key, int] = {}
        """A cache: the level of each named value, and for a number its feature's level `_MISSING`."""
        self._fewest_to_name = fewest_to_name

    def of(
        self, contexts: Sequence[Features], units: Sequence[str | int | None] = (), *, counts: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a context's row and a level, by row: one for each feature, or one for each member of a set.

        `counts` is false if the contexts have been seen before.
        """
        keys = list(chain.from_iterable([context.keys for context in contexts]))
        starts, values = ragged([context.values for context in contexts], np.float64)
        rows = np.repeat(np.arange(len(contexts)), np.diff(starts))
        levels = np.fromiter(map(self._known.get, keys, repeat(_NEW)), np.int64, len(keys))
        for place, feature in enumerate(self.features):
            if feature.edges and len(own := np.flatnonzero(levels == place * LEVELS + _MISSING)):
                settled = feature.settled_levels(values[own])
                levels[own] = np.where(settled == _NEW, _NEW, place * LEVELS + settled)

        # The rest may change their features, so they are taken in order.
        first_rows, new, found = [0] * len(self.features), np.flatnonzero(levels == _NEW), []
        for at, row, value in zip(new.tolist(), rows[new].tolist(), values[new].tolist(), strict=True):
            is_repeat = row > 0 and contexts[row] is contexts[row - 1]  # As in a slate.
            found.append(self._level_of(keys[at], value, counts and not is_repeat, units[row] if units else None))
            if len(self.features) > len(first_rows):
                first_rows.append(row)
        levels[new] = found

        rows, levels = rows[levels != _LEFT_OUT], levels[levels != _LEFT_OUT]
        is_missing = np.arange(len(contexts))[:, None] >= np.array(first_rows, np.int64)
        expected = np.count_nonzero(is_missing)
        is_missing[rows, levels // LEVELS] = False
        if len(rows) == expected and not is_missing.any():  # Each context has each feature once.
            return rows, levels
        lacking, places = np.nonzero(is_missing)
        size = MOST_FEATURES * LEVELS
        pairs = np.union1d(rows * size + levels, lacking * size + places * LEVELS + _MISSING)
        return pairs // size, pairs % size

    def _level_of(self, key: Key, value: float, counts: bool, unit: str | int | None) -> int:
        if isinstance(kind := key[-1], int):  # An element of an embedding tells a reader nothing.
            return _LEFT_OUT
        if (place := self._places.get(key[:-1])) is None and (place := self._admit(key)) is None:
            return _LEFT_OUT
        feature, first = self.features[place], place * LEVELS
        if feature.is_number != (kind is None):
            return first + _OTHER
        if kind is None:
            self._known[key] = first + _MISSING
            return first + feature.level_of_number(value)
        level = feature.level_of_category(kind, self._fewest_to_name, counts, unit)
        if feature.names.get(level) == kind:
            self._known[key] = first + level
        return first + level

    def _admit(self, key: Key) -> int | None:
        if (place := self._places.get(nested(key[:-1]))) is not None:
            return place
        # A list of numbers must leave room for the named features that follow it.
        if len(self.features) >= (_MOST_ELEMENTS if int in map(type, key) else MOST_FEATURES):
            return None
        feature = _Feature([part for part in key[:-1] if part is not None], is_number=key[-1] is None)
        if len(feature.name) > _LONGEST_TEXT:
            return None
        self.features.append(feature)
        self._places[key[:-1]] = self._places[nested(key[:-1])] = len(self.features) - 1
        return len(self.features) - 1

    def example(self, outcomes: np.ndarray) -> dict[str, Any]:
        """A context of each category's commonest value and each number's median. `outcomes` is (features, levels)."""
        context: dict[str, Any] = {}
        for feature, counts in zip(self.features, outcomes, strict=True):
            below = np.cumsum(counts[feature.edge_levels])
            value: Any = None
            if len(feature.edges) > 1:
                median = feature.edges[max(int(np.searchsorted(below, below[-1] / 2)), 1)]
                value = int(median) if median.is_integer() and abs(median) < 1e15 else median
            elif feature.names:
                value = feature.names[max(feature.names, key=lambda level: counts[level])]
            parent: Any = context
            if value is not None and feature.path and int not in map(type, feature.path):
                for part in feature.path[:-1]:
                    parent = parent.setdefault(part, {}) if isinstance(parent, dict) else None
                if isinstance(parent, dict):
                    parent[feature.path[-1]] = {"true": True, "false": False}.get(value, value)
        return context

    def state(self, *, full: bool) -> State:
        return {"features": msgspec.to_builtins(self.features, str_keys=True)}

    def restore(self, state: State) -> None:
        self.features = msgspec.convert(state["features"], list[_Feature], str_keys=True)
        self._known = {}
        self._places = {
            path: place
            for place, feature in enumerate(self.features)
            for path in (tuple(feature.path), nested(feature.path))
        }
