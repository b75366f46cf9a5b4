"""A visitor logs in, and what their cookie was shown becomes theirs."""

from urllib.parse import quote

import pytest

from support.calls import Bandit, ok, refusal


@pytest.fixture
def sticky(service):
    return Bandit(service).put(sticky_seconds=3600, feedback={"on_silence": 0, "aggregate": "sum"})


def merge(service, unit="ann", other="cookie"):
    return ok(service.http.post(f"/units/{quote(str(unit), safe='')}/merge", json={"from": other}))["bandits"]


def rewarded(bandit):
    bandit.server.pass_time(610)
    return [row["id"] for row in bandit.outcomes() if row["reward"]]


@pytest.mark.parametrize("unit", ["ann", 7, "ann/é?@example.com", "a/merge"])
def test_a_unit_takes_over_the_others_arm_and_open_decision(service, sticky, unit):
    first = sticky.decide(unit="cookie")
    assert [merge(service, unit), merge(service, unit)] == [1, 0]
    assert sticky.decide(unit=unit) == first | {"repeat": True}
    assert [sticky.report(unit=each, reward=1) for each in ("cookie", unit)] == ["unmatched", "accepted"]
    assert not sticky.decide(unit="cookie")["repeat"]
    assert rewarded(sticky) == [first["decision_id"]]


def test_the_units_own_arm_wins_and_the_newest_showing_takes_the_reward(service, sticky):
    own, others = sticky.decide(unit="ann"), sticky.decide(unit="cookie")
    merge(service)
    sticky.report(unit="ann", reward=1)
    assert sticky.decide(unit="ann") == own | {"repeat": True}
    assert rewarded(sticky) == [others["decision_id"]]


def test_a_lapsed_arm_of_its_own_does_not_win(service, sticky):
    sticky.decide(unit="ann")
    service.pass_time(3610)
    others = sticky.decide(unit="cookie")
    merge(service)
    assert sticky.decide(unit="ann") == others | {"repeat": True}


def test_an_order_sent_before_and_after_login_counts_once(service, sticky):
    sticky.decide(unit="cookie")
    sticky.report(unit="cookie", reward=1, reward_id="order-1")
    sticky.decide(unit="ann")
    merge(service)
    assert sticky.report(unit="ann", reward=1, reward_id="order-1") == "duplicate"


def test_feedback_by_id_follows_a_decision_to_its_new_unit(service, sticky):
    clicked, voided = sticky.decide(unit="cookie"), sticky.decide(unit="cookie", slots=2)
    merge(service)
    assert [sticky.send("reward", clicked, metrics={"click": 1}), sticky.send("void", voided)] == ["accepted"] * 2
    assert sticky.report(unit="ann", reward=1, after="click") == "accepted"
    assert not sticky.decide(unit="ann", slots=2)["repeat"]
    assert rewarded(sticky) == [clicked["decision_id"]]


def test_it_merges_in_every_bandit_that_knows_the_other(service, sticky, bandit):
    Bandit(service).put().decide(unit="ann")
    for each in sticky, bandit:
        each.decide(unit="cookie")
    assert merge(service) == 2
    assert bandit.report(unit="ann", reward=1) == "accepted"


def test_forgetting_a_unit_forgets_all_that_were_merged_into_it(service, bandit):
    for unit in "phone", "cookie", "bob":
        bandit.play([{"seen_as": unit}], unit=unit)
    merge(service, "cookie", "phone")
    merge(service, "ann", "cookie")
    assert ok(service.http.delete("/units/ann"))["entries"] == 2
    rows = [(row.get("unit"), row.get("context")) for row in bandit.outcomes()]
    assert rows == [(None, None), (None, None), ("bob", {"seen_as": "bob"})]


@pytest.mark.parametrize("body", [{"from": 7}, {"from": "7"}, {}, {"from": ""}, {"from": "c" * 257}, {"form": "c"}])
def test_a_merge_needs_another_unit(service, body):
    assert refusal(service.http.post("/units/7/merge", json=body))[0] == 422


def test_erasure_reaches_a_merged_cookie_after_a_reset(service, sticky):
    sticky.decide({"town": "Annville"}, unit="cookie")
    merge(service)
    sticky.patch("?reset=true")
    assert ok(service.http.delete("/units/ann"))["entries"] == 1
    assert "Annville" not in service.http.get("/units/cookie").text


def test_people_who_share_a_computer_are_each_shown_their_own_entries(service, sticky):
    for unit in "ann", "bob", "ann":
        sticky.decide({"name": unit}, unit="kiosk")
        merge(service, unit, "kiosk")
    for unit, visits in ("ann", 2), ("bob", 1):
        entries = ok(service.http.get(f"/units/{unit}"))["bandits"][sticky.name]["entries"]
        assert [entry["context"] for entry in entries] == [{"name": unit}] * visits
