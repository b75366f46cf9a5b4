"""GET /bandits/{name}/report, and the influences of a preview."""

import numpy as np
import pytest

from banditd.policies.registry import POLICIES
from support.calls import ARMS, Bandit, refusal

UNIFORM = {"name": "uniform"}
BEST = {"phone": "red", "desktop": "blue"}


def by_arm(part):
    return {arm["arm"]: arm for arm in part["arms"]}


def play_devices(bandit, rounds, **fields):
    rng = np.random.default_rng(0)
    for _ in range(rounds // 300):
        contexts = [
            {"device": [*BEST][rng.integers(2)], "user": {"age": int(rng.integers(18, 80))}} for _ in range(300)
        ]
        bandit.play(contexts, lambda turn, arm, seen=contexts: int(arm == BEST[seen[turn]["device"]]), **fields)
        bandit.settled()
        bandit.wait_until_served()


@pytest.mark.slow
def test_it_names_the_winner_of_each_segment_and_corrects_a_flattering_mean(service):
    bandit = Bandit(service).put(min_exploration=0.2)
    play_devices(bandit, 1500)
    report = bandit.learned(by="device")
    assert {each["segment"]: each["best_arm"] for each in report["segments"]} == BEST
    assert (report["outcomes"], report["best_arm"]) == (1500, None)
    red = by_arm(report)["red"]
    assert red["if_always_shown"]["low"] < 0.5 < red["if_always_shown"]["high"] < red["mean"]
    assert report["importance"] == [
        {"feature": "device", "value": pytest.approx(0.5, abs=0.08)},
        {"feature": "user.age", "value": pytest.approx(0, abs=0.02)},
    ]
    assert report["example_context"]["device"] in BEST and 30 < report["example_context"]["user"]["age"] < 70
    ages = bandit.learned(by="user.age")["segments"]
    assert ages[0]["segment"].startswith("under ") and ages[-1]["segment"].endswith(" or more")
    assert [each["outcomes"] for each in ages] == pytest.approx([375] * 4, abs=130)
    influence, *others = bandit.preview({"device": "phone", "user": {"age": 40}})["influences"]
    assert influence["feature"] == "device" and all(influence["value"] > 3 * abs(each["value"]) for each in others)


@pytest.mark.slow
def test_each_test_of_headlines_has_its_own_winner(service):
    bandit = Bandit(service).put(policy=UNIFORM)
    for story, (lowest, highest) in enumerate([(0, 0.3), (0.6, 1), (0.5, 0.5)]):
        rates = {f"{story}-plain": lowest, f"{story}-bold": highest}
        bandit.play([None] * 300, lambda _, arm, rates=rates: rates[arm], arms=list(rates))
    bandit.settled()
    report = bandit.learned()
    assert {each["arms"][0]: each["best_arm"] for each in report["groups"]} == {
        "0-plain": "0-bold",
        "1-plain": "1-bold",
        "2-plain": None,
    }
    assert report["best_arm"] is None
    one = bandit.learned(arm="0-plain")
    assert (one["best_arm"], one["outcomes"], one["arm_count"]) == ("0-bold", 300, 2)
    assert len(bandit.learned(limit=1)["arms"]) == 1


def test_it_outlives_the_log_and_can_be_cut_by_time(service):
    bandit = Bandit(service).put(policy=UNIFORM)
    bandit.play([None] * 200, lambda *_: 0)
    bandit.settled()
    service.pass_time(3 * 86_400)
    bandit.play([None] * 100, lambda *_: 1)
    since = bandit.settled()["activity"]["reward_over_time"][-1]["time"]
    recent = bandit.learned(since=since)
    assert (bandit.learned()["outcomes"], recent["outcomes"]) == (300, 100)
    assert {arm["mean"] for arm in recent["arms"]} == {1}
    assert bandit.learned(since="2999-01-01T00:00:00")["arms"] == []


@pytest.mark.slow
def test_a_metric_that_comes_late_counts_and_a_new_objective_covers_the_past(service):
    bandit = Bandit(service).put(policy=UNIFORM, objective={"click": 1}, metrics=["revenue"])
    decisions = bandit.decide_many([{"device": "phone"}] * 90)
    for each in decisions:
        bandit.report(decision_id=each["decision_id"], metrics={"click": int(each["arm"] == "red")})
    bandit.settled()
    for each in decisions:
        bandit.report(decision_id=each["decision_id"], metrics={"revenue": 50 * (each["arm"] == "blue")})
    service.learn()
    revenue = bandit.learned(metric="revenue", by="device")
    assert (bandit.learned()["best_arm"], revenue["best_arm"], revenue["outcomes"]) == ("red", "blue", 90)
    assert by_arm(revenue["segments"][0])["blue"]["mean"] == 50
    bandit.patch("?retrain=true", objective={"click": -1, "revenue": 0.01}, reward_range=[-1, 1])
    service.learn()
    assert {arm: each["mean"] for arm, each in by_arm(bandit.learned()).items()} == pytest.approx(
        {"red": -1, "green": 0, "blue": 0.5}
    )


def test_later_slots_count_as_shown_and_worth_is_a_metric(service):
    bandit = Bandit(service).put(arms=[{"id": arm, "value": 4, "cost": 1} for arm in ARMS], feedback={"on_silence": 1})
    bandit.decide_many([None] * 50, slots=3)
    service.pass_time(601)
    bandit.settled()
    assert {(arm["shown"], arm["mean"]) for arm in bandit.learned(metric="worth")["arms"]} == {(50, 3)}


def test_a_rare_value_is_not_named_and_a_missing_one_is_a_segment(bandit):
    bandit.play([{"who": "staff"}] * 30 + [{"who": "ann@example.com"}] * 5 + [{}] * 7)
    bandit.settled()
    segments = {each["segment"]: each["outcomes"] for each in bandit.learned(by="who")["segments"]}
    assert segments == {"staff": 30, "(other)": 5, "(missing)": 7}


def test_a_mistyped_question_is_told_what_there_is(service, bandit):
    assert bandit.learned(by="device")["arms"] == []
    bandit.play([{"device": "phone"}])
    bandit.settled()
    for question, hint in ({"by": "devise"}, "'device'"), ({"metric": "sales"}, "'objective'"), ({"arm": "x"}, "'x'"):
        status, _, message = refusal(service.http.get(f"{bandit.path}/report", params=question))
        assert status == 422 and hint in message
    assert refusal(service.http.get("/bandits/absent/report"))[0] == 404


def test_long_ids_stay_apart_and_equal_rewards_give_a_lift_of_zero(service):
    arms = ["x" * 100 + end for end in "ab"]
    bandit = Bandit(service).put(arms=arms, policy=UNIFORM)
    bandit.play([None] * 200, lambda *_: 0.1)
    view = bandit.settled()
    assert view["activity"]["arm_shares"].keys() == set(arms)
    assert view["lift"]["uniform"]["value"] == 0


def test_a_policy_behind_its_baseline_has_a_finding(service):
    bandit = Bandit(service).put(policy=UNIFORM, rollout=0.5)
    bandit.play([None] * 900, lambda _, arm: int(arm == "red"), baseline="red")
    assert [finding["code"] for finding in bandit.settled()["findings"]] == ["losing_to_baseline"]


def test_influences_do_not_depend_on_the_order_of_the_arms(service):
    bandit = Bandit(service).put(policy={"name": "linucb"})
    play_devices(bandit, 600)
    first, second = (bandit.preview({"device": "desktop"}, arms=arms)["influences"] for arms in (ARMS, ARMS[::-1]))
    assert first == [{"feature": "device", "value": pytest.approx(second[0]["value"], abs=1e-4)}]
    assert first[0]["value"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("policy", POLICIES)
def test_every_policy_previews_and_reports_on_odd_contexts(service, policy):
    bandit = Bandit(service).put(policy={"name": policy}, arms=list(map(str, range(12))))
    contexts = [None, ["a", "b"], [1, 2], {"": "", "x": -1e308, "v": [0.5] * 70, "y": [{"z": True}]}]
    bandit.play(contexts * 20)
    bandit.settled()
    bandit.wait_until_served()
    assert all(len(bandit.preview(context)["influences"]) <= 4 for context in contexts)
    assert bandit.learned()["outcomes"] == 80


def test_the_plain_reward_stays_apart_from_an_objective_that_weighs_it(service):
    bandit = Bandit(service).put(policy=UNIFORM, objective={"reward": 2}, reward_range=[0, 4])
    bandit.play([None] * 30, lambda *_: 1)
    bandit.settled()
    assert {arm["mean"] for arm in bandit.learned(metric="reward")["arms"]} == {1}
    bandit.patch("?retrain=true", objective={"reward": 3})
    service.learn()
    assert {arm["mean"] for arm in bandit.learned()["arms"]} == {3}


def test_what_one_unit_keeps_sending_is_not_named(bandit):
    bandit.play([{"who": "ann@example.com"}] * 30, unit="ann")
    for visitor in range(25):
        bandit.play([{"who": "guest"}], unit=visitor)
    bandit.settled()
    assert [each["segment"] for each in bandit.learned(by="who")["segments"]] == ["guest", "(other)"]


def test_a_dotted_name_and_a_nested_one_are_one_feature(bandit):
    bandit.play([{"device.os": "ios"}, {"device": {"os": "ios"}}] * 15)
    bandit.settled()
    assert [(each["segment"], each["outcomes"]) for each in bandit.learned(by="device.os")["segments"]] == [("ios", 30)]
