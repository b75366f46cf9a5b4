"""Each finding is provoked, and then its cause is removed."""

import msgspec
import numpy as np
import pytest

from banditd.offline.streams.covertype import ARMS, covertype_sample
from banditd.service.admin.bandits import Bandits
from banditd.service.insight.view import describe
from banditd.service.learning.status import Status
from banditd.service.settings import Settings
from support.calls import Bandit, ok
from support.service import InProcessService

DESCRIBED = [{"id": f"item-{number}", "features": {"price": number + 0.5}} for number in range(3)]


def uniform(service, **config):
    return Bandit(service).put(policy={"name": "uniform"}, **config)


def findings(bandit):
    return {finding["code"]: finding["message"] for finding in bandit.view()["findings"]}


def only_finding(bandit, code):
    return bandit.server.until(lambda: (found := findings(bandit)).keys() == {code} and found[code])


def assert_clears(bandit):
    bandit.server.until(lambda: not findings(bandit))


def visitors(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        {
            "city": f"city-{rng.integers(500)}",
            "tier": str(rng.integers(4)),
            "store_id": str(rng.integers(40)),
            "spend": rng.random(),
            "tags": ["a", "b"],
        }
        for _ in range(count)
    ]


@pytest.mark.parametrize("cure", ["on_silence", "failures"])
def test_only_successes_show_before_any_window_closes(service, cure):
    bandit = uniform(service)
    bandit.play([{}] * 60, lambda turn, arm: 1 if turn % 5 == 0 else None)
    assert "on_silence" in only_finding(bandit, "only_successes")
    if cure == "on_silence":
        ok(service.http.patch(bandit.path, json={"feedback": {"on_silence": 0}}))
        assert "12 successes" in only_finding(bandit, "earlier_successes")
        bandit.patch("?reset=true")
    else:
        bandit.play([{}] * 10)
    assert_clears(bandit)


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["uniform", "auto"])
def test_counting_silence_is_no_change_of_the_world(service, policy):
    bandit, rng = (
        Bandit(service).put(policy={"name": policy}, feedback={"window_seconds": 60}),
        np.random.default_rng(0),
    )

    def codes_after_traffic():
        for _ in range(4):
            bandit.play([{}] * 250, lambda turn, arm: 1 if rng.random() < 0.3 else None)
            service.pass_time(20)
            service.learn()
        return findings(bandit).keys()

    assert [codes_after_traffic() for _ in range(2)] == [{"only_successes"}] * 2
    bandit.patch(feedback={"on_silence": 0})
    assert [codes_after_traffic() for _ in range(3)] == [{"earlier_successes"}] * 3


@pytest.mark.parametrize(
    ("fault", "code", "advice"),
    [
        ({"rollout": 0}, "baseline_required", 'send no "baseline"'),
        ({"arms": [{"id": "red", "enabled": False}]}, "no_arms", "Enable or add an arm"),
    ],
)
def test_refused_requests_are_counted_and_named_until_one_succeeds(service, fault, code, advice):
    bandit = uniform(service)
    bandit.decide()
    bandit.patch(**fault)
    before = service.store.bandits.states([bandit.name])[bandit.name].commits
    bandit.decide_many([{}] * 10)
    assert [bandit.try_decide().status_code for _ in range(2)] == [422] * 2
    message = only_finding(bandit, "requests_refused")
    assert "12 of the last 12" in message and code in message and advice in message
    assert service.store.bandits.states([bandit.name])[bandit.name].commits == before + 1
    bandit.patch(rollout=1, arms=["red"])
    bandit.decide()
    assert_clears(bandit)
    assert bandit.stats()["refused"] == 12 and bandit.patch("?reset=true")["stats"]["refused"] == 0


@pytest.mark.slow
def test_refusals_add_up_over_deciders_and_show_while_some_requests_succeed(service, module_location):
    bandit = uniform(service, rollout=0.5)
    with InProcessService(module_location) as other:
        for each in (service, other, service):
            Bandit(each, bandit.name).decide_many([{}] * 5)
            each.learn()
            bandit.decide_many([{}] * 5, baseline="red")
    assert "15 of the last 25" in findings(bandit)["requests_refused"] and bandit.stats()["refused"] == 15
    bandit.decide_many([{}] * 100, baseline="red")
    bandit.try_decide()
    assert_clears(bandit)


def test_only_purchases_show_once_windows_close(service):
    bandit = uniform(service, reward_range=[0, 100], feedback={"window_seconds": 60})
    bandit.play([{}] * 60, lambda turn, arm: turn + 1 if turn % 10 == 0 else None)
    service.pass_time(61)
    assert "Only successes" in only_finding(bandit, "only_successes")


@pytest.mark.parametrize("on_silence", ["ignore", 0])
def test_no_rewards(service, on_silence):
    bandit = uniform(service, feedback={"on_silence": on_silence, "window_seconds": 60})
    bandit.decide_many([{}] * 999)
    service.pass_time(61)
    assert bandit.settled()["findings"] == []
    bandit.decide()
    service.pass_time(61)
    assert "1,000 outcomes" in only_finding(bandit, "no_rewards")
    ok(service.http.patch(bandit.path, json={"feedback": {"window_seconds": 600}}))
    bandit.reward(bandit.decide(), 1)
    assert_clears(bandit)


def test_deferred_decisions_that_only_clicks_activate(service):
    bandit = uniform(service, feedback={"on_silence": 0, "window_seconds": 60})
    bandit.play([{}] * 100, lambda turn, arm: 1 if turn % 4 == 0 else None, deferred=True)
    service.pass_time(61)
    bandit.settled()
    assert "25 outcomes counted only" in only_finding(bandit, "never_activated")
    ok(service.http.post("/activate", json={"decision_id": bandit.decide(deferred=True)["decision_id"]}))
    service.pass_time(61)
    assert bandit.settled()["findings"] == []


def test_late_rewards(service):
    bandit = uniform(service, feedback={"window_seconds": 60})
    decisions = bandit.decide_many([{}] * 10)
    service.pass_time(61)
    bandit.wait_for(expired=10)
    bandit.reward_many(decisions, [1] * 10)
    assert "10 of the last 10" in only_finding(bandit, "late_rewards")
    ok(service.http.patch(bandit.path, json={"feedback": {"window_seconds": 600}}))
    assert_clears(bandit)


def test_clipped_rewards(service):
    bandit = uniform(service)
    bandit.play([{}] * 200, lambda turn, arm: 25 * (turn % 2))
    assert "[0, 1]" in only_finding(bandit, "clipped_rewards")
    for _ in range(2):
        bandit.settled()
        bandit.play([{}] * 200)
    assert_clears(bandit)


@pytest.mark.parametrize(
    ("code", "name", "value_of"),
    [
        ("id_feature", "session", lambda turn: f"secret-{turn}"),
        ("id_feature", "user_id", lambda turn: 77_700_000 + turn),
        ("numbers_as_strings", "price", lambda turn: f"777{turn}.5"),
        ("numbers_as_strings", "age", lambda turn: f"777{turn % 30}"),
    ],
)
def test_a_faulty_feature_is_named_without_its_values_before_any_reward(service, code, name, value_of):
    bandit = uniform(service)
    bandit.decide_many([{"visit": {name: value_of(turn)}, "country": "FR"} for turn in range(100)])
    message = only_finding(bandit, code)
    assert f"'visit.{name}'" in message and not any(text in message for text in ("country", "secret", "777"))
    bandit.decide_many([{"country": "FR"}] * 120)
    assert_clears(bandit)


def test_arm_features_for_a_policy_that_ignores_them(service):
    bandit = uniform(service)
    bandit.decide_many([{}] * 5, arms=DESCRIBED)
    assert "auto" in only_finding(bandit, "arm_features_ignored")
    bandit.decide_many([{}] * 60)
    assert_clears(bandit)


def test_quoted_numbers_among_arm_features(service):
    bandit = uniform(service, arms=[{"id": number, "features": {"price": f"{number}.5"}} for number in range(3)])
    bandit.play([{}] * 60)
    assert "the arm feature 'price'" in service.until(lambda: findings(bandit).get("numbers_as_strings"))


def test_a_learner_that_does_not_run(service):
    bandit = uniform(service)
    decision = bandit.decide()
    assert not findings(bandit)
    service.pass_time(11)
    ((code, message),) = findings(bandit).items()
    assert code == "learner_behind" and "seconds behind" in message
    assert bandit.view()["activity"]["learner_lag_seconds"] >= 10
    bandit.reward(decision, 1)
    assert_clears(bandit)


def test_a_learner_stopped_by_an_error(store):
    bandits = Bandits(store, Settings())
    bandits.create_missing({})
    state = bandits.state("default")._replace(status=msgspec.json.encode(Status(error="The log has a gap.")))
    (finding,) = describe(store, state, bandits.catalogues.of(state), state.now).findings
    assert finding.code == "learner_behind" and "The log has a gap." in finding.message


@pytest.mark.parametrize("policy", ["auto", "epsilon-greedy"])
@pytest.mark.slow
def test_the_world_changed(service, policy):
    bandit = Bandit(service).put(policy={"name": policy})

    def visit(best):
        bandit.play([{}] * 50, lambda turn, arm: int(arm == best))
        findings = bandit.settled()["findings"]
        bandit.wait_until_served()
        return {finding["code"] for finding in findings}

    assert not any(visit("red") for _ in range(12))
    assert any(visit("blue") == {"world_changed"} for _ in range(6))
    assert any((bandit.play([{}] * 500), not bandit.settled()["findings"])[1] for _ in range(40))


@pytest.mark.slow
def test_auto_notices_a_change_for_the_better_too(service):
    bandit = Bandit(service).put()
    for _ in range(8):
        bandit.play([{}] * 100, lambda turn, arm: int(turn % 10 == 0))
        assert bandit.settled()["findings"] == []
    bandit.play([{}] * 300, lambda turn, arm: int(turn % 10 != 0))
    assert "adapts by itself" in only_finding(bandit, "world_changed")


def test_healthy_clicks_show_none(service):
    bandit = uniform(service, feedback={"on_silence": 0, "window_seconds": 60})
    bandit.play(visitors(1000), lambda turn, arm: 1 if turn % 50 == 0 else None)
    service.pass_time(61)
    view = bandit.settled()
    assert view["findings"] == []
    assert view["activity"]["rewarded_share"] == view["stats"]["mean_reward"] == 0.02


@pytest.mark.slow
@pytest.mark.parametrize("reward_of", [lambda turn, arm: 1, lambda turn, arm: (turn % 9 + 1) / 10])
def test_successes_are_healthy_where_every_outcome_is_reported(service, reward_of):
    bandit = Bandit(service).put(arms=DESCRIBED)
    bandit.play(visitors(400), reward_of)
    assert bandit.settled()["findings"] == []


@pytest.mark.slow
def test_auto_on_covertype_shows_none_and_beats_its_baseline(service):
    bandit, reader = Bandit(service).put(arms=ARMS, rollout=0.7), covertype_sample().open(seed=0)
    for _ in range(30):
        rounds = reader.take(200)
        bandit.play(
            rounds.contexts,
            lambda turn, arm, paid=rounds.rewards: paid[turn, ARMS.index(arm)],
            baseline="aspen",
        )
        view = bandit.settled()
        assert view["findings"] == []
        bandit.wait_until_served()
    lift, points = view["lift"]["baseline"], view["activity"]["reward_over_time"]
    assert 0.2 < lift["low"] < lift["value"] < lift["high"] < 0.9 and "earns more" in lift["verdict"]
    assert lift["outcomes"] == sum(point["outcomes"] for point in points) == 6000
    assert view["lift"]["uniform"]["measurable"]
    assert sum(view["activity"]["arm_shares"].values()) == pytest.approx(1, abs=0.001)


@pytest.mark.parametrize("on_silence", [0, "ignore"])
def test_rewards_that_have_stopped(service, on_silence):
    bandit = uniform(service, feedback={"on_silence": on_silence, "window_seconds": 60})
    bandit.play([{}] * 200)
    bandit.decide_many([{}] * 1000)
    service.pass_time(120)
    service.learn()
    assert "last 1,000 outcomes" in findings(bandit)["rewards_stopped"]
    bandit.play([{}] * 2)
    service.learn()
    assert "rewards_stopped" not in findings(bandit)


def test_deferred_slates_that_only_clicks_activate(service):
    bandit = uniform(service, feedback={"on_silence": 0, "window_seconds": 60})
    for slate in bandit.decide_many([{}] * 60, slots=3, deferred=True)[:15]:
        bandit.reward(slate, 1, slot=0)
    service.pass_time(120)
    assert "45 outcomes counted only" in only_finding(bandit, "never_activated")


@pytest.mark.parametrize(
    ("aggregate", "rewards", "clipped", "learned"),
    [("sum", [80, 80], 1, 100), ("sum", [100, -40], 0, 60), ("max", [100, -40], 0, 100), ("max", [150, 120], 1, 100)],
)
def test_clipping_is_judged_on_what_is_learned(service, aggregate, rewards, clipped, learned):
    bandit = uniform(service, reward_range=[0, 100], feedback={"aggregate": aggregate, "window_seconds": 60})
    decision = bandit.decide()
    assert [bandit.reward(decision, reward) for reward in rewards] == [{"status": "accepted"}] * 2
    service.pass_time(120)
    stats = bandit.wait_for(learned=1)
    assert (stats["clipped"], stats["mean_reward"]) == (clipped, learned)
