"""Allesiardo, Féraud and Bouneffouf, "A Neural Networks Committee for the Contextual Bandit Problem"."""

from collections.abc import Sequence

import numpy as np

from banditd.offline.papers.claims import Claim, Samples, below, regret_curves, spread, verdict
from banditd.offline.papers.trial import Contender, Experiment, Results, Run

ROUNDS = 2_000_000
_PERIODS = 4
_REFERENCE = 0.93
_ACCURACY = {"banditron": 0.57, "linucb": 0.72, "cts": 0.73, "neuralbandit2": 0.76, "neuralbandit3": 0.73}
_BASELINES, _COMMITTEES = ("banditron", "linucb", "cts"), ("neuralbandit2", "neuralbandit3")
_TOLERANCE = 0.03
_SLOWEST_RECOVERY = 350_000
_WINDOWS_A_PERIOD = 50


def experiments(rounds: int) -> list[Experiment]:
    contenders, period = tuple(map(Contender, _ACCURACY)), -(-rounds // _PERIODS)
    kinds = [
        ("stationary", "Figure 1, left: Covertype, stationary", None),
        ("drift", f"Figure 1, right: Covertype, a drift every {period:,} rounds", period),
    ]
    return [
        Experiment(name, title, "covertype-binary", rounds, contenders, drift_every, _REFERENCE)
        for name, title, drift_every in kinds
    ]


def claims(results: Results) -> list[Claim]:
    stationary, drift = results

    def ranked(statement: str, experiment: Experiment, lower: Sequence[str], higher: Sequence[str]) -> Claim:
        def regrets(policies: Sequence[str]) -> Samples:
            return {name: regret_curves(experiment, results[experiment][Contender(name)])[:, -1] for name in policies}

        return below(statement, "plotted only", regrets(lower), regrets(higher))

    def others(policy: str) -> list[str]:
        return [name for name in _ACCURACY if name != policy]

    return [
        *(_accuracy(contender.policy, runs) for contender, runs in results[stationary].items()),
        ranked("Stationary: banditron has the most regret", stationary, others("banditron"), ["banditron"]),
        ranked("Stationary: neuralbandit2 has the least", stationary, ["neuralbandit2"], others("neuralbandit2")),
        ranked("Stationary: both committees have less than the baselines", stationary, _COMMITTEES, _BASELINES),
        ranked("Drift: banditron has less regret than linucb and cts", drift, ["banditron"], ["linucb", "cts"]),
        ranked("Drift: both committees have less than the baselines", drift, _COMMITTEES, _BASELINES),
        ranked("Drift: neuralbandit3 has less than neuralbandit2", drift, ["neuralbandit3"], ["neuralbandit2"]),
        *(_recovery(policy, drift, results[drift][Contender(policy)]) for policy in _COMMITTEES),
    ]


def _accuracy(policy: str, runs: Sequence[Run]) -> Claim:
    ours = np.array([run.final_reward for run in runs])
    gap = ours - _ACCURACY[policy]
    holds = verdict([_TOLERANCE - gap, _TOLERANCE + gap])
    if holds.startswith("no"):
        holds += " (ours is higher)" if gap.mean() > 0 else " (ours is lower)"
    statement = f"Stationary: final accuracy of {policy}, to within {_TOLERANCE * 100:.0f} points"
    return Claim(statement, f"{_ACCURACY[policy]:.0%}", spread(ours, ".1%"), holds)


def _recovery(policy: str, experiment: Experiment, runs: Sequence[Run]) -> Claim:
    statement = (
        f"Drift: the most rounds that {policy} needs to settle, here to come within "
        f"{_TOLERANCE * 100:.0f} points of its accuracy before the first drift"
    )
    paper = f"75,000 to {_SLOWEST_RECOVERY:,}"
    waits = np.array([slowest_recovery(run, experiment.drift_every or 0) for run in runs])
    if never := int(np.isinf(waits).sum()):
        return Claim(statement, paper, f"not within a period in {never} of {len(runs)} runs", "no")
    return Claim(statement, paper, spread(waits), verdict([_SLOWEST_RECOVERY - waits]))


def slowest_recovery(run: Run, period: int) -> float:
    """The most rounds after any drift until a window's error rate is within `_TOLERANCE` of that before the first."""
    window = period / _WINDOWS_A_PERIOD
    edges = np.arange(_PERIODS * _WINDOWS_A_PERIOD + 1) * window
    mistakes = np.diff(np.interp(edges, run.rounds, run.regret)).reshape(_PERIODS, -1) / window
    settled = mistakes[1:] <= mistakes[0, -_WINDOWS_A_PERIOD // 5 :].mean() + _TOLERANCE
    return float((settled.argmax(1).max() + 1) * window) if settled.any(1).all() else np.inf
