"""Faults that the simulator found, each by its shortest sequence."""

import pytest

from banditd import Bandit
from support.calls import ok


def merge(service, unit, other):
    return ok(service.http.post(f"/units/{unit}/merge", json={"from": other}))


def erase(service, unit):
    return ok(service.http.delete(f"/units/{unit}"))


def test_erasure_covers_a_unit_that_was_merged_before_its_first_decision(service, bandit):
    merge(service, "user", "cookie")
    bandit.decide(unit="cookie")
    assert erase(service, "user")["entries"] == 1


def test_erasure_covers_a_unit_that_was_merged_into_one_already_merged(service, bandit):
    for unit in ("cookie", "phone"):
        bandit.decide(unit=unit)
    merge(service, "user", "cookie")
    merge(service, "cookie", "phone")
    assert erase(service, "user")["entries"] == 2


def test_erasure_counts_a_bandit_once_though_two_merged_units_have_an_arm_in_it(service, bandit):
    bandit.patch(sticky_seconds=1000)
    bandit.decide(unit="cookie")
    merge(service, "user", "cookie")
    bandit.decide(unit="cookie")
    assert erase(service, "user") == {"entries": 2, "sticky_decisions": 1}


def test_a_void_of_a_repeat_spares_the_seen_decision_after_its_unit_is_erased(service, bandit):
    bandit.patch(sticky_seconds=1000)
    seen, repeat = bandit.decide(unit="user"), bandit.decide(unit="user", deferred=True)
    erase(service, "user")
    assert [bandit.send("void", repeat) for _ in range(2)] == ["accepted", "duplicate"]
    assert bandit.send("reward", seen, reward=1) == "accepted"


def test_a_batch_in_process_that_runs_out_of_budget_leaves_its_units_and_the_spend_as_they_were():
    bandit = Bandit([{"id": "a", "budget": {"limit": 2}}], sticky_seconds=1000)
    with pytest.raises(ValueError, match="arm"):
        bandit.decide_many([{"unit": "user"}, {"unit": "user"}, {}, {}])
    assert bandit.spent() == {"a": 0}
    assert bandit.reward(unit="user", reward=1) == "unmatched"
    assert not bandit.decide(unit="user").repeat
