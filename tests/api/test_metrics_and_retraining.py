"""Several metrics, the objective that weighs them, and changing it without starting over."""

import numpy as np
import pytest

from banditd.engine.bandit import Engine
from banditd.records.config import BanditConfig
from banditd.records.state import pack, unpack
from banditd.service.learning.log_reader import LogReader
from support.calls import Bandit, ok, refusal

# Red gets the clicks, and blue the money.
CLICKS, PRICES = {"red": 0.6, "green": 0.1, "blue": 0.3}, {"red": 5, "green": 5, "blue": 60}


def send(bandit, decision, **metrics):
    return bandit.report(decision_id=decision["decision_id"], metrics=metrics)


def test_an_outcome_is_learned_once_its_objective_has_come_or_else_at_the_close(service):
    bandit = Bandit(service).put(objective={"click": 0.5, "sale": 0.25})
    whole, partial, _ = bandit.decide_many([None] * 3)
    statuses = [send(bandit, whole, click=1), send(bandit, whole, click=0), send(bandit, partial, click=1, other=9)]
    assert statuses == ["accepted", "duplicate", "accepted"]
    bandit.wait_for(learned=0, rewards=2)
    send(bandit, whole, sale=1)
    bandit.wait_for(learned=1, mean_reward=0.75)
    service.pass_time(601)
    bandit.wait_for(learned=2, expired=1, pending=0)
    rows = [(row["reward"], row["metrics"]) for row in bandit.outcomes()]
    assert rows == [(0.75, {"click": 1, "sale": 1}), (0.5, {"click": 1, "other": 9})]


def test_metrics_combine_apart_and_silence_keeps_its_value(service):
    feedback = {"on_silence": -1, "aggregate": "sum"}
    bandit = Bandit(service).put(objective={"revenue": 1, "leave": -20}, reward_range=[-20, 5], feedback=feedback)
    bought, _ = bandit.decide_many([None] * 2)
    for order in ("1", "1", "2"):
        bandit.report(decision_id=bought["decision_id"], metrics={"revenue": 15, "orders": 1}, reward_id=order)
    send(bandit, bought, leave=1)
    service.pass_time(601)
    rows = [(row["reward"], row["metrics"]) for row in bandit.outcomes()]
    assert rows == [(10, {"revenue": 30, "orders": 2, "leave": 1}), (-1, {})]
    bandit.wait_for(learned=2, clipped=1, rewards=3)


def test_a_seventeenth_name_is_refused_until_one_is_dropped(bandit):
    decision, names = bandit.decide(), [f"m{number}" for number in range(16)]
    assert send(bandit, decision, **dict.fromkeys(names, 1)) == "accepted"
    status, code, message = refusal(bandit.try_report(decision_id=decision["decision_id"], metrics={"extra": 1}))
    assert (status, code, "'extra'" in message) == (422, "too_many_metrics", True)
    assert bandit.put().view()["metrics"] == names
    bandit.patch(metrics=names[1:])
    assert send(bandit, decision, extra=1, reward=1) == "accepted"
    assert list(bandit.settled()["lift_by_metric"]) == ["reward", *names[1:], "extra"]


def shop(service, rounds=900, **config):
    """Each sale is reported after its click has been learned."""
    bandit, rng = Bandit(service).put(objective={"click": 1}, **config), np.random.default_rng(0)
    made = bandit.decide_many([{"country": "FR"}] * rounds, baseline="green")
    clicks = [int(rng.random() < CLICKS[each["arm"]]) for each in made]
    for metric, worth in (("click", dict.fromkeys(PRICES, 1)), ("revenue", PRICES)):
        requests = [
            {"decision_id": each["decision_id"], "metrics": {metric: click * worth[each["arm"]]}}
            for each, click in zip(made, clicks, strict=True)
        ]
        ok(service.http.post("/reward/batch", json={"requests": requests}))
        bandit.wait_for(learned=rounds)
    return bandit


def favourite(bandit):
    chances = bandit.preview({"country": "FR"})["probabilities"]
    return max(chances, key=chances.get)


@pytest.mark.slow
def test_a_metric_outside_the_objective_is_exported_and_has_a_lift(service):
    bandit = shop(service, rollout=0.5)
    rows, lift = bandit.outcomes(), bandit.view()["lift_by_metric"]["revenue"]["baseline"]
    means = {
        side: np.mean([row["metrics"]["revenue"] for row in rows if row["source"] == side])
        for side in ("policy", "baseline")
    }
    assert lift["value"] == pytest.approx(means["policy"] - means["baseline"], rel=0.2)
    assert 0 < lift["low"] < (3 + 0.5 + 18) / 3 - 0.5 < lift["high"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after"), [("auto", "auto"), ("linucb", "auto"), ("auto", "thompson"), ("neuralbandit2", "linear-ts")]
)
def test_a_new_objective_or_policy_is_trained_on_what_is_remembered(service, before, after):
    bandit = shop(service, policy={"name": before}, sticky_seconds=60)
    stuck, stats = bandit.decide(unit="u1"), bandit.stats()
    change = {"objective": {"revenue": 1}, "reward_range": [0, 60], "policy": {"name": after}}
    status, code, message = refusal(service.http.patch(bandit.path, json=change))
    assert (status, code) == (409, "would_discard_learning") and "?retrain=true" in message and "?reset=true" in message

    assert bandit.patch("?retrain=true", **change)["retraining"] == {"done": 0, "total": 900}
    assert bandit.decide({"country": "FR"})["logged"]
    service.learn()
    assert (bandit.view()["retraining"], favourite(bandit)) == (None, "blue")
    assert bandit.stats() == stats | {"decisions": 902, "pending": 2}
    assert bandit.decide(unit="u1") == stuck | {"repeat": True}
    assert send(bandit, stuck, revenue=5, click=1) == "accepted"
    bandit.wait_for(learned=901, skipped=0)
    assert "before retraining" in [each["reason"] for each in ok(service.http.get(f"{bandit.path}/models"))["models"]]


def test_reset_and_retrain_together_are_refused(service, bandit):
    assert service.http.patch(f"{bandit.path}?reset=true&retrain=true", json={}).status_code == 422


def test_retraining_survives_a_stop_at_every_entry_and_counts_each_outcome_once(service, monkeypatch):
    monkeypatch.setattr("banditd.engine.model.retraining._BATCH", 8)
    bandit = shop(service, rounds=200, policy={"name": "linucb"})
    changed_at = service.store.bandits.states([bandit.name])[bandit.name].position
    bandit.patch("?retrain=true", policy={"name": "thompson"})
    for _ in range(3):
        send(bandit, bandit.decide(), click=1)
    service.learn()
    log, entries = LogReader(service.store, bandit.name), service.store.log.read(bandit.name, 0, 10_000)
    clean, stopped = (Engine(1, BanditConfig.from_json(entries[0].body), log) for _ in range(2))
    clean.apply(entries)
    stopped.apply(entries[:changed_at])
    stops_while_retraining = 0
    for entry in entries[changed_at:]:
        stopped = Engine.from_checkpoint(unpack(pack(stopped.checkpoint()), ""), log)
        stops_while_retraining += stopped.retraining is not None
        stopped.apply([entry])
    assert stops_while_retraining > 5
    assert pack(stopped.checkpoint()) == pack(clean.checkpoint())
    assert stopped.model.policy.counts.sum() == stopped.learned == 203


def test_imported_metrics_are_weighed_by_the_bandits_own_objective(service):
    bandit = Bandit(service).put(objective={"sale": 0.5})
    row = {"format": 1, "arms": ["red"], "arm": "red", "reward": 1, "metrics": {"sale": 0.5, "click": 1}}
    ok(service.http.post(f"{bandit.path}/history", json={"rows": [{"key": "1", "outcome": row}]}))
    bandit.wait_for(learned=1, mean_reward=0.25)
    assert bandit.view()["metrics"] == ["sale", "click"]


@pytest.mark.slow
def test_auto_learns_from_open_windows_but_counts_only_settled_outcomes(service):
    bandit = Bandit(service).put(feedback={"on_silence": 0, "window_seconds": 72 * 3600})
    bandit.play([None] * 600, lambda turn, arm: 1 if arm == "blue" and turn % 2 else None)
    service.pass_time(3 * 3600)
    bandit.wait_for(learned=0, pending=600)
    assert bandit.preview()["probabilities"]["blue"] > 0.9
    assert (bandit.outcomes(), bandit.view()["lift"]["uniform"]["outcomes"]) == ([], 0)
    service.pass_time(70 * 3600)
    bandit.wait_for(learned=600, pending=0)
    assert bandit.preview()["scores"]["blue"] == pytest.approx(0.5, abs=0.12)


def test_open_decisions_wait_for_a_new_objective(service):
    bandit = Bandit(service).put(objective={"click": 1}, reward_range=[0, 100])
    early, late = bandit.decide_many([None] * 2)
    bandit.patch("?retrain=true", objective={"revenue": 1})
    send(bandit, early, click=1)
    send(bandit, late, click=1)
    bandit.wait_for(learned=0, pending=2)
    send(bandit, late, revenue=80)
    bandit.wait_for(learned=1, mean_reward=80)
    assert [(row["id"], row["reward"]) for row in bandit.outcomes()] == [(late["decision_id"], 80)]


def test_each_reward_of_a_large_batch_counts_once(service, bandit):
    metrics = dict.fromkeys("abcdefg", 1)
    requests = [{"decision_id": each["decision_id"], "metrics": metrics} for each in bandit.decide_many([None] * 300)]
    ok(service.http.post("/reward/batch", json={"requests": requests}))
    assert bandit.stats()["rewards"] == 300
