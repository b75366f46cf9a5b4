"""A call that is sent again, or decided again, counts once."""

import threading

import pytest
import redis

from support.calls import Bandit, ok, refusal
from support.service import InProcessService

WEEK = 7 * 86_400


@pytest.fixture
def shop(service):
    feedback = {"on_silence": 0, "aggregate": "sum"}
    return Bandit(service).put(objective={"revenue": 1}, reward_range=[0, 500], feedback=feedback)


def order(shop, reward_id="order-1", **address):
    return shop.report(metrics={"revenue": 59}, reward_id=reward_id, **address or {"unit": "u1"})


def revenue_of(shop):
    shop.server.pass_time(610)
    shop.server.learn()
    return sum(row["reward"] for row in shop.outcomes())


@pytest.mark.slow
def test_a_change_of_settings_amid_a_burst_logs_each_decision_once(empty_location, monkeypatch):
    def change_after_the_first_commit(*arguments, **options):
        result = execute(*arguments, **options)
        if not changed and looking.acquire(blocking=False):
            if elsewhere.stats()["decisions"]:
                changed.append(elsewhere.patch(min_exploration=0.5))
            looking.release()
        return result

    execute, looking, changed = redis.Redis.execute_command, threading.Lock(), []
    with empty_location("redis") as location, InProcessService(location) as one, InProcessService(location) as other:
        bandit = Bandit(one).put(arms=[{"id": "ad", "budget": {"limit": 10_000}}])
        elsewhere = Bandit(other, bandit.name)
        monkeypatch.setattr(redis.Redis, "execute_command", change_after_the_first_commit)
        responses = one.at_once("/decide/batch", [{"requests": [{"bandit": bandit.name}] * 20}] * 100)
        assert changed and all(each["logged"] for response in responses for each in ok(response)["results"])
        assert (bandit.stats()["decisions"], bandit.arms()["ad"]["spent"]) == (2000, 2000)


def test_an_order_sent_again_after_the_units_next_decision_counts_once(shop):
    shop.decide(unit="u1")
    first = order(shop)
    shop.decide(unit="u1")
    assert [first, order(shop), order(shop, "order-2")] == ["accepted", "duplicate", "accepted"]
    assert revenue_of(shop) == 2 * 59


def test_an_order_sent_by_id_and_again_by_unit_counts_once(shop):
    order(shop, decision_id=shop.decide(unit="u1")["decision_id"])
    shop.decide(unit="u1")
    assert (order(shop), revenue_of(shop)) == ("duplicate", 59)


def test_an_order_is_remembered_for_a_week_with_no_open_decision(service, shop):
    shop.decide(unit="u1")
    order(shop)
    service.pass_time(WEEK - 60)
    service.learn()
    assert [order(shop), order(shop, "order-2")] == ["duplicate", "unmatched"]


def test_an_order_that_was_unmatched_may_be_sent_again(shop):
    assert order(shop) == "unmatched"
    shop.decide(unit="u1")
    assert order(shop) == "accepted"


def test_one_order_may_pay_for_several_arms_and_bring_another_metric(shop):
    for arm in "red", "blue":
        shop.decide(unit="u1", arms=[arm])
    statuses = [order(shop, unit="u1", arm=arm) for arm in ("red", "blue", "red")]
    assert statuses == ["accepted", "accepted", "duplicate"]
    assert shop.report(unit="u1", arm="red", metrics={"revenue": 59, "margin": 9}, reward_id="order-1") == "accepted"
    assert revenue_of(shop) == 2 * 59
    assert [row["metrics"].get("margin") for row in shop.outcomes()] == [9, None]


@pytest.mark.parametrize("change", [{"budget": {"limit": 1}}, {"enabled": False}], ids=["spent", "paused"])
def test_a_retry_gets_its_first_answer_once_its_arm_is_off_the_offer(service, change):
    bandit = Bandit(service).put(arms=[{"id": "ad", "budget": {"limit": 5}}])
    first = bandit.decide({"page": 1}, decision_id="own")
    bandit.edit({"id": "ad", **change})
    service.learn()
    assert refusal(bandit.try_decide())[1] == "no_arms"
    assert bandit.decide({"page": 1}, decision_id="own") == first
    assert refusal(bandit.try_decide({"page": 2}, arms=["other"], decision_id="own"))[1] == "decision_id_in_use"
    assert (bandit.stats()["decisions"], bandit.arms()["ad"]["spent"]) == (1, 1)


def test_a_retry_of_a_repeat_gets_the_repeat_and_its_id_takes_a_reward(service):
    bandit = Bandit(service).put(sticky_seconds=3600)
    first, repeat = bandit.decide(unit="u1"), bandit.decide(unit="u1", decision_id="own")
    bandit.patch(sticky_seconds=0)
    assert bandit.decide(unit="u1", decision_id="own") == repeat == first | {"repeat": True}
    assert bandit.report(decision_id="own", reward=1) == "accepted"
    assert [row["id"] for row in bandit.outcomes()] == [first["decision_id"]]


def test_a_unit_remembers_two_hundred_orders_whatever_metrics_each_has(service):
    bandit = Bandit(service).put(feedback={"aggregate": "sum"})
    order = {"bandit": bandit.name, "unit": "u1", "metrics": {"purchase": 1, "revenue": 59}}
    requests = [order | {"reward_id": f"order-{at}"} for at in range(200)]
    for status in "accepted", "duplicate":
        bandit.decide(unit="u1")
        results = service.http.post("/reward/batch", json={"requests": requests}).json()["results"]
        assert results == [{"status": status}] * 200


def test_silence_keeps_its_value_under_a_weight_on_the_plain_reward(service):
    bandit = Bandit(service).put(objective={"reward": 3}, reward_range=[-5, 5], feedback={"on_silence": -1})
    bandit.decide()
    service.pass_time(610)
    assert (bandit.settled()["stats"]["mean_reward"], bandit.outcomes()[0]["reward"]) == (-1, -1)
