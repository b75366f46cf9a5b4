"""`banditd.Bandit` follows the service's rules for metrics, budgets and units."""

import pytest

from banditd import Bandit
from support.calls import ARMS


def test_two_metrics_in_two_calls_are_both_accepted_as_on_a_server(bandit):
    local, sent = Bandit(ARMS), [{"click": 1}, {"revenue": 59}, {"click": 1}]
    made, served = local.decide(), bandit.decide()
    statuses = [local.reward(made, metrics=metrics) for metrics in sent]
    assert statuses == [bandit.send("reward", served, metrics=metrics) for metrics in sent]
    assert statuses == ["accepted", "accepted", "duplicate"]


def test_an_objective_whose_metrics_come_in_two_calls_is_learned_as_their_sum():
    def scores(*calls):
        bandit = Bandit(["a"], seed=0, policy={"name": "thompson"}, objective={"click": 0.25, "sale": 0.5})
        for made in bandit.decide_many([{}] * 20):
            for metrics in calls:
                bandit.reward(made, metrics=metrics)
        return bandit.decide().scores["a"]

    assert scores({"click": 1}, {"sale": 1}) == scores({"click": 1, "sale": 1}) > 0.6


def test_a_batch_does_not_overshoot_a_budget():
    bandit = Bandit([{"id": "ad", "value": 100, "budget": {"limit": 7}}, "house"], seed=0)
    assert [each.arm for each in bandit.decide_many([{}] * 100)].count("ad") == bandit.spent()["ad"] == 7
    bandit.edit_arms(upsert=[{"id": "ad", "budget": {"limit": 9}}], remove=["house"])
    assert [bandit.decide().arm for _ in range(2)] == ["ad"] * 2
    with pytest.raises(ValueError, match="arm"):
        bandit.decide()


def test_a_batch_that_is_refused_spends_nothing():
    bandit = Bandit([{"id": "ad", "budget": {"limit": 7}}], sticky_seconds=60)
    with pytest.raises(ValueError, match="twice"):
        bandit.decide_many([{"unit": "u1"}, {"arms": ["a", "a"]}])
    assert (bandit.spent(), bandit.decide(unit="u1").repeat) == ({"ad": 0}, False)


def test_a_metric_is_spent_once_and_a_repeat_is_free():
    arms = [{"id": "paid", "budget": {"limit": 5, "of": "cost"}}, {"id": "shown", "budget": {"limit": 5}}]
    bandit = Bandit(arms, sticky_seconds=60)
    for decision in [bandit.decide(unit="u1", slots=2) for _ in range(3)]:
        bandit.reward(decision, metrics={"cost": 6}, arm="paid")
    assert bandit.spent() == {"paid": 6, "shown": 1}
    assert list(bandit.decide().probabilities) == ["shown"]


def test_a_purchase_after_login_goes_once_to_what_the_cookie_clicked():
    arms = [{"id": arm, "budget": {"limit": 1000, "of": "revenue"}} for arm in ARMS]
    bandit = Bandit(arms)
    bandit.reward(bandit.decide({}, ["red"], unit="cookie"), metrics={"click": 1})
    bandit.decide({}, ["blue"], unit="ann")
    order = {"metrics": {"revenue": 59}, "after": "click", "reward_id": "order-1"}
    assert bandit.reward(unit="ann", **order) == "unmatched"
    bandit.merge("ann", "cookie")
    assert bandit.reward(unit="ann", **order) == "accepted"
    bandit.reward(bandit.decide({}, ["green"], unit="ann"), metrics={"click": 1})
    assert bandit.reward(unit="ann", **order) == "duplicate"
    assert bandit.spent() == {"red": 59, "green": 0, "blue": 0}


def test_a_merge_passes_on_a_sticky_arm():
    bandit = Bandit(ARMS, sticky_seconds=60)
    first = bandit.decide(unit="cookie")
    bandit.merge("ann", "cookie")
    again = bandit.decide(unit="ann")
    assert (again.arm, again.repeat, bandit.decide(unit="cookie").repeat) == (first.arm, True, False)
    with pytest.raises(ValueError, match="itself"):
        bandit.merge(7, "7")
