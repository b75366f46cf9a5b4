"""`goal: decide`, through `Bandit` and through the simulations of the benchmark."""

from collections import Counter

import numpy as np
import pytest

from banditd import Bandit
from banditd.engine.model.contests import Contests, Drawn
from banditd.records.config import BanditConfig
from loadtest.quality.winners import EQUAL, World, by_auto, contested, evenly, reports


def play(bandit, rates, looks, seed=0, **request):
    rng = np.random.default_rng(seed)
    for _ in range(looks):
        made = bandit.decide_many([request] * 100)
        bandit.reward_many(made, [float(rng.random() < rates[each.arm]) for each in made], slots=[0] * 100)
        if bandit.experiment()["state"] != "running":
            break
    return bandit.experiment()


@pytest.mark.slow
def test_a_bandit_samples_until_a_winner_is_proven_and_then_earns(tmp_path):
    rates, bandit = {"a": 0.3, "b": 0.22, "c": 0.02}, Bandit(["a", "b", "c"], goal="decide", seed=0)
    assert bandit.experiment() is None
    assert list(bandit.decide().probabilities.values()) == pytest.approx([1 / 3] * 3)
    early = play(bandit, rates, 6)
    assert (early["state"], sorted(early["contenders"]), early["best_arm"]) == ("running", ["a", "b"], None)
    assert f"About {early['outcomes_needed']:,} more" in early["verdict"]
    assert list(bandit.decide().probabilities.values()) == pytest.approx([0.5, 0.5, 0], abs=0.001)

    bandit.save(tmp_path / "model")
    bandit = Bandit.load(tmp_path / "model", seed=1)
    assert bandit.experiment() == early
    final = play(bandit, rates, 100, seed=1)
    assert (final["state"], final["best_arm"], final["outcomes_needed"]) == ("proven", "a", None)
    assert bandit.decide().probabilities["a"] > 0.9


@pytest.mark.slow
def test_equal_arms_end_as_too_close_to_matter():
    final = play(Bandit(["a", "b"], goal="decide", policy={"name": "thompson"}, seed=0), {"a": 0.5, "b": 0.5}, 200)
    assert (final["state"], final["best_arm"]) == ("too_close", None)
    assert "within 10% of" in final["verdict"]


def feed(contests, rng, count, rates, share_of_a=0.5, **settings):
    shares = {"a": share_of_a, "b": 1 - share_of_a}
    arms = rng.choice(list(shares), count, p=list(shares.values())).tolist()
    drawn = [Drawn(("a", "b"), arm, shares[arm], float(rng.random() < rates[arm]), None) for arm in arms]
    contests.add(drawn, BanditConfig(**settings))
    return contests.latest()


def test_a_lower_min_effect_reopens_a_contest_that_was_too_close():
    contests, rng, rates = Contests(), np.random.default_rng(0), {"a": 0.5, "b": 0.5}
    assert feed(contests, rng, 3000, rates, min_effect=0.3)["state"] == "too_close"
    assert "within 30% of" in feed(contests, rng, 1, rates, min_effect=0.5)["verdict"]
    assert feed(contests, rng, 1, rates, min_effect=0.01)["state"] == "running"
    assert sorted(contests.to_sample("ab")) == ["a", "b"]


@pytest.mark.slow
def test_the_forecast_holds_where_a_rollout_gives_the_leader_little_traffic():
    rates, forecasts, taken = {"a": 0.3, "b": 0.38}, [], []
    for seed in range(15):
        contests, rng = Contests(), np.random.default_rng(seed)
        now = feed(contests, rng, 3000, rates, 0.95)
        forecasts.append(now["outcomes_needed"] or 0)
        while now["state"] == "running":
            now = feed(contests, rng, 500, rates, 0.95)
        taken.append(now["outcomes"] - 3000)
    assert 1 / 3 < np.median(forecasts) / np.median(taken) < 3


@pytest.mark.parametrize("floor", [0, 0.1])
def test_an_arm_that_never_earns_is_beaten_although_units_repeat(floor):
    contests, rng = Contests(), np.random.default_rng(0)
    arms, units = rng.choice(["a", "b"], 2000).tolist(), rng.integers(500, size=2000).tolist()
    rewards = [floor + (arm == "a" and rng.random() < 0.3) for arm in arms]
    contests.add(list(map(Drawn, [("a", "b")] * 2000, arms, [0.5] * 2000, rewards, units)), BanditConfig())
    assert contests.latest()["best_arm"] == "a"


def test_the_winner_is_the_arm_that_is_worth_most():
    bandit = Bandit([{"id": "cheap", "value": 1}, {"id": "dear", "value": 4}], goal="decide", seed=0)
    assert play(bandit, {"cheap": 0.5, "dear": 0.3}, 100)["best_arm"] == "dear"


def test_pausing_a_loser_keeps_the_evidence_and_a_new_arm_starts_afresh():
    rates, bandit = {"a": 0.6, "b": 0.1, "c": 0.1, "d": 0.9}, Bandit(list("abc"), goal="decide", seed=0)
    assert play(bandit, rates, 100)["best_arm"] == "a"
    bandit.edit_arms(remove=["c"])
    assert bandit.decide().probabilities["a"] > 0.9
    bandit.edit_arms(upsert=["d"])
    assert bandit.decide().probabilities["d"] == pytest.approx(1 / 3)
    assert play(bandit, rates, 100)["best_arm"] == "d"


@pytest.mark.slow
def test_only_the_first_slot_is_contested_and_every_propensity_is_true():
    bandit = Bandit(list("abcd"), goal="decide", policy={"name": "thompson"}, seed=0)
    request = {"slots": 2, "exclude": [["d"]]}
    play(bandit, {"a": 0.5, "b": 0.5, "c": 0.0}, 5, **request)
    made = bandit.decide_many([request] * 4000)
    assert list(made[0].probabilities.values()) == pytest.approx([0.5, 0.5, 0, 0], abs=0.001)
    after_a = [each.slate[1] for each in made if each.arm == "a"]
    for arm, shown in Counter(arm for arm, _ in after_a).items():
        stated = np.mean([chance for own, chance in after_a if own == arm])
        assert shown / len(after_a) == pytest.approx(stated, abs=0.04)


def test_mixes_of_arms_that_never_recur_are_left_to_the_policy():
    rng, contests = np.random.default_rng(0), Contests()
    offers = [tuple(map(str, rng.permutation(40)[:10])) for _ in range(200)]
    contests.add([Drawn(arms, arms[0], 0.1, 0.0, None) for arms in offers[:-1]], BanditConfig())
    assert not contests.to_sample(offers[-1])
    assert contests.to_sample(("new", "newer"))


@pytest.mark.slow
def test_decide_finds_the_best_of_three_and_saves_traffic_among_ten():
    assert [contested(World([0.06, 0.04, 0.03], 20_000), seed)[0] for seed in range(20)].count("arm0") >= 19
    ten = World([0.12, 0.08] + [0.05] * 8, 100_000)
    own, even = (sum(contested(ten, seed, is_even=is_even)[1] for seed in range(10)) for is_even in (False, True))
    assert own <= 0.6 * even


@pytest.mark.slow
@pytest.mark.parametrize("world", EQUAL)
def test_watching_equal_arms_seldom_names_a_winner(world):
    world = EQUAL[world]._replace(rounds=3000)
    assert sum(bool(contested(world, seed)[0]) for seed in range(40)) <= 2
    for chooser, runs in (evenly, 20), (by_auto, 3):
        named = [any(report["best_arm"] for report in reports(world, chooser, seed)) for seed in range(runs)]
        assert np.mean(named) <= 0.05


@pytest.mark.slow
def test_the_belief_is_firm_long_before_there_is_proof():
    *_, report = reports(World([0.3, 0.15, 0.15], 3000), by_auto, 0)
    chances = {arm["arm"]: arm["chance_best"] for arm in report["arms"]}
    assert report["best_arm"] is None
    assert chances["arm0"] > 0.9
    assert sum(chances.values()) == pytest.approx(1)
