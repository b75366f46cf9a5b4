"""What history says of an offered arm. Policies read these numbers as features of the arm."""

from collections.abc import Sequence

from banditd.features.flatten import Features, Key
from banditd.records.events import SIGNALS

SIGNAL_KEYS: list[Key] = [("$history", name, None) for name in SIGNALS]
PRIOR = SIGNAL_KEYS[0]
"""A guess at the arm's log-odds, against the best on offer. `auto` starts from it."""
LEAST_SPREAD = 1
"""Signals come in about the units of log-odds. If they were standardised while they hardly differ, as before an import,
a little noise would be learned as a steep slope."""


def with_signals(features: Features, signals: Sequence[float]) -> Features:
    return Features(features.keys + SIGNAL_KEYS, [*features.values, *signals])
