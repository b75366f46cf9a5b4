import msgspec
import numpy as np
import pytest
from typer.testing import CliRunner

from banditd.cli.main import app
from banditd.offline.papers import committee, deep
from banditd.offline.papers.claims import regret_curves, spread, verdict
from banditd.offline.papers.runner import gather
from banditd.offline.papers.trial import Contender, Experiment, Run, Trial
from banditd.offline.replay.run import run
from banditd.offline.streams.registry import load_stream
from banditd.records.errors import Damaged

LINEAR = Contender("linucb")
SMALL = Experiment("small", "Small", "covertype-sample", 300, (LINEAR,))


def run_of(mistakes, rounds=2000, **fields):
    """A run whose rate of mistakes steps through the given values."""
    ends = np.linspace(0, rounds, len(mistakes) + 1).astype(int)
    regret = np.r_[0, np.cumsum(np.diff(ends) * mistakes)]
    return Run(1 - float(mistakes[-1]), 1.0, ends.tolist(), regret.tolist(), **fields)


@pytest.mark.slow
def test_runs_are_replays_and_only_missing_ones_are_played(tmp_path):
    told = []
    (first,) = gather([SMALL], 1, tmp_path, 1, told.append)[SMALL][LINEAR]
    kept, second = gather([SMALL], 2, tmp_path, 1, told.append)[SMALL][LINEAR]
    assert kept == first
    assert told[-2:] == [f"Runs to play: 1. Already in {tmp_path}: 1.", "1/1 small, linucb, seed 1"]
    assert second.regret[-1] == run(load_stream(SMALL.stream), LINEAR.config(), rounds=300, seed=1).regret


def test_a_damaged_run_is_named(tmp_path):
    (tmp_path / Trial(SMALL, LINEAR, 0).file_name()).write_text("{")
    with pytest.raises(Damaged, match=r"seed0.*Delete it"):
        gather([SMALL], 1, tmp_path, 1, print)


def test_a_run_is_not_reused_under_other_settings():
    changes = [{}, {"rounds": 400}, {"drift_every": 100}, {"stream": "statlog"}]
    trials = [Trial(SMALL._replace(**change), LINEAR, 0) for change in changes]
    trials.append(Trial(SMALL, Contender("linucb", ("tracked_arms=9",)), 0))
    assert len({trial.file_name() for trial in trials}) == 5


@pytest.mark.slow
def test_watching_eigenvalues_leaves_the_run_alone():
    plain = Contender("neural-linear", ("network=one-layer",))
    watched = Trial(SMALL, plain._replace(watched_arms=("lodgepole",)), 0).play()
    assert watched.regret == Trial(SMALL, plain, 0).play().regret
    assert watched.watched_rounds == list(range(0, 301, 10))
    assert watched.eigenvalues["lodgepole"][-1] < watched.eigenvalues["lodgepole"][0]


@pytest.mark.parametrize(
    ("margins", "expected"),
    [
        ([[5, 6, 7]], "yes"),
        ([[5, 6, 7], [-4, 1, 6]], "yes, within noise"),
        ([[5, 6, 7], [-6, -1, 4]], "no, within noise"),
        ([[5, 6, 7], [-5, -6, -7]], "no"),
        ([[0, 0, 0]], "no"),
        ([[5]], "yes, in one run"),
    ],
)
def test_a_verdict_needs_every_margin(margins, expected):
    assert verdict(np.array(margins)) == expected


def test_the_spread_is_the_sample_standard_deviation():
    assert spread([1000, 2000, 3000]) == "2,000 ± 1,000"


def test_committee_regret_is_zero_at_the_reference_accuracy():
    stationary, _ = committee.experiments(2000)
    assert regret_curves(stationary, [run_of([0.07, 0.17])])[0] == pytest.approx([0, 0, 100])


def test_recovery_is_the_slowest_of_the_drifts():
    mistakes = np.full(200, 0.2)
    mistakes[50:53] = mistakes[100:110] = 0.9
    assert committee.slowest_recovery(run_of(mistakes), 500) == 110
    mistakes[150:] = 0.3
    assert committee.slowest_recovery(run_of(mistakes), 500) == np.inf


@pytest.mark.slow
@pytest.mark.parametrize(
    ("paper", "lines"),
    [
        (
            "committee",
            [
                ("accuracy of banditron", "yes"),
                ("accuracy of linucb", "no (ours is higher)"),
                ("most regret", "yes"),
                ("has the least", "no"),
            ],
        ),
        (
            "deep",
            [
                ("Mushroom: the Thompson", "yes"),
                ("linear-ts has the least", "no"),
                ("eat rises", "yes"),
                ("eat then falls", "no"),
            ],
        ),
    ],
)
def test_the_command_judges_the_saved_runs(tmp_path, paper, lines):
    (tmp_path / "runs").mkdir()
    experiments = {"committee": committee, "deep": deep}[paper].experiments(2000)
    for experiment in experiments:
        for trial in (Trial(experiment, contender, seed) for contender in experiment.contenders for seed in (0, 1)):
            rate = {"banditron": 0.43, "epsilon-greedy": 0.5}.get(trial.contender.policy, 0.1)
            saved = run_of(
                [rate], watched_rounds=[0, 200, 2000], eigenvalues={"eat": [1, 9, 12], "pass": [1, 0.1, 0.1]}
            )
            (tmp_path / "runs" / trial.file_name()).write_bytes(msgspec.json.encode(saved))
    arguments = ["reproduce", paper, "--out", str(tmp_path), "--runs", "2", "--rounds", "2000"]
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    page = (tmp_path / f"{paper}.md").read_text("utf-8").splitlines()
    for words, holds in lines:
        (line,) = (line for line in page if words in line)
        assert line.endswith(f"| {holds} |")
    assert len(list(tmp_path.glob("*.png"))) == {"committee": 2, "deep": 4}[paper]
