import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from typer.testing import CliRunner

from banditd.cli.main import app
from banditd.offline.policy_flags import configs_for
from banditd.offline.replay.latency import Latencies
from banditd.offline.replay.player import LocalPlayer, batch_size
from banditd.offline.replay.plot import plot
from banditd.offline.replay.run import run
from banditd.offline.replay.score import CURVE_POINTS, Played, Score
from banditd.offline.streams.base import Rounds, Stream
from banditd.records.errors import Invalid
from banditd.records.fields import DescribedArm


def invoke(*arguments):
    return CliRunner().invoke(app, ["replay", "covertype-sample", *arguments], catch_exceptions=False)


def lines(*arguments):
    return [json.loads(line) for line in invoke("--json", *arguments).stdout.splitlines()]


def scored(hits, drift_every=None):
    """The score of a player that picks the paying arm exactly where `hits` says."""
    score = Score(len(hits), drift_every)
    for part in np.array_split(np.array(hits, int), 7):
        pays = np.tile([0.0, 1.0], (len(part), 1))
        score.add(Rounds([], [], pays * 0.5, pays), Played(part, np.full(len(part), 0.001)))
    return score


class Shop(Stream):
    """Two of five arms are on offer in each round, and the higher number pays more."""

    length, reward_range = 3000, (-10.0, 40.0)

    def blocks(self, rng):
        while True:
            pairs = rng.permuted(np.tile(np.arange(5), (100, 1)), axis=1)[:, :2]
            arms = [[DescribedArm(id=arm, features={"size": arm}) for arm in pair] for pair in pairs.tolist()]
            yield Rounds([{"page": "home"}] * 100, arms, pairs * 10.0, pairs * 10.0)


@pytest.mark.slow
def test_the_command_learns_and_prints_only_json():
    arguments = ["replay", "covertype-sample", "--json", "--policy", "neuralbandit2", "--policy", "uniform"]
    command = [sys.executable, "-m", "banditd", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300)
    committee, uniform = map(json.loads, done.stdout.splitlines())
    assert (committee["policy"], committee["rounds"]) == ("neuralbandit2", 30_000)
    assert committee["final_reward"] > 0.6
    assert committee["regret"] == pytest.approx(30_000 * (1 - committee["mean_reward"]))
    assert 0 < committee["latency_ms"]["p50"] <= committee["latency_ms"]["p99"]
    assert uniform["best_arm_rate"] == pytest.approx(1 / 7, abs=0.01)


@pytest.mark.slow
def test_runs_average_successive_seeds_and_a_seed_fixes_a_run():
    regret = lambda *flags: lines("--policy", "neuralbandit1", "--rounds", "800", *flags)[0]["regret"]  # noqa: E731
    first, second = regret("--seed", "4"), regret("--seed", "5")
    assert first != second
    assert regret("--seed", "4", "--runs", "2") == (first + second) / 2


@pytest.mark.slow
def test_drift_is_reported_in_json_and_in_the_table():
    flags = "--policy", "uniform", "--rounds", "6000", "--drift-every", "2000"
    (line,) = lines(*flags)
    assert line["reward_before_drifts"] == pytest.approx([1 / 7] * 3, abs=0.06)
    assert line["rounds_to_recover"] == [None, None]
    table = invoke(*flags).stdout
    assert f"{line['regret']:,.0f}" in table
    assert "never" in table


def test_a_single_round_is_reported_and_plotted(tmp_path):
    (line,) = lines("--policy", "uniform", "--rounds", "1", "--drift-every", "5", "--plot", f"{tmp_path}/a.png")
    assert line["final_reward"] == line["mean_reward"] == 1 - line["regret"]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_a_plot_takes_names_as_text(tmp_path):
    plot(tmp_path / "a.svg", r"$\nonsense{$", {"$^$": [scored([1] * 300)]})
    assert r"$\nonsense{$" in (tmp_path / "a.svg").read_text()


@pytest.mark.slow
def test_arms_may_change_every_round_and_rewards_have_the_streams_range():
    committee, uniform = (run(Shop(), config) for config in configs_for(["neuralbandit2", "uniform"]))
    assert committee.regret < uniform.regret / 2


def test_a_fixed_batch_is_kept_across_turns():
    (config,) = configs_for(["uniform"])
    player = LocalPlayer(config, 0, batch=100)
    run(Shop(), config, rounds=2050, make_player=lambda *_: player)
    assert player.model.version == 21


def test_no_reward_is_seen_before_its_batch_is_decided():
    (config,) = configs_for(["neuralbandit2"])
    score = run(Shop(), config, make_player=partial(LocalPlayer, batch=3000))
    assert score.best_arm_rate == pytest.approx(0.5, abs=0.03)


def test_batches_grow_with_history():
    assert [batch_size(done) for done in (0, 399, 400, 12_799, 12_800, 10**9)] == [1, 1, 2, 63, 64, 64]


def test_scores_are_exact_where_blocks_do_not_line_up():
    hits = np.random.default_rng(0).random(600_011) < 0.6
    score = scored(hits, drift_every=250_003)
    assert score.mean_reward == score.best_arm_rate == hits.mean()
    assert score.final_reward == hits[-100_000:].mean()
    assert score.regret == score.regret_curve[-1] == 0.5 * (~hits).sum()
    assert score.reward_before_drifts == [hits[end - 50_000 : end].mean() for end in (250_003, 500_006)]
    assert len(score.regret_curve) <= CURVE_POINTS >= len(Score(10**12).regret_curve)


def test_recovery_needs_a_long_good_stretch_within_its_own_period():
    slow, lucky = [0] * 2000 + [1] * 3000, [0] * 2000 + [1] * 200 + [0] * 2800
    assert scored([1] * 5000 + slow + lucky + [1] * 5000, 5000).rounds_to_recover == [2750, None, 1000]
    assert scored([1] * 300, 100).rounds_to_recover == [None, None]


def test_latency_percentiles_are_within_a_percent():
    seconds, latencies = np.random.default_rng(0).lognormal(-7, 1, 50_000), Latencies()
    latencies.add(np.r_[seconds, 0, 1e9])
    for percent in (50, 99):
        assert latencies.percentile_ms(percent) == pytest.approx(np.percentile(seconds, percent) * 1e3, rel=0.01)


def test_a_setting_reaches_each_policy_that_has_it():
    settings = ["hidden_sizes=[2,3]", "max_importance_weight=inf", "min_exploration=0"]
    committee, uniform = configs_for(["neuralbandit2", "uniform"], settings)
    assert committee.policy.model_extra == {"hidden_sizes": [2, 3], "max_importance_weight": "inf"}
    assert uniform.policy.model_extra == {}
    assert committee.min_exploration == uniform.min_exploration == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--policy nope", "Unknown policy 'nope'"),
        ("--policy uniform --set gamma=0.1", "'gamma' is not a parameter of uniform"),
        ("--policy neuralbandit1 --set gamma=7", "policy.gamma"),
        ("--set gamma", "KEY=VALUE"),
        ("--set min_exploration=NaN", "min_exploration"),
        ("--drift-every 1", "30,000 drifts"),
        ("--plot curves.txt", r"\.png"),
        ("--plot no/such/folder/curves.png", "not a folder"),
        ("--url nonsense", "--url takes"),
    ],
)
def test_bad_input_names_its_cause(flags, cause):
    with pytest.raises(Invalid, match=cause):
        invoke(*flags.split())


def test_an_unknown_stream_lists_the_known_ones():
    with pytest.raises(Invalid, match="covertype-sample"):
        CliRunner().invoke(app, ["replay", "nope"], catch_exceptions=False)
