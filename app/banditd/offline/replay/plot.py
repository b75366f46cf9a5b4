"""Regret and reward curves."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from banditd.offline.replay.score import Score
from banditd.records.errors import Invalid

_FORMATS = (".png", ".svg", ".pdf")
_REWARD_POINTS = 100
_LINE_STYLES, _COLOURS = ("-", "--", ":"), 10


def check_destination(path: Path) -> None:
    """Refuse now what would otherwise fail after a long run."""
    if path.suffix.lower() not in _FORMATS:
        raise Invalid(f"Cannot plot to {path}: end its name with one of {', '.join(_FORMATS)}.")
    if os.path.isdir(path):
        raise Invalid(f"Cannot plot to {path}: it is a folder.")
    if not os.path.isdir(path.parent) or not os.access(path.parent, os.W_OK):
        raise Invalid(f"Cannot plot to {path}: {path.parent} is not a folder that you can write to.")


def plot(path: Path, title: str, results: Mapping[str, Sequence[Score]]) -> None:
    """A line for each policy's mean over its runs, in a band from the lowest run to the highest."""
    # Names are text: a `$` must not start a formula.
    with rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(11, 4.4), layout="constrained")
        regret, reward = figure.subplots(1, 2)
        for index, (policy, runs) in enumerate(results.items()):
            ends = np.r_[0, runs[0].block_ends]
            _draw(regret, index, policy, ends, np.array([np.r_[0, run.regret_curve] for run in runs]))
            _draw(reward, index, policy, *_coarse_rewards(runs))
        first = next(iter(results.values()))[0]
        for axes, label in ((regret, "Cumulative regret"), (reward, "Mean reward")):
            axes.set(xlabel="Rounds", ylabel=label, xlim=(0, first.rounds))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.grid(alpha=0.25)
            for drift in first.drifts:
                axes.axvline(drift, color="grey", linestyle=":", linewidth=1)
        regret.set_ylim(bottom=0)
        regret.yaxis.set_major_formatter("{x:,.10g}")
        regret.legend(frameon=False, loc="upper left")
        figure.suptitle(title)
        try:
            figure.savefig(path, dpi=130)
        except OSError as error:
            raise Invalid(f"Cannot plot to {path}: {error.strerror}.") from None


def _coarse_rewards(runs: Sequence[Score]) -> tuple[np.ndarray, np.ndarray]:
    """Blocks merged until the line is readable: their middles [m], and mean rewards [runs, m]."""
    sizes = np.diff(runs[0].block_ends, prepend=0)
    firsts = np.arange(0, len(sizes), -(-len(sizes) // _REWARD_POINTS))
    merged = np.add.reduceat(sizes, firsts)
    totals = np.add.reduceat(np.array([run.reward_curve for run in runs]) * sizes, firsts, axis=1)
    return merged.cumsum() - merged / 2, totals / merged


def _draw(axes: Axes, index: int, label: str, rounds: np.ndarray, curves: np.ndarray) -> None:
    colour, style = f"C{index % _COLOURS}", _LINE_STYLES[index // _COLOURS % len(_LINE_STYLES)]
    axes.plot(rounds, curves.mean(0), color=colour, linestyle=style, label=label)
    axes.fill_between(rounds, curves.min(0), curves.max(0), color=colour, alpha=0.2, linewidth=0)
