"""Nowak and Bertin, "Deep Multi Armed Bandit"."""

from collections.abc import Sequence

import numpy as np

from banditd.offline.papers.claims import Claim, Samples, below, late_regret, regret_curves
from banditd.offline.papers.trial import Contender, Experiment, Results, Run
from banditd.offline.streams.mushroom import ARMS

ROUNDS = 10_000
_PLOTTED = "plotted only"
_GREEDY, _LINEAR = Contender("epsilon-greedy"), Contender("linear-ts")
_ONE_LAYER, _TWO_LAYER, _CONVOLUTION = (
    Contender("neural-linear", (f"network={network}",)) for network in ("one-layer", "two-layer", "convolution")
)
_WATCHED = _ONE_LAYER._replace(watched_arms=ARMS)
_BACKPROP = tuple(Contender("bayes-by-backprop", (f"hidden_layers={layers}",)) for layers in range(3))
# The text of the paper describes these two and gives no result for them, so no claim rests on them.
_UNTESTED = Contender("bootstrap"), Contender("sghmc")


def experiments(rounds: int) -> list[Experiment]:
    fields = [
        ("mushroom", "Figure 1: Mushroom", (_GREEDY, _LINEAR, _WATCHED, _TWO_LAYER, _BACKPROP[1], *_UNTESTED)),
        ("statlog", "Figure 2: Statlog", (_GREEDY, _LINEAR, _ONE_LAYER, _TWO_LAYER, *_BACKPROP, *_UNTESTED)),
        ("mnist", "Figure 4: MNIST", (_TWO_LAYER, _CONVOLUTION)),
    ]
    return [Experiment(stream, title, stream, rounds, contenders) for stream, title, contenders in fields]


def claims(results: Results) -> list[Claim]:
    mushroom, statlog, mnist = results

    def regrets(experiment: Experiment, *contenders: Contender) -> Samples:
        return {each.name: regret_curves(experiment, results[experiment][each])[:, -1] for each in contenders}

    def late(*contenders: Contender) -> Samples:
        return {each.name: late_regret(results[statlog][each]) for each in contenders}

    rankings = {
        "Mushroom: the Thompson methods have less regret than epsilon-greedy": (
            regrets(mushroom, _LINEAR, _WATCHED, _TWO_LAYER, _BACKPROP[1]),
            regrets(mushroom, _GREEDY),
        ),
        "Mushroom: linear-ts has the least regret": (
            regrets(mushroom, _LINEAR),
            regrets(mushroom, _GREEDY, _WATCHED, _TWO_LAYER, _BACKPROP[1]),
        ),
        "Mushroom: neural-linear has less than bayes-by-backprop": (
            regrets(mushroom, _WATCHED, _TWO_LAYER),
            regrets(mushroom, _BACKPROP[1]),
        ),
        "Statlog: the Thompson methods have less regret than epsilon-greedy": (
            regrets(statlog, _LINEAR, _ONE_LAYER, _TWO_LAYER, *_BACKPROP),
            regrets(statlog, _GREEDY),
        ),
        "Statlog: neural-linear has less than linear-ts": (
            regrets(statlog, _ONE_LAYER, _TWO_LAYER),
            regrets(statlog, _LINEAR),
        ),
        "Statlog: bayes-by-backprop with hidden layers has less than linear-ts": (
            regrets(statlog, *_BACKPROP[1:]),
            regrets(statlog, _LINEAR),
        ),
        "Statlog: in the last fifth, bayes-by-backprop with hidden layers adds less regret than neural-linear": (
            late(*_BACKPROP[1:]),
            late(_ONE_LAYER, _TWO_LAYER),
        ),
    }
    return [
        *(below(statement, _PLOTTED, *sides) for statement, sides in rankings.items()),
        *_eigenvalue_claims(results[mushroom][_WATCHED]),
        below(
            "MNIST: the convolution has less regret than two layers",
            "plotted; the text names no winner",
            regrets(mnist, _CONVOLUTION),
            regrets(mnist, _TWO_LAYER),
        ),
    ]


def _eigenvalue_claims(runs: Sequence[Run]) -> list[Claim]:
    eat, leave = (np.array([run.eigenvalues[arm] for run in runs]) for arm in ARMS)
    early = np.searchsorted(runs[0].watched_rounds, runs[0].watched_rounds[-1] / 10)
    peak = {"peak in the first tenth": eat[:, : early + 1].max(1)}
    rankings = {
        "Eigenvalue: that of eat rises at first": ({"start": eat[:, 0]}, peak),
        "Eigenvalue: that of eat then falls": ({"end": eat[:, -1]}, peak),
        "Eigenvalue: after a tenth of the rounds, that of pass is below its start and below that of eat": (
            {"pass": leave[:, early]},
            {"start": leave[:, 0], "eat": eat[:, early]},
        ),
    }
    return [below(statement, _PLOTTED, *sides, form=".4f") for statement, sides in rankings.items()]
