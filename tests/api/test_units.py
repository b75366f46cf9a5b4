"""Sticky decisions, rewards by unit, and forgetting."""

import json
import time
from collections import Counter
from unittest import mock
from urllib.parse import quote

import pytest

from banditd.records.errors import Unavailable
from banditd.records.state import unpack
from support.calls import ARMS, Bandit, ok, refusal
from support.engines import assert_checkpoint_equals_a_clean_run


@pytest.fixture
def sticky(service):
    return Bandit(service).put(sticky_seconds=3600)


def test_a_unit_gets_its_decision_again_whatever_its_context(sticky):
    first = sticky.decide({"basket": 1}, unit="u1")
    again = [sticky.decide({"basket": size}, unit="u1") for size in range(2, 6)]
    assert first["repeat"] is False
    assert again == [first | {"repeat": True}] * 4
    assert sticky.stats()["decisions"] == 1


def test_first_requests_at_once_make_one_decision_and_7_is_one_unit(sticky):
    made = sticky.decide_many([None] * 5, unit=7) + sticky.decide_many([None] * 5, unit="7")
    assert len({each["decision_id"] for each in made}) == 1
    assert [each["repeat"] for each in made] == [False] + [True] * 9


def test_a_unit_is_no_feature_and_does_not_stick_unless_asked(bandit):
    assert len({bandit.decide(unit="u1")["decision_id"] for _ in range(3)}) == 3


def test_a_slate_and_an_id_of_ones_own_repeat(sticky):
    first = sticky.decide(unit="u1", slots=2, decision_id="own")
    assert sticky.decide(unit="u1", slots=2, decision_id="own") == first
    assert sticky.decide({"other": 1}, unit="u1", slots=2, decision_id="another") == first | {"repeat": True}
    assert not sticky.decide(unit="u1", slots=3)["repeat"]


def test_a_new_decision_when_the_time_is_up_or_the_arm_is_gone(service, sticky):
    first = sticky.decide(unit="u1")
    others = [arm for arm in ARMS if arm != first["arm"]]
    second, third = sticky.decide_many([None] * 2, unit="u1", arms=others)
    assert (second["repeat"], third["repeat"], third["decision_id"]) == (False, True, second["decision_id"])
    assert not sticky.decide(unit="u1", exclude=[[second["arm"]]])["repeat"]
    service.pass_time(3601)
    assert [sticky.decide(unit="u1")["repeat"] for _ in range(2)] == [False, True]


def test_the_kill_switch_moves_every_unit_to_the_baseline(sticky):
    for unit in range(10):
        sticky.decide(unit=unit, baseline="red")
    sticky.patch(rollout=0)
    after = [sticky.decide(unit=unit, baseline="red") for unit in range(10)]
    assert {(each["arm"], each["source"], each["repeat"]) for each in after} == {("red", "baseline", False)}


def test_a_unit_keeps_its_side_of_a_rollout(service):
    bandit = Bandit(service).put(rollout=0.5)
    sides = [
        {each["source"] for each in bandit.decide_many([None] * 4, unit=unit, baseline="red")} for unit in range(30)
    ]
    assert set(map(frozenset, sides)) == {frozenset(["policy"]), frozenset(["baseline"])}


def test_first_decisions_match_their_propensities(sticky):
    requests = [{"bandit": sticky.name, "unit": unit % 450} for unit in range(900)]
    made = ok(sticky.server.http.post("/decide/batch", json={"requests": requests}))["results"]
    shown = Counter(each["arm"] for each in made if not each["repeat"])
    assert shown.total() == 450
    assert all(count == pytest.approx(150, abs=35) for count in shown.values())


def test_a_void_or_a_reset_unsticks(service, sticky):
    first = sticky.decide(unit="u1")
    ok(service.http.post("/void", json={"decision_id": first["decision_id"]}))
    assert not sticky.decide(unit="u1")["repeat"]
    sticky.patch("?reset=true")
    assert not sticky.decide(unit="u1")["repeat"]


def test_a_reward_goes_to_the_latest_open_decision_or_the_latest_with_its_arm(service, bandit):
    made = [bandit.decide(unit="u1", arms=[arm]) for arm in ["red"] + ["green"] * 20 + ["blue"]]
    ok(service.http.post("/void", json={"decision_id": made[-1]["decision_id"]}))
    statuses = [bandit.report(unit="u1", reward=0.5), bandit.report(unit="u1", reward=0.25, arm="red")]
    assert [*statuses, bandit.report(unit="u1", reward=1)] == ["accepted", "accepted", "duplicate"]
    rows = [(row["id"], row["unit"], row["reward"]) for row in bandit.outcomes()]
    assert rows == [(made[-2]["decision_id"], "u1", 0.5), (made[0]["decision_id"], "u1", 0.25)]


def test_a_reward_with_no_open_decision_is_counted_and_no_error(service, bandit):
    bandit.decide(unit="u1", arms=["red"], decision_id="reused")
    assert bandit.report(unit="u1", reward=1, arm="blue") == bandit.report(unit="u2", reward=1) == "unmatched"
    service.pass_time(601)
    bandit.decide(unit="u3", decision_id="reused")
    assert bandit.report(unit="u1", metrics={"a": 1, "b": 2}) == "unmatched"
    assert (bandit.stats()["unmatched"], bandit.stats()["rewards"]) == (3, 0)


def test_a_slate_by_unit_needs_its_arm(bandit):
    slate = bandit.decide(unit="u1", slots=2, deferred=True)["slate"]
    assert refusal(bandit.try_report(unit="u1", reward=1))[1] == "slot_required"
    assert bandit.report(unit="u1", reward=1, arm=slate[1]["arm"]) == "accepted"
    assert [row["slot"] for row in bandit.outcomes()] == [1]


@pytest.mark.parametrize(
    "fields",
    [
        {"reward": 1},
        {"unit": "u", "decision_id": "d", "reward": 1},
        {"unit": "u"},
        {"unit": "u", "reward": 1, "metrics": {"a": 1}},
        {"unit": "", "reward": 1},
        {"unit": "u" * 257, "reward": 1},
        {"unit": "u", "metrics": {}},
        {"unit": "u", "metrics": {"": 1}},
        {"unit": "u", "metrics": {"a": "1"}},
    ],
)
def test_a_bad_reward_is_refused(bandit, fields):
    assert bandit.try_report(**fields).status_code == 422


def test_forgetting_a_unit(service, sticky):
    other, unit = Bandit(service).put(), "ann/é@example.com"
    rewarded = sticky.decide({"town": "Secretville"}, unit=unit)
    sticky.reward(rewarded, 1)
    still_open = other.decide({"town": "Secretville"}, unit=unit)
    other.reward(other.decide({"town": "Paris"}, unit="bob"), 1)
    row = {"format": 1, "arms": ARMS, "arm": "red", "reward": 1, "unit": unit, "context": {"town": "Secretville"}}
    ok(service.http.post(f"{other.path}/history", json={"rows": [{"key": "1", "outcome": row}]}))

    assert ok(service.http.delete(f"/units/{unit}")) == {"entries": 3, "sticky_decisions": 1}
    assert other.report(unit=unit, reward=1) == "unmatched"
    assert other.reward(still_open, 0)["status"] == "accepted"
    for bandit in (sticky, other):
        logged = b"".join(entry.body for entry in service.store.log.read(bandit.name, 0, 100))
        assert b"Secretville" not in logged and b"example.com" not in logged
    assert [(row.get("unit"), row.get("context")) for row in other.outcomes()] == [
        ("bob", {"town": "Paris"}),
        (None, None),
    ]
    other.wait_for(learned=3, skipped=0)
    service.pass_time(60)
    service.learn()
    assert_checkpoint_equals_a_clean_run(service.store, other.name)
    assert not sticky.decide(unit=unit)["repeat"]


@pytest.mark.parametrize("policy", ["auto", "linucb"])
def test_no_value_of_a_context_is_readable_in_a_model_or_a_checkpoint(service, policy):
    bandit = Bandit(service).put(policy={"name": policy})
    bandit.play([{"email": f"person{turn % 100}@example.com", "country": "FR"} for turn in range(200)])
    with service.learning():
        model = service.http.get(f"{bandit.path}/model").content
    service.pass_time(60)
    service.learn()
    blobs = [service.store.blobs.get(bandit.name, key) for key in service.store.blobs.keys(bandit.name, "")]
    assert len(unpack(model, "")["model"]["context_encoder"]["vocabulary"]["keys"]) == 101
    assert not any(b"example.com" in data for data in [model, *blobs, json.dumps(bandit.view()).encode()])


@pytest.mark.parametrize("unit", ["x\n", "x\ny"])
def test_a_unit_with_a_line_break_is_forgotten(service, sticky, unit):
    sticky.decide(unit=unit)
    sticky.decide(unit="x")
    assert ok(service.http.delete(f"/units/{quote(unit)}")) == {"entries": 1, "sticky_decisions": 1}
    assert (sticky.decide(unit=unit)["repeat"], sticky.decide(unit="x")["repeat"]) == (False, True)


def test_the_report_holds_neither_what_one_imported_unit_sent_nor_a_long_number(service, bandit):
    row = {"format": 1, "arms": ARMS, "arm": "red", "reward": 1, "propensity": 0.5}
    rows = [row | {"unit": "ann", "context": {"email": "ann@example.com"}}] * 25
    rows += [row | {"unit": at, "context": {"town": "Paris", "phone": 447700900851 + at}} for at in range(25)]
    body = {"rows": [{"key": str(at), "outcome": each} for at, each in enumerate(rows)]}
    ok(service.http.post(f"{bandit.path}/history", json=body))
    bandit.wait_for(learned=50)
    report = json.dumps([bandit.learned(by=feature) for feature in ("email", "town", "phone")])
    assert "Paris" in report and "447700000000 or more" in report
    assert "example.com" not in report and "4477009" not in report


def test_showing_a_repeat_activates_a_deferred_decision(service):
    bandit = Bandit(service).put(sticky_seconds=3600, feedback={"on_silence": 0})
    for unit, *deferrals in [("shown", True, False, False), ("bought", True, False), ("never shown", True, True)]:
        made = {bandit.decide(unit=unit, deferred=deferred)["decision_id"] for deferred in deferrals}
        assert len(made) == 1
    bandit.report(unit="bought", reward=1)
    service.pass_time(601)
    bandit.wait_for(learned=2, unseen=1, mean_reward=0.5)


def test_a_refused_void_leaves_the_unit_its_arm(service, sticky):
    first = sticky.decide(unit="u1")
    service.pass_time(601)
    assert service.http.post("/void", json={"decision_id": first["decision_id"]}).status_code == 410
    assert sticky.decide(unit="u1")["repeat"]


@pytest.mark.slow
def test_a_reward_by_unit_passes_over_any_number_of_voided_decisions(service, bandit):
    for decision in bandit.decide_many([None] * 150, unit="kiosk")[1:]:
        ok(service.http.post("/void", json={"decision_id": decision["decision_id"]}))
    bandit.decide(unit="other")
    requests = [{"bandit": bandit.name, "unit": unit, "reward": 1} for unit in ("kiosk", "other")]
    results = ok(service.http.post("/reward/batch", json={"requests": requests}))["results"]
    assert [each["status"] for each in results] == ["accepted", "accepted"]


def test_a_longer_sticky_time_holds_for_units_that_have_a_decision(service):
    bandit = Bandit(service).put(sticky_seconds=0.5, feedback={"window_seconds": 0.5})
    bandit.decide(unit="u1")
    bandit.patch(sticky_seconds=3600)
    time.sleep(1.1)  # Both stores drop old rows by the machine's clock.
    service.store.leases.heartbeat("sweeper", leaving=True)
    assert bandit.decide(unit="u1")["repeat"]


def test_a_repeat_after_its_window_activates_no_later_decision_of_its_id(service):
    bandit = Bandit(service).put(sticky_seconds=3600, feedback={"on_silence": 0})
    bandit.decide(unit="u1", deferred=True, decision_id="reused")
    service.pass_time(601)
    bandit.decide(unit="u2", deferred=True, decision_id="reused")
    assert bandit.decide(unit="u1")["repeat"]
    service.pass_time(601)
    bandit.wait_for(decisions=3, learned=1, unseen=2)


def test_a_void_that_the_store_failed_is_whole_when_it_is_sent_again(service, sticky):
    void = {"decision_id": sticky.decide(unit="u1")["decision_id"]}
    with mock.patch.object(type(service.store.records), "commit", side_effect=Unavailable("Down.")):
        assert service.http.post("/void", json=void).status_code == 503
    assert ok(service.http.post("/void", json=void))["status"] == "accepted"
    assert not sticky.decide(unit="u1")["repeat"]
