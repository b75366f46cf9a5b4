"""Notices a column that names users, where nobody has said so."""

from collections import Counter, defaultdict
from itertools import islice

from banditd.offline.logs.base import Log

_ROWS = 20_000
_FEWEST_REPEATS = 5


def unit_like_columns(log: Log) -> list[str]:
    """Those whose values repeat, each always with one arm, as a user's id does in a test that assigns users."""
    arms: defaultdict[str, dict[str | int | float, str | int]] = defaultdict(dict)
    repeats: Counter[str] = Counter()
    mixed: set[str] = set()
    for _, outcome, _ in islice(log.rows(), _ROWS):
        if outcome.unit is None and isinstance(outcome.context, dict):
            for name, value in outcome.context.items():
                if name not in mixed and isinstance(value, str | int | float):
                    repeats[name] += value in arms[name]
                    if arms[name].setdefault(value, outcome.arm) != outcome.arm:
                        mixed.add(name)
    # A column with one value for each arm only describes the arm.
    return [
        name
        for name, own in arms.items()
        if name not in mixed and repeats[name] >= _FEWEST_REPEATS and len(own) > len(set(own.values())) > 1
    ]
