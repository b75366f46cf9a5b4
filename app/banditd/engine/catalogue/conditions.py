"""`when` and `where`. A nested feature is named with dots, and values compare as text, so 7 is "7".

In `when`, the text that a spreadsheet writes for a number or a truth also matches that: "1.0" is 1, and "TRUE" is true.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from banditd.features.flatten import Features, Key
from banditd.records.fields import Condition, FeatureTest, Filter

_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,14})\.[0-9]*0")


def name_of(key: Key) -> str:
    """Without any place in a list, so that a condition holds if it does for one item."""
    return _joined(key[:-1])


@lru_cache(4096)
def _joined(path: Key) -> str:
    return ".".join(part for part in path if isinstance(part, str))


def text_of(value: str | bool | float) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def facts_of(features: Features) -> set[tuple[str, str]]:
    pairs = zip(*features, strict=True)
    return {(name_of(key), key[-1] if isinstance(key[-1], str) else text_of(value)) for key, value in pairs}


def values_of(features: Features, name: str) -> set[str]:
    pairs = zip(*features, strict=True)
    return {
        key[-1] if isinstance(key[-1], str) else text_of(value) for key, value in pairs if _joined(key[:-1]) == name
    }


def bounds_of(test: FeatureTest) -> tuple[float, float]:
    return -math.inf if test.min is None else test.min, math.inf if test.max is None else test.max


class ArmFilter:
    """A request's `where`, for arms that it brings. A test takes time by the arm's features, however long a list is."""

    def __init__(self, where: Filter) -> None:
        tests = {name: test for name, test in where.items() if isinstance(test, FeatureTest)}
        self._any = {name: set(map(text_of, values)) for name, values in where.items() if isinstance(values, list)}
        self._all = {(name, text_of(value)) for name, test in tests.items() for value in test.all or ()}
        self._ranges = {name: bounds_of(test) for name, test in tests.items() if test.is_range}

    def passes(self, features: Features) -> bool:
        facts = facts_of(features)
        met = {name for name, text in facts if text in self._any.get(name, ())}
        numbers = [(name_of(key), value) for key, value in zip(*features, strict=True) if key[-1] is None]
        within = {name for name, value in numbers if (span := self._ranges.get(name)) and span[0] <= value <= span[1]}
        return len(met) == len(self._any) and len(within) == len(self._ranges) and self._all <= facts


class Conditions:
    """Many conditions, tested on a context all at once."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        naming: dict[tuple[str, str | float], list[int]] = defaultdict(list)
        for at, condition in enumerate(conditions):
            for name, values in condition.items():
                for value in values:
                    naming[name, text_of(value)].append(at)
                    if isinstance(value, str) and value.lower() in ("true", "false"):
                        naming[name, value.lower()].append(at)
                    elif isinstance(value, str) and _DECIMAL.fullmatch(value):
                        # As a number only: version "1.10" is not version "1.1".
                        naming[name, float(value)].append(at)
        self._naming = {fact: np.array(places) for fact, places in naming.items()}
        self._has_numbers = any(isinstance(value, float) for _, value in naming)
        self._sizes = np.array(list(map(len, conditions)))

    def holding(self, context: Features) -> np.ndarray:  # bool [conditions]
        met: dict[str, np.ndarray] = {}
        facts = self._naming.keys() & facts_of(context)
        if self._has_numbers:
            pairs = zip(*context, strict=True)
            facts |= self._naming.keys() & {(name_of(key), value) for key, value in pairs if key[-1] is None}
        for fact in facts:
            met.setdefault(fact[0], np.zeros(len(self._sizes), np.int32))[self._naming[fact]] = 1
        holding: np.ndarray = self._sizes == sum(met.values())
        return holding
