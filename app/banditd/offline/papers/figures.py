"""The papers' figures: each line is a mean, in a band from the lowest run to the highest."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from banditd.offline.papers.claims import regret_curves
from banditd.offline.papers.trial import Contender, Experiment, Run
from banditd.offline.replay.plot import draw_runs, label_axes

_BAND_ALPHA = 0.15


def plot_regret(path: Path, experiment: Experiment, results: Mapping[Contender, Sequence[Run]]) -> None:
    reference = experiment.reference_reward
    label = "Cumulative regret" + ("" if reference is None else f" against {reference:.0%} accuracy")
    axes = _axes(experiment.title)
    policies = [contender.policy for contender in results]
    for at, (contender, runs) in enumerate(results.items()):
        # A colour for each policy, and a style for each of its settings.
        colour = list(dict.fromkeys(policies)).index(contender.policy)
        style = policies[:at].count(contender.policy)
        draw_runs(axes, contender.name, runs[0].rounds, regret_curves(experiment, runs), colour, style, _BAND_ALPHA)
    label_axes(axes, label, experiment.rounds, experiment.drift_every)
    axes.yaxis.set_major_formatter("{x:,.10g}")
    _save(axes, path, len(runs))


def plot_eigenvalues(path: Path, contender: Contender, runs: Sequence[Run]) -> None:
    rounds = runs[0].watched_rounds
    axes = _axes(f"Figure 3: {contender.name}")
    label_axes(axes, "Largest eigenvalue of the posterior covariance", rounds[-1])
    for colour, arm in enumerate(contender.watched_arms):
        draw_runs(axes, arm, rounds, np.array([run.eigenvalues[arm] for run in runs]), colour, 0, _BAND_ALPHA)
    axes.set_yscale("log")
    _save(axes, path, len(runs))


def _axes(title: str) -> Axes:
    return Figure(figsize=(9.5, 4.6), layout="constrained").add_subplot(title=title)


def _save(axes: Axes, path: Path, runs: int) -> None:
    title = f"Mean and range of {runs} runs" if runs > 1 else "One run"
    axes.legend(title=title, frameon=False, loc="upper left", bbox_to_anchor=(1, 1), alignment="left")
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(path, dpi=110)
