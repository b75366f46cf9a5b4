"""Which of a unit's decisions a reward goes to."""

import pytest

from support.calls import Bandit, refusal


@pytest.fixture
def ads(service):
    return Bandit(service).put(objective={"sale": 1})


def sold(bandit):
    return [(row["id"], row.get("slot", 0)) for row in bandit.outcomes() if "sale" in row.get("metrics", {})]


def test_a_reward_prefers_a_seen_decision_to_a_newer_one_that_was_never_shown(ads):
    seen, _ = ads.decide(unit="u1"), ads.decide(unit="u1", deferred=True)
    assert ads.report(unit="u1", metrics={"sale": 1}) == "accepted"
    assert sold(ads) == [(seen["decision_id"], 0)]


def test_a_reward_for_an_arm_prefers_the_slate_in_which_that_slot_was_seen(ads):
    slates = [ads.decide(unit="u1", slots=2, exclude=[["blue"], ["red", "green"]], deferred=True) for _ in range(2)]
    assert [ads.send("activate", slates[0], slots=[1]), ads.send("activate", slates[1], slots=[0])] == ["accepted"] * 2
    ads.report(unit="u1", metrics={"sale": 1}, arm="blue")
    assert sold(ads) == [(slates[0]["decision_id"], 1)]


def test_a_reward_finds_an_open_decision_behind_one_with_a_shorter_window(service, ads):
    still_open = ads.decide(unit="u1")
    ads.patch(feedback={"window_seconds": 5})
    ads.decide(unit="u1")
    service.pass_time(60)
    assert ads.report(unit="u1", metrics={"sale": 1}) == "accepted"
    assert sold(ads) == [(still_open["decision_id"], 0)]


def test_a_purchase_goes_to_the_latest_decision_that_was_clicked(ads):
    made = ads.decide_many([None] * 4, unit="u1")
    for at, click in (1, 1), (0, 1), (2, 0):
        ads.send("reward", made[at], metrics={"click": click})
    assert ads.report(unit="u1", metrics={"sale": 1}, after="click") == "accepted"
    assert sold(ads) == [(made[1]["decision_id"], 0)]


def test_a_purchase_after_no_open_click_is_unmatched(service, ads):
    ads.send("reward", ads.decide(unit="u1"), metrics={"click": 1})
    service.pass_time(610)
    ads.decide(unit="u1")
    assert [ads.report(unit="u1", metrics={"sale": 1}, after=name) for name in ("click", "clck")] == ["unmatched"] * 2
    assert (ads.stats()["unmatched"], sorted(ads.view()["metrics"])) == (2, ["click", "sale"])


def test_a_purchase_goes_to_the_slot_that_was_clicked(ads):
    row = ads.decide(unit="u1", slots=3)
    ads.reward(row, 1, slot=2)
    assert ads.report(unit="u1", metrics={"sale": 1}, after="reward", arm=row["arm"]) == "unmatched"
    assert ads.report(unit="u1", metrics={"sale": 1}, after="reward") == "accepted"
    assert sold(ads) == [(row["decision_id"], 2)]


def test_after_is_refused_with_a_decision_id(ads):
    refused = ads.try_report(decision_id=ads.decide(unit="u1")["decision_id"], reward=1, after="click")
    assert refusal(refused)[:2] == (422, "invalid_request") and "unit" in refusal(refused)[2]
