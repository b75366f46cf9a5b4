"""Regret and reward curves."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import ArrayLike

from banditd.offline.replay.score import Score
from banditd.records.errors import Invalid

_FORMATS = (".png", ".svg", ".pdf")
_REWARD_POINTS = 100
_BAND_ALPHA = 0.2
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
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(11, 4.4), layout="constrained")
        regret, reward = figure.subplots(1, 2)
        for index, (policy, runs) in enumerate(results.items()):
            ends = np.r_[0, runs[0].block_ends]
            regrets = np.array([np.r_[0, run.regret_curve] for run in runs])
            style, colour = divmod(index, _COLOURS)
            draw_runs(regret, policy, ends, regrets, colour, style, _BAND_ALPHA)
            draw_runs(reward, policy, *_coarse_rewards(runs), colour, style, _BAND_ALPHA)
        first = next(iter(results.values()))[0]
        label_axes(regret, "Cumulative regret", first.rounds, first.drift_every)
        label_axes(reward, "Mean reward", first.rounds, first.drift_every)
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


def draw_runs(axes: Axes, label: str, x: ArrayLike, curves: np.ndarray, colour: int, style: int, alpha: float) -> None:
    """The mean of `curves` [runs, points] as a line, in a band of opacity `alpha` from the lowest to the highest."""
    axes.plot(x, curves.mean(0), color=f"C{colour}", linestyle=_LINE_STYLES[style % len(_LINE_STYLES)], label=label)
    axes.fill_between(x, curves.min(0), curves.max(0), color=f"C{colour}", alpha=alpha, linewidth=0)


def label_axes(axes: Axes, label: str, rounds: int, drift_every: int | None = None) -> None:
    """Puts the rounds along the bottom, with a dotted line at each drift."""
    axes.set(xlabel="Rounds", ylabel=label, xlim=(0, rounds))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if drift_every:
        for drift in range(drift_every, rounds, drift_every):
            axes.axvline(drift, color="grey", linestyle=":", linewidth=1)
