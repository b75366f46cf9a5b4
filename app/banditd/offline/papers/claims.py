"""Measures of runs, and what they say of a paper's claims."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from banditd.offline.papers.trial import Experiment, Run

Samples = Mapping[str, np.ndarray]
"""By name, a value for each seed."""


class Claim(NamedTuple):
    statement: str
    paper: str
    ours: str
    holds: str


def regret_curves(experiment: Experiment, runs: Sequence[Run]) -> np.ndarray:
    """[runs, points], against the experiment's reference."""
    curves = np.array([run.regret for run in runs])
    if experiment.reference_reward is not None:
        curves -= (1 - experiment.reference_reward) * np.array(runs[0].rounds)
    return curves


def late_regret(runs: Sequence[Run]) -> np.ndarray:
    """For each run, the regret of its last fifth."""
    return np.array([run.regret[-1] - np.interp(0.8 * run.rounds[-1], run.rounds, run.regret) for run in runs])


def spread(values: Sequence[float] | np.ndarray, form: str = ",.0f") -> str:
    mean = format(np.mean(values), form)
    return f"{mean} ± {np.std(values, ddof=1):{form}}" if len(values) > 1 else mean


def verdict(margins: Sequence[np.ndarray]) -> str:
    """Whether every margin is above 0 on average. Each has a value for each seed."""
    means = np.array([margin.mean() for margin in margins])
    holds = bool((means > 0).all())
    if len(margins[0]) == 1:
        return "yes, in one run" if holds else "no, in one run"
    noise = np.array([2 * margin.std(ddof=1) / np.sqrt(len(margin)) for margin in margins])
    if holds:
        return "yes" if (means > noise).all() else "yes, within noise"
    return "no" if (means <= -noise).any() else "no, within noise"


def below(statement: str, paper: str, lower: Samples, higher: Samples, form: str = ",.0f") -> Claim:
    """The claim that each of `lower` is below each of `higher`."""
    sides = (", ".join(f"{name}: {spread(side[name], form)}" for name in side) for side in (lower, higher))
    margins = [high - low for low in lower.values() for high in higher.values()]
    return Claim(statement, paper, " **against** ".join(sides), verdict(margins))
