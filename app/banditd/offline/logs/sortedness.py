"""Tells whether a log has been sorted by its arms, its rewards or a feature."""

from collections import Counter

from banditd.features.flatten import Features
from banditd.records.errors import quoted
from banditd.records.logged import LoggedOutcome

_MOST_COLUMNS, _MOST_VALUES = 66, 1000
# A column is sorted if its value changes from row to row far less often than in a shuffle, and beyond chance.
_SHARE_OF_CHANGES, _FEWEST_EXPECTED_CHANGES = 0.1, 30


class _Column:
    def __init__(self, first: str | float) -> None:
        self._last, self._counts = first, Counter[str | float]()
        self._rows = self._rises = self._falls = 0

    def add(self, value: str | float) -> None:
        self._rows += 1
        self._rises += value > self._last  # type: ignore[operator]
        self._falls += value < self._last  # type: ignore[operator]
        self._last = value
        if len(self._counts) < _MOST_VALUES or value in self._counts:
            self._counts[value] += 1

    @property
    def is_sorted(self) -> bool:
        expected = self._rows - sum(count**2 for count in self._counts.values()) / self._rows
        is_grouped = self._rises + self._falls < _SHARE_OF_CHANGES * expected
        return expected >= _FEWEST_EXPECTED_CHANGES and (is_grouped or not (self._rises and self._falls))


class Sortedness:
    def __init__(self) -> None:
        self._columns: dict[tuple[object, bool], _Column] = {}

    def add(self, outcome: LoggedOutcome, context: Features) -> None:
        self._add("arm", str(outcome.arm))
        self._add("reward", outcome.reward)
        for key, value in zip(context.keys[:_MOST_COLUMNS], context.values, strict=False):
            if not isinstance(kind := key[-1], int):
                self._add(key[:-1], value if kind is None else kind)

    def _add(self, name: object, value: str | float) -> None:
        key = name, isinstance(value, str)
        if key not in self._columns and len(self._columns) < _MOST_COLUMNS:
            self._columns[key] = _Column(value)
        if column := self._columns.get(key):
            column.add(value)

    def sorted_by(self) -> str | None:
        for (name, _), column in self._columns.items():
            if column.is_sorted:
                return quoted(".".join(map(str, name))) if isinstance(name, tuple) else str(name)
        return None
