"""What the service does when a policy or the store fails it halfway through a job."""

import json

import numpy as np
import pytest

from banditd.records import events
from banditd.records.config import BanditConfig
from banditd.records.events import Decision, Reward, Rule, Slot, encode_event
from banditd.records.limits import Limits
from banditd.records.requests import ActivateRequest, DecideRequest
from banditd.service.admin.bandits import Bandits
from banditd.service.admin.exports import Exports, Extent
from banditd.service.catalogues import Catalogues
from banditd.service.serving.drafts import draft_decisions
from banditd.service.serving.feedback_entries import writes_for
from banditd.service.serving.served import ServedBandits
from banditd.store.base import DecisionRules, DecisionWrite, FeedbackWrite
from support.calls import Bandit, ok, refusal
from support.service import InProcessService


def test_a_policy_that_raises_gives_uniform_decisions_and_one_traceback_for_each_model(store, caplog):
    bandits, served, rng = Bandits(store, Limits()), ServedBandits(store, Catalogues(store)), np.random.default_rng(0)
    for models in (1, 2):
        bandits.put("b", BanditConfig.from_fields({"policy": {"name": "uniform"}}), reset=True)
        served.refresh(["b"])
        served.get("b").model.policy.predict = lambda *_: 1 / 0
        for _ in range(3):
            (draft,) = draft_decisions(served.get("b"), [DecideRequest(arms=["x", "y"])], Limits(), 0, rng)
            assert draft.reply["propensity"] == 0.5
        assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError] * models


def log_clicks(store, ids):
    """Decisions for which silence would mean 0, and then a click for each."""
    decisions = [Decision(id, None, ["a"], [1.0], [Slot(0, 1.0)], 0, rule=Rule(on_silence=0.0)) for id in ids]
    writes = [DecisionWrite(decision.id, encode_event(decision), b"") for decision in decisions]
    store.index.log_decisions("b", DecisionRules(1, 60_000, False), writes, {})
    store.index.log_feedback("b", [FeedbackWrite(id, None, encode_event(Reward(1.0))) for id in ids])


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


def test_an_activation_that_overtakes_its_decision_keeps_to_the_slots_that_it_names():
    (write,) = writes_for(ActivateRequest(decision_id="own", slots=[1, 99]), None, clipped=False, overdue=False)
    assert events.decode_activation(write.body).slots == [1]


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
        assert not store.index.open_decisions(bandit.name, [slate["decision_id"]])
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
