"""A sticky arm that is shown many times: its windows, its voids, and changes of settings."""

import pytest

from support.calls import Bandit

DAY = 86_400


@pytest.fixture
def sticky(service):
    return Bandit(service).put(sticky_seconds=3600)


@pytest.mark.parametrize("address", ["unit", "decision_id"])
def test_a_buyer_who_returns_after_the_window_is_credited(service, address):
    feedback = {"on_silence": 0, "window_seconds": 3 * DAY, "aggregate": "sum"}
    shop = Bandit(service).put(sticky_seconds=30 * DAY, reward_range=[0, 500], feedback=feedback)
    first = shop.decide(unit="u1")
    service.pass_time(4 * DAY)
    again = shop.decide(unit="u1")
    assert shop.report(reward=59, **{address: (again | {"unit": "u1"})[address]}) == "accepted"
    assert again == first | {"repeat": True, "decision_id": again["decision_id"]} == shop.decide(unit="u1")
    assert shop.send("reward", first, reward=59) == "window_closed"
    service.pass_time(3 * DAY + 10)
    row = shop.outcomes()[-1]
    assert (row["id"], row["reward"], row["repeat"], row["arms"]) == (again["decision_id"], 59, True, [first["arm"]])
    assert "probabilities" not in row
    shop.wait_for(decisions=2, learned=2)


def test_repeats_do_not_lengthen_the_sticky_time(service, sticky):
    sticky.decide(unit="u1")
    service.pass_time(3400)
    assert sticky.decide(unit="u1", decision_id="own")["decision_id"] == "own"
    service.pass_time(210)
    assert not sticky.decide(unit="u1")["repeat"]


def test_a_later_showing_is_counted_in_the_report_and_not_weighted(service):
    def shown_arm():
        service.learn()
        return next(arm for arm in sticky.learned()["arms"] if arm["arm"] == first["arm"])

    sticky = Bandit(service).put(sticky_seconds=3600)
    sticky.reward(first := sticky.decide(unit="u1"), 0)
    before = shown_arm()
    service.pass_time(610)
    sticky.reward(sticky.decide(unit="u1"), 1)
    after = shown_arm()
    assert (after["shown"], after["mean"], after["if_always_shown"]) == (2, 0.5, before["if_always_shown"])


def test_voiding_a_deferred_repeat_leaves_the_decision_that_was_seen(sticky):
    first, repeat = sticky.decide(unit="u1"), sticky.decide(unit="u1", deferred=True)
    assert [sticky.send("void", repeat) for _ in range(2)] == ["accepted", "duplicate"]
    assert sticky.send("reward", first, reward=1) == "accepted"
    assert sticky.decide(unit="u1") == first | {"repeat": True}
    sticky.wait_for(learned=1, unseen=0)


def test_voiding_a_later_showing_keeps_an_arm_that_was_seen(service, sticky):
    first = sticky.decide(unit="u1")
    service.pass_time(610)
    voided = sticky.decide(unit="u1", deferred=True)
    assert [sticky.send("void", voided), sticky.send("reward", voided, reward=1)] == ["accepted", "decision_voided"]
    again = sticky.decide(unit="u1")
    assert (again["arm"], again["repeat"]) == (first["arm"], True)
    assert sticky.send("reward", again, reward=1) == "accepted"


def test_turning_stickiness_off_and_on_revives_no_voided_decision(sticky):
    voided = sticky.decide(unit="u1")
    sticky.patch(sticky_seconds=0)
    assert sticky.send("void", voided) == "accepted"
    sticky.patch(sticky_seconds=3600)
    assert not sticky.decide(unit="u1")["repeat"]


def test_turning_stickiness_off_and_on_revives_no_superseded_decision(sticky):
    sticky.decide(unit="u1")
    sticky.patch(sticky_seconds=0)
    assert not sticky.decide(unit="u1")["repeat"]
    sticky.patch(sticky_seconds=3600)
    assert not sticky.decide(unit="u1")["repeat"]


def test_every_unit_gets_its_arm_back_after_the_kill_switch(sticky):
    def arms():
        return [sticky.decide(unit=unit, baseline="red")["arm"] for unit in range(20)]

    before = arms()
    sticky.patch(rollout=0)
    assert set(arms()) == {"red"} != set(before)
    sticky.patch(rollout=1)
    assert arms() == before
