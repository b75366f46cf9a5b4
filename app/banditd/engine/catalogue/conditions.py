"""`when` and `where`. A nested feature is named with dots, and values compare as text, so 7 is "7"."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from banditd.features.flatten import Features, Key
from banditd.records.fields import Condition


def name_of(key: Key) -> str:
    """Without any place in a list, so that a condition holds if it does for one item."""
    return ".".join(part for part in key[:-1] if isinstance(part, str))


def text_of(value: str | bool | float) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def facts_of(features: Features) -> set[tuple[str, str]]:
    pairs = zip(*features, strict=True)
    return {(name_of(key), key[-1] if isinstance(key[-1], str) else text_of(value)) for key, value in pairs}


def as_texts(condition: Condition) -> dict[str, set[str]]:
    return {name: set(map(text_of, values)) for name, values in condition.items()}


def holds(condition: dict[str, set[str]], features: Features) -> bool:
    """It takes time by the features, however long the condition is."""
    met = {name for name, text in facts_of(features) if text in condition.get(name, ())}
    return len(met) == len(condition)


class Conditions:
    """Many conditions, tested on a context all at once."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        naming = defaultdict(list)
        for at, condition in enumerate(conditions):
            for name, values in condition.items():
                for value in values:
                    naming[name, text_of(value)].append(at)
        self._naming = {fact: np.array(places) for fact, places in naming.items()}
        self._sizes = np.array(list(map(len, conditions)))

    def holding(self, context: Features) -> np.ndarray:  # bool [conditions]
        met: dict[str, np.ndarray] = {}
        for fact in facts_of(context) & self._naming.keys():
            met.setdefault(fact[0], np.zeros(len(self._sizes), np.int32))[self._naming[fact]] = 1
        holding: np.ndarray = self._sizes == sum(met.values())
        return holding
