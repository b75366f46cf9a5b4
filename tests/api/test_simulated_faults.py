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


def test_a_bandit_in_process_takes_a_metric_for_a_whole_slate_and_learns_each_slot():
    bandit = Bandit(["a", "b"], objective={"unsubscribe": -1}, reward_range=[-1, 0])
    row = bandit.decide(slots=2)
    with pytest.raises(ValueError, match="slot"):
        bandit.reward(row, 1)
    assert [bandit.reward(row, metrics={"unsubscribe": 1}) for _ in range(2)] == ["accepted", "duplicate"]
    assert (bandit._model.memory.key.items > 0).sum() == 2


def test_a_unit_remembers_the_id_of_a_slates_metric_that_was_a_duplicate():
    bandit = Bandit(["a", "b"])
    sent = {"unit": "user", "metrics": {"unsubscribe": 1}}
    bandit.decide(unit="user", slots=2)
    assert [bandit.reward(**sent, reward_id=id) for id in ("first", "second")] == ["accepted", "duplicate"]
    bandit.decide(unit="user", slots=2)
    assert bandit.reward(**sent, reward_id="second") == "duplicate"


def with_counted_repeats(bandit):
    bandit.patch(sticky_seconds=1000, caps=[{"limit": 9}], arms=[{"id": "a", "budget": {"limit": 9}}])


def spent(service, bandit):
    return ok(service.http.get(f"/bandits/{bandit.name}/arms"))["arms"][0]["spent"]


def test_a_counted_repeat_is_no_impression_once_any_earlier_showing_is_seen(service, bandit):
    with_counted_repeats(bandit)
    first, _ = (bandit.decide(unit="user", arms=["a"], deferred=True) for _ in range(2))
    bandit.send("activate", first)
    bandit.decide(unit="user", arms=["a"])
    assert spent(service, bandit) == 2


def test_a_unit_keeps_its_arm_until_every_showing_of_it_is_voided(bandit):
    with_counted_repeats(bandit)
    first, second = (bandit.decide(unit="user", arms=["a"], deferred=True) for _ in range(2))
    bandit.send("void", second)
    bandit.send("activate", first)
    third = bandit.decide(unit="user", arms=["a"])
    assert third["repeat"]
    for shown in first, third:
        bandit.send("void", shown)
    assert not bandit.decide(unit="user", arms=["a"])["repeat"]


def test_a_merge_that_passes_on_only_counts_says_so(service, bandit):
    bandit.patch(caps=[{"limit": 1, "of": "reward"}])
    shown = bandit.decide(unit="cookie")
    bandit.send("reward", shown, reward=1)
    bandit.send("void", shown)
    assert merge(service, "user", "cookie")["bandits"] == 1


@pytest.mark.parametrize("arms", [["a"], ["a", "b"]])
def test_a_misspelt_max_per_is_refused_however_few_arms_are_left(arms):
    with pytest.raises(ValueError, match="spelling"):
        Bandit(arms).decide(slots=2, max_per={"gnere": 1})


def test_a_short_slate_is_kept_while_its_arm_rests():
    bandit = Bandit([{"id": "a", "campaign": "x", "budget": {"limit": 2, "per": "day"}}], sticky_seconds=1000)
    request = {"unit": "user", "slots": 2, "max_per": {"campaign": 1}}
    bandit.decide(**request)
    bandit.edit_arms([{"id": "a", "set_spent": 1.9999}, {"id": "b", "campaign": "x"}])
    assert bandit.decide(**request).repeat


def test_a_void_frees_the_cap_of_a_slot_that_was_rewarded_but_never_seen(bandit):
    bandit.patch(caps=[{"limit": 1}], reward_activates=False)
    shown = bandit.decide(unit="user", arms=["a"], deferred=True)
    bandit.send("reward", shown, reward=1)
    bandit.send("void", shown)
    assert bandit.decide(unit="user", arms=["a"])["arm"] == "a"


def test_a_feature_is_unknown_once_its_last_arm_is_removed():
    bandit = Bandit(["a", "b", {"id": "c", "features": {"genre": "jazz"}}])
    bandit.decide(slots=2, max_per={"genre": 1})
    bandit.edit_arms(remove=["c"])
    with pytest.raises(ValueError, match="spelling"):
        bandit.decide(slots=2, max_per={"genre": 1})


def test_a_repeat_that_is_not_deferred_confirms_slots_that_a_reward_only_implied(bandit):
    bandit.patch(sticky_seconds=1000)
    request = {"unit": "user", "arms": ["a", "b"], "slots": 2}
    shown = bandit.decide(**request, deferred=True)
    bandit.send("reward", shown, reward=1, slot=0)
    assert bandit.decide(**request)["repeat"]
    bandit.send("activate", shown, slots=[0])
    feedback = ok(bandit.server.http.get(f"/decisions/{shown['decision_id']}"))["feedback"]
    assert len(feedback) == 3, feedback
