"""What the service does when a policy or the store fails it halfway through a job."""

import json
from unittest import mock

import pytest
import redis

from banditd.policies.thompson import Thompson
from banditd.records.config import BanditConfig
from banditd.records.events import Decision, Rule, Slot, encode_event
from banditd.records.limits import Limits
from banditd.service.admin.bandits import Bandits
from banditd.service.admin.exports import Exports, Extent
from banditd.service.catalogues import Catalogues
from banditd.service.learning.learner import Learner
from banditd.service.serving.served import ServedBandits
from banditd.service.settings import Settings
from support import transactions
from support.calls import Bandit, ok, refusal
from support.service import InProcessService


def test_a_policy_that_raises_gives_uniform_decisions_and_one_traceback_for_each_model(service, caplog):
    bandit = Bandit(service)
    for models in (1, 2):
        ok(service.http.put(f"/bandits/{bandit.name}?reset=true", json={"policy": {"name": "thompson"}}))
        with mock.patch.object(Thompson, "predict", side_effect=ZeroDivisionError):
            assert [bandit.decide(arms=["x", "y"])["propensity"] for _ in range(3)] == [0.5] * 3
        assert [record.exc_info[0] for record in caplog.records if record.exc_info] == [ZeroDivisionError] * models


def log_clicks(store, ids):
    """Decisions for which silence would mean 0, and then a click for each."""
    decisions = [Decision(id, None, ["a"], [1.0], [Slot(0, 1.0)], 0, rule=Rule(on_silence=0.0)) for id in ids]
    transactions.log_clicks(store, "b", transactions.log_decisions(store, "b", map(encode_event, decisions), 60_000))


def rewards_exported_while(store, monkeypatch, interrupt):
    """`interrupt` runs after each read of the log. By the time of the export, every window has closed."""
    store.bandits.configure("b", b"{}", revision=0, reset=True)
    log_clicks(store, [f"old-{number}" for number in range(200)])
    log_clicks(store, ["new"])
    state, read = store.bandits.states(["b"])["b"], store.log.read
    monkeypatch.setattr(store.log, "read", lambda *span: (read(*span), interrupt())[0])
    lines = b"".join(
        Exports(store).pages(state._replace(clock=state.clock.at(state.now + 120_000)), Extent())
    ).splitlines()
    return {row["id"]: row["reward"] for row in map(json.loads, lines)}


def test_an_export_that_trimming_overtakes_turns_no_click_into_a_silence(store, monkeypatch):
    rewards = rewards_exported_while(
        store, monkeypatch, lambda: store.log.trim(store.leases.acquire("b", 1, "one"), 402, 0)
    )
    assert rewards == {"new": 1}


def test_an_export_of_a_bandit_deleted_meanwhile_turns_no_click_into_a_silence(store, monkeypatch):
    assert rewards_exported_while(store, monkeypatch, lambda: store.bandits.delete("b")) == {}


def test_a_configuration_that_cannot_be_read_stops_no_scrape(store, location):
    store.bandits.configure("b", b'{"field_from_the_future": 1}', revision=0, reset=True)
    log_clicks(store, ["x"])
    with InProcessService(location) as service:
        assert 'banditd_pending_decisions{bandit="b"} 1.0' in service.http.get("/metrics").text


def test_a_configuration_that_cannot_be_read_hides_no_other_bandit(store, location):
    store.bandits.configure("b", b'{"field_from_the_future": 1}', revision=0, reset=True)
    with InProcessService(location) as service:
        service.learn()
        listing = ok(service.http.get("/bandits"))
        assert refusal(service.http.put("/bandits/b?reset=true", json={}))[:2] == (422, "newer_format")
        assert ok(service.http.delete("/bandits/b")) == {"deleted": "b"}
    assert [bandit["name"] for bandit in listing["bandits"]] == ["default"]
    assert "a later one wrote it" in listing["unreadable"]["b"]


def test_a_retried_reward_for_a_slate_that_is_learned_and_trimmed_is_a_duplicate(store, location):
    with InProcessService(location, retention_seconds=0, checkpoint_seconds=0.1) as service:
        bandit = Bandit(service).put(policy={"name": "uniform"})
        slate = bandit.decide(slots=2)
        assert [bandit.reward(slate, 1, slot=slot)["status"] for slot in (0, 1)] == ["accepted"] * 2
        for _ in range(3):  # The log is trimmed only as far as the older of two checkpoints allows.
            service.pass_time(1)
            bandit.play([{}])
            service.learn()
        assert service.http.get(f"/decisions/{slate['decision_id']}").status_code == 404
        assert bandit.reward(slate, 1, slot=1)["status"] == "duplicate"
        assert refusal(bandit.try_reward(slate, 1))[:2] == (422, "slot_required")


@pytest.mark.parametrize(("before", "after"), [(0.5, 1), (None, 1), (0.5, None)])
def test_a_slow_refresh_does_not_undo_a_later_one(store, monkeypatch, before, after):
    """`before` and `after` are the bandit's rollout, or None where it does not exist."""
    bandits, served, states = Bandits(store, Limits()), ServedBandits(store, Catalogues(store)), store.bandits.states

    def change_to(rollout):
        if rollout is None:
            store.bandits.delete("b")
        else:
            bandits.put("b", BanditConfig.from_fields({"policy": {"name": "uniform"}, "rollout": rollout}), reset=False)
        served.refresh(["b"])

    def overtaken(names):
        monkeypatch.undo()
        found = states(names)
        change_to(after)
        return found

    change_to(before)
    monkeypatch.setattr(store.bandits, "states", overtaken)
    served.refresh(["b"])
    assert (served.get("b") and served.get("b").config.rollout) == after


def test_any_error_of_the_redis_library_is_an_outage_and_ends_no_learner(empty_location):
    with empty_location("redis") as location, InProcessService(location) as service:
        bandit = Bandit(service).put(policy={"name": "uniform"})
        decision, learner = bandit.decide(), Learner(service.store, Settings(**location))
        with mock.patch.object(redis.Redis, "execute_command", side_effect=AttributeError):
            assert not bandit.decide()["logged"]
            assert refusal(bandit.try_reward(decision, 1))[:2] == (503, "store_unavailable")
            learner.warm_up()
            assert not learner.step()
        assert bandit.reward(decision, 1) == {"status": "accepted"}
