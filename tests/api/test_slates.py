"""Slots, impressions and rollouts over HTTP, on each store."""

from collections import Counter

import pytest

from support.calls import ARMS, Bandit, ok, refusal

CLICKS = {"on_silence": 0, "window_seconds": 60}


def many(bandit, count, **fields):
    return bandit.decide_many([{"favourite": "red"}] * count, **fields)


def keyed(bandit, users):
    requests = [{"bandit": bandit.name, "baseline": "red", "rollout_key": user} for user in users]
    return ok(bandit.server.http.post("/decide/batch", json={"requests": requests}))["results"]


def tell(bandit, route, decision, **fields):
    return bandit.server.http.post(route, json={"decision_id": decision["decision_id"], **fields})


def arms_of(decision):
    return [slot["arm"] for slot in decision["slate"]]


def test_a_slate_has_distinct_arms_and_ends_with_them(bandit):
    decision = bandit.decide(slots=100)
    assert sorted(arms_of(decision)) == sorted(ARMS)
    assert [slot["propensity"] for slot in decision["slate"]] == pytest.approx([1 / 3, 1 / 2, 1])
    assert decision["slate"][0] == {"arm": decision["arm"], "propensity": decision["propensity"]}
    assert "slate" not in bandit.decide()


def test_exclusions_bind_their_own_slot(bandit):
    for decision in many(bandit, 30, slots=2, exclude=[["red", "green", "absent"], ["red"]], explain=True):
        assert decision["slate"] == [{"arm": "blue", "propensity": 1}, {"arm": "green", "propensity": 1}]
        assert decision["probabilities"] == {"red": 0, "green": 0, "blue": 1}


@pytest.mark.parametrize("aggregate", ["first", "sum"])
def test_each_slot_takes_its_own_reward_by_number_name_or_arm(service, aggregate):
    bandit = Bandit(service).put(feedback={"aggregate": aggregate, "window_seconds": 60})
    decision = bandit.decide(slots=3, slot_names=["hero", "side", "foot"])
    arms = arms_of(decision)
    claims = [{"slot": 0}, {"arm": arms[0]}, {"slot": "side"}, {"slot": 1, "arm": arms[1]}, {"arm": arms[2]}]
    statuses = [bandit.reward(decision, 0.5, reward_id="order", **claim)["status"] for claim in claims]
    assert statuses == ["accepted", "duplicate", "accepted", "duplicate", "accepted"]
    service.pass_time(61)
    assert bandit.wait_for(decisions=1, rewards=3, learned=3, pending=0)["mean_reward"] == 0.5


def test_a_reward_that_fits_no_slot_is_refused(bandit):
    slate, single = bandit.decide(slots=2), bandit.decide()
    (unshown,) = set(ARMS) - set(arms_of(slate))
    for decision, claim, code in [
        (slate, {}, "slot_required"),
        (slate, {"slot": 2}, "unknown_slot"),
        (slate, {"slot": -1}, "unknown_slot"),
        (slate, {"slot": "hero"}, "unknown_slot"),
        (slate, {"arm": unshown}, "unknown_slot"),
        (slate, {"slot": 1, "arm": slate["arm"]}, "invalid_request"),
        (single, {"slot": 1}, "unknown_slot"),
    ]:
        assert refusal(bandit.try_reward(decision, 1, **claim))[:2] == (422, code)
    assert refusal(bandit.try_reward({"decision_id": "absent"}, 1, bandit=bandit.name, slot=1))[0] == 404
    assert bandit.stats()["rewards"] == 0
    assert [bandit.reward(single, 1, **claim)["status"] for claim in ({"slot": 0}, {})] == ["accepted", "duplicate"]


@pytest.mark.parametrize(
    "fields",
    [
        {"slots": 0},
        {"slots": 33, "arms": list(range(40))},
        {"exclude": [[], []]},
        {"exclude": [ARMS]},
        {"slots": 2, "slot_names": ["a", "a"]},
        {"baseline": "absent"},
        {"slots": 2, "baseline": ["red", "red"]},
        {"baseline": "red", "exclude": [["red"]]},
    ],
)
def test_an_impossible_layout_is_refused(bandit, fields):
    assert refusal(bandit.try_decide(**fields))[0] == 422


def test_only_what_was_shown_is_learned(service):
    bandit = Bandit(service).put(feedback=CLICKS)
    _, activated, partly, clicked = many(bandit, 4, slots=3, deferred=True)
    voided = bandit.decide()
    assert [ok(tell(bandit, "/activate", activated))["status"] for _ in range(2)] == ["accepted", "duplicate"]
    ok(tell(bandit, "/activate", partly, slots=[0]))
    assert refusal(tell(bandit, "/activate", partly, slots=[3]))[:2] == (422, "unknown_slot")
    bandit.reward(clicked, 1, slot=2)
    assert [ok(tell(bandit, "/void", voided))["status"] for _ in range(2)] == ["accepted", "duplicate"]
    assert refusal(bandit.try_reward(voided, 1))[:2] == (410, "decision_voided")
    service.pass_time(61)
    assert bandit.wait_for(learned=7, unseen=6, pending=0, rewards=1)["mean_reward"] == pytest.approx(1 / 7)
    assert refusal(tell(bandit, "/activate", partly))[0] == refusal(bandit.try_reward(partly, 1, slot=0))[0] == 410


def test_an_activation_is_new_only_if_one_of_its_slots_is(service):
    bandit = Bandit(service).put(feedback=CLICKS)
    decision = bandit.decide(slots=3, deferred=True)
    statuses = [ok(tell(bandit, "/activate", decision, slots=slots))["status"] for slots in ([0], [0, 2], [2], [2, 0])]
    assert statuses == ["accepted", "accepted", "duplicate", "duplicate"]
    service.pass_time(61)
    bandit.wait_for(learned=2, unseen=1, pending=0)


def test_a_deferred_decision_that_is_never_activated_teaches_nothing(service):
    bandit = Bandit(service).put(feedback=CLICKS)
    many(bandit, 20, deferred=True)
    service.pass_time(61)
    bandit.wait_for(unseen=20, pending=0, learned=0)
    assert bandit.view()["model_version"] == 0


def test_at_no_rollout_it_serves_the_baseline_and_still_learns(service):
    bandit = Bandit(service).put(rollout=0)
    assert refusal(bandit.try_decide())[:2] == (422, "baseline_required")
    for colour, reward in [("green", 1), ("red", 0), ("blue", 0)]:
        for decision in many(bandit, 20, baseline=colour):
            assert (decision["arm"], decision["propensity"], decision["source"]) == (colour, 1, "baseline")
            bandit.reward(decision, reward)
    bandit.wait_for(learned=60)
    ok(service.http.patch(bandit.path, json={"rollout": 1}))
    assert Counter(each["arm"] for each in many(bandit, 100))["green"] > 70


def test_a_key_stays_on_its_side_and_on_the_policys_as_the_share_grows(service):
    bandit = Bandit(service, "keyed").put(rollout=0.3)

    def on_policy():
        return {user for user, decision in enumerate(keyed(bandit, range(500))) if decision["source"] == "policy"}

    first = on_policy()
    assert first == on_policy() and 115 < len(first) < 185
    ok(service.http.patch(bandit.path, json={"rollout": 0.6}))
    assert first < on_policy()


@pytest.mark.slow
@pytest.mark.parametrize(("users", "measurable"), [(8, False), (400, True)])
def test_the_lift_of_a_keyed_rollout_waits_for_enough_users(service, users, measurable):
    bandit = Bandit(service, f"users-{users}").put(policy={"name": "uniform"}, rollout=0.5)
    bandit.reward_many(keyed(bandit, [turn % users for turn in range(400)]), [1] * 400)
    lift = bandit.settled()["lift"]["baseline"]
    assert (lift["measurable"], "rollout_key" in lift["verdict"]) == (measurable, not measurable)
