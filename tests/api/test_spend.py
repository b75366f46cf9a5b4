"""What a budget is charged, and what it is given back."""

import pytest

from support.calls import Bandit, refusal

AD = {"id": "ad", "budget": {"limit": 2}}


@pytest.fixture
def ads(service):
    return Bandit(service).put(arms=[AD], sticky_seconds=3600)


def spent(bandit):
    return [arm["spent"] for arm in bandit.arms().values()]


def test_a_voided_decision_gives_its_impression_back(service, ads):
    voided, _ = ads.decide_many([None] * 2, deferred=True)
    assert refusal(ads.try_decide())[1] == "no_arms"
    assert [ads.send("void", voided) for _ in range(2)] == ["accepted", "duplicate"]
    assert spent(ads) == [1]
    service.learn()
    assert ads.decide()["arm"] == "ad"
    service.pass_time(610)
    service.learn()
    assert spent(ads) == [1]


def test_a_decision_that_is_never_activated_gives_its_impression_back(service, ads):
    shown, _ = ads.decide_many([None] * 2, deferred=True)
    ads.send("activate", shown)
    service.learn()
    assert spent(ads) == [2]
    service.pass_time(610)
    service.learn()
    assert spent(ads) == [1]
    assert ads.decide()["arm"] == "ad"


def test_a_voided_slate_keeps_the_impression_of_its_rewarded_slot(service):
    ads = Bandit(service).put(arms=[AD, AD | {"id": "other"}])
    row = ads.decide(slots=2)
    ads.reward(row, 1, arm="other")
    ads.send("void", row)
    assert spent(ads) == [0, 1]


@pytest.mark.parametrize("deferred", [False, True])
def test_a_sticky_unit_costs_one_impression_over_many_windows(service, ads, deferred):
    ads.decide(unit="u1", deferred=deferred)
    for _ in range(3):
        service.pass_time(610)
        service.learn()
        assert ads.decide(unit="u1")["repeat"]
    assert (spent(ads), ads.stats()["decisions"]) == ([1], 4)


def test_a_metric_that_comes_while_its_arm_is_removed_is_spent(service):
    ad = {"id": "ad", "budget": {"limit": 100, "of": "cost"}}
    ads = Bandit(service).put(arms=[ad])
    made = ads.decide()
    ads.edit(remove=["ad"])
    assert ads.send("reward", made, metrics={"cost": 5}) == "accepted"
    ads.edit(ad)
    assert spent(ads) == [5]
