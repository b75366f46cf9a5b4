"""The papers' figures: each line is a mean, in a band from the lowest run to the highest."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from banditd.offline.papers.claims import regret_curves
from banditd.offline.papers.trial import Contender, Experiment, Run

_LINE_STYLES = ("-", "--", ":")


def plot_regret(path: Path, experiment: Experiment, results: Mapping[Contender, Sequence[Run]]) -> None:
    reference = experiment.reference_reward
    label = "Cumulative regret" + ("" if reference is None else f" against {reference:.0%} accuracy")
    axes = _axes(experiment.title, label, experiment.rounds)
    policies = [contender.policy for contender in results]
    for at, (contender, runs) in enumerate(results.items()):
        # A colour for each policy, and a style for each of its settings.
        colour = list(dict.fromkeys(policies)).index(contender.policy)
        style = _LINE_STYLES[policies[:at].count(contender.policy) % len(_LINE_STYLES)]
        _draw(axes, contender.name, runs[0].rounds, regret_curves(experiment, runs), colour, style)
    if period := experiment.drift_every:
        for drift in range(period, experiment.rounds, period):
            axes.axvline(drift, color="grey", linestyle=":", linewidth=1)
    axes.yaxis.set_major_formatter("{x:,.10g}")
    _save(axes, path, len(runs))


def plot_eigenvalues(path: Path, contender: Contender, runs: Sequence[Run]) -> None:
    rounds = runs[0].watched_rounds
    axes = _axes(f"Figure 3: {contender.name}", "Largest eigenvalue of the posterior covariance", rounds[-1])
    for colour, arm in enumerate(contender.watched_arms):
        _draw(axes, arm, rounds, np.array([run.eigenvalues[arm] for run in runs]), colour, "-")
    axes.set_yscale("log")
    _save(axes, path, len(runs))


def _axes(title: str, label: str, rounds: int) -> Axes:
    axes = Figure(figsize=(9.5, 4.6), layout="constrained").subplots()
    axes.set(title=title, xlabel="Rounds", ylabel=label, xlim=(0, rounds))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def _draw(axes: Axes, name: str, rounds: list[int], curves: np.ndarray, colour: int, style: str) -> None:
    axes.plot(rounds, curves.mean(0), color=f"C{colour}", linestyle=style, label=name)
    axes.fill_between(rounds, curves.min(0), curves.max(0), color=f"C{colour}", alpha=0.15, linewidth=0)


def _save(axes: Axes, path: Path, runs: int) -> None:
    title = f"Mean and range of {runs} runs" if runs > 1 else "One run"
    axes.legend(title=title, frameon=False, loc="upper left", bbox_to_anchor=(1, 1), alignment="left")
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(path, dpi=110)
