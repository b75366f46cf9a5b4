"""Metrics, and the weighted sum of them that a bandit learns to raise."""

from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import AfterValidator

from banditd.records.errors import Invalid, quoted

PLAIN = "reward"
"""The metric that a plain reward is."""
PLAIN_OBJECTIVE = {PLAIN: 1.0}
MAX_METRICS = 16
_LONGEST_NAME = 64
LARGEST_SUM = 1e300

Metrics = dict[str, float]


def _checked_name(name: str) -> str:
    if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise ValueError(f"A metric's name is 1 to {_LONGEST_NAME} printable characters")
    return name


MetricName = Annotated[str, AfterValidator(_checked_name)]


def bounded(value: float) -> float:
    """Sums of huge rewards must stay finite, or no checkpoint could hold them."""
    return max(-LARGEST_SUM, min(value, LARGEST_SUM))


def value_of(metrics: Mapping[str, float], objective: Mapping[str, float], silence: float | None = None) -> float:
    """A metric that never came counts as 0. If none of the objective's came, the outcome is worth `silence`."""
    terms = [bounded(weight * metrics[name]) for name, weight in objective.items() if name in metrics]
    return bounded(sum(terms)) if terms else silence or 0.0


def with_names(known: Iterable[str], more: Iterable[str]) -> list[str]:
    """A bandit's list of metrics, with these added."""
    names = [name for name in dict.fromkeys([*known, *more]) if name != PLAIN]
    if len(names) > MAX_METRICS:
        raise Invalid(
            f"A bandit keeps up to {MAX_METRICS} metrics, and {quoted(names[MAX_METRICS])} is one more. Check its "
            'spelling, or PATCH the bandit\'s "metrics" without one that you no longer need.',
            "too_many_metrics",
        )
    return names
