"""Guardrails, the stop and the ramp, through HTTP on each store."""

import re
import time
from unittest import mock

import pytest

from banditd.engine.model.file import config_in
from banditd.records.config import BanditConfig
from banditd.service.admin.bandits import Bandits, config_of
from banditd.service.learning.trainer import Trainer
from banditd.service.settings import Settings
from banditd.store.base import Full
from support.calls import ARMS, Bandit, ok, refusal
from support.engines import assert_checkpoint_equals_a_clean_run
from support.service import InProcessService, PacingClock

GUARD = {"unsubscribe": {"max_rise": 0.3}}
RAMP = {"steps": [0.4, 0.6, 1], "min_seconds": 1000}
UNIFORM = {"policy": {"name": "uniform"}}


def launched(service, name="mail", **config):
    return Bandit(service, name).put(**UNIFORM, **{"guardrails": GUARD, "rollout": 0.5} | config)


def decided(bandit, count=400):
    time.sleep(0.002)  # A decision in the very millisecond of a change is not counted.
    requests = [{"bandit": bandit.name, "baseline": "red", "unit": f"u{number}"} for number in range(count)]
    return ok(bandit.server.http.post("/decide/batch", json={"requests": requests}))["results"]


def report(bandit, decisions, metrics_of):
    requests = [{"decision_id": each["decision_id"], "metrics": metrics_of(each)} for each in decisions]
    results = ok(bandit.server.http.post("/reward/batch", json={"requests": requests}))["results"]
    assert {each["status"] for each in results} == {"accepted"}


def harm(decision):
    return {"reward": 1, "unsubscribe": int(decision["source"] == "policy")}


def no_harm(_decision):
    return {"reward": 1, "unsubscribe": 0}


def traffic(bandit, metrics_of):
    report(bandit, decided(bandit), metrics_of)
    return after(bandit, 0)


def after(bandit, seconds):
    bandit.server.learn()
    if seconds:
        bandit.server.pass_time(seconds)
        bandit.server.learn()
    return bandit.view()


def history(view):
    return [(event["kind"], event["rollout"]) for event in view["rollout_events"]]


def state(view, metric="unsubscribe"):
    return view["guardrail_states"][metric]["state"]


def breaches(view):
    return [each["message"] for each in view["findings"] if each["code"] == "guardrail_breached"]


def resume(bandit):
    return ok(bandit.server.http.post(f"{bandit.path}/resume"))


def gauges(bandit):
    text = bandit.server.http.get("/metrics").text
    return dict(re.findall(rf'banditd_(rollout\w*|guardrail\w*){{bandit="{bandit.name}".*}} (\S+)', text))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"guardrails": {"unsubscribe": {}}}, 'Expected "max_rise", "max_fall" or both'),
        ({"guardrails": {"revenue": {"max_fall": -1}}}, "guardrails.revenue.max_fall"),
        ({"guardrails": {f"m{number}": {"max_rise": 1} for number in range(17)}}, "up to 16 metrics"),
        ({"ramp": {"steps": [5, 25]}}, "Expected rising shares"),
        ({"ramp": {"steps": [0.5, 0.5]}}, "Expected rising shares"),
        ({"ramp": {"steps": [0, 0.5]}}, "Expected rising shares"),
        ({"ramp": {"steps": []}}, "ramp.steps"),
    ],
)
def test_a_bad_setting_is_explained(service, config, words):
    status, _, message = refusal(service.http.put("/bandits/mail", json=config))
    assert status in (400, 413, 422) and words in message


def test_guardrails_name_metrics_and_their_directions(service):
    limits = {"fees": {"max_rise": 1}, "revenue": {"max_fall": 1}, "visits": {"max_rise": 1, "max_fall": 1}}
    view = launched(
        service, guardrails=limits | {"reward": {"max_fall": 0}}, objective={"reward": 1, "spam": -5}
    ).view()
    assert sorted(view["metrics"]) == ["fees", "revenue", "spam", "visits"]
    assert view["directions"] == {"fees": "down", "revenue": "up", "reward": "up", "spam": "down"}
    assert {each["state"] for each in view["guardrail_states"].values()} == {"unknown"}


@pytest.mark.slow
def test_harm_stops_every_request_until_it_is_resumed(service):
    bandit = launched(service, sticky_seconds=10_000)
    yesterday, view = bandit.view(), traffic(bandit, harm)
    (event,) = view["rollout_events"]
    assert (event["kind"], event["rollout"], view["rollout"], state(view)) == ("stop", 0, 0.5, "breached")
    assert event["evidence"]["unsubscribe"]["low"] > 0.3 and "raises 'unsubscribe'" in view["stopped"]["reason"]
    assert "POST /bandits/mail/resume" in breaches(view)[0]
    assert gauges(bandit) == {"rollout": "0.0", "rollout_stopped": "1.0", "guardrail_breached": "1.0"}
    for change in (
        lambda: None,
        lambda: ok(service.http.put(bandit.path, json=yesterday)),
        lambda: bandit.patch(rollout=1, stopped=None, rollout_events=[], guardrails={}),
        lambda: bandit.patch("?reset=true"),
        service.kill_learner,
    ):
        change()
        now = after(bandit, 0)
        assert (now["stopped"], now["rollout_events"]) == (view["stopped"], [event]) and breaches(now)
        assert {(each["source"], each["arm"]) for each in decided(bandit, 40)} == {("baseline", "red")}
        _, code, message = refusal(bandit.try_decide(unit="u1"))
        assert code == "baseline_required" and "a guardrail has stopped it" in message
    assert bandit.preview()["probabilities"].keys() == set(ARMS)
    assert history(resume(bandit)) == history(resume(bandit)) == [("stop", 0), ("resume", 1)]
    assert bandit.decide()["source"] == "policy"
    assert refusal(service.http.post("/bandits/missing/resume"))[:2] == (404, "unknown_bandit")


@pytest.mark.slow
def test_after_resuming_only_new_harm_stops_it(service):
    bandit = launched(service)
    still_open = decided(bandit)
    assert traffic(bandit, harm)["stopped"]
    view = resume(bandit)
    assert (view["stopped"], state(view), breaches(view)) == (None, "unknown", [])
    report(bandit, still_open, harm)
    assert after(bandit, 0)["stopped"] is None
    assert history(traffic(bandit, harm)) == [("stop", 0), ("resume", 0.5), ("stop", 0)]


def test_a_guardrail_on_the_plain_reward(service):
    bandit = launched(service, guardrails={"reward": {"max_fall": 0.1}}, feedback={"on_silence": 0})
    decisions = decided(bandit)
    bandit.reward_many(decisions, [1 if each["source"] == "baseline" else None for each in decisions])
    view = after(bandit, 700)
    assert "lowers 'reward'" in view["stopped"]["reason"] and view["metrics"] == []


@pytest.mark.slow
def test_a_stop_travels_with_neither_the_model_nor_a_copied_configuration(service):
    bandit = launched(service)
    view = traffic(bandit, harm)
    copy = Bandit(service, "copy")
    assert view["stopped"] and ok(service.http.put(copy.path, json=view))["rollout_events"] == []
    with service.learning():
        model = service.http.get(f"{bandit.path}/model").content
        assert ok(service.http.put(f"{copy.path}/model", content=model))["stopped"] is None
    assert not config_in(model).keys() & {"stopped", "rollout_events", "guardrails"}


def test_a_guardrail_that_does_not_stop_warns_and_holds_the_ramp(service):
    bandit = launched(service, guardrails={"unsubscribe": {"max_rise": 0.3, "stop": False}}, ramp=RAMP)
    traffic(bandit, harm)
    view = after(bandit, 5000)
    assert (view["stopped"], history(view), state(view)) == (None, [("step", 0.4)], "breached")
    assert "the ramp waits" in breaches(view)[0]
    assert gauges(bandit) == {"rollout": "0.4", "rollout_stopped": "0.0", "guardrail_breached": "1.0"}


@pytest.mark.slow
def test_an_idle_bandit_ramps_to_the_end_where_nothing_is_left_to_compare(service):
    bandit = launched(service, ramp=RAMP)
    assert state(traffic(bandit, no_harm)) == "unknown"
    view = after(bandit, 800)
    assert (state(view), view["rollout"]) == ("safe", 0.4)
    service.kill_learner()
    view = after(bandit, 300)
    assert view["rollout"] == 0.6 and view["rollout_events"][1]["evidence"]["unsubscribe"]["outcomes"] == 400
    assert after(bandit, 5000)["rollout"] == 0.6  # Each step needs evidence of its own.
    traffic(bandit, no_harm)
    view = after(bandit, 1100)
    assert (history(view), view["ramping"]) == ([("step", 0.4), ("step", 0.6), ("step", 1)], False)
    assert state(view) == "unknown" and "baseline gets no traffic" in view["guardrail_states"]["unsubscribe"]["verdict"]


def test_the_ramp_waits_for_metrics_that_may_still_come(service):
    bandit = launched(service, ramp=RAMP, feedback={"window_seconds": 5000})
    decisions = decided(bandit)
    report(bandit, decisions[:1], no_harm)
    report(bandit, decisions[1:], lambda _: {"reward": 1})
    view = after(bandit, 4000)
    assert view["rollout"] == 0.4 and "windows are open" in view["guardrail_states"]["unsubscribe"]["verdict"]
    report(bandit, [each for each in decisions[1:] if each["source"] == "policy"], lambda _: {"unsubscribe": 1})
    assert history(after(bandit, 4000)) == [("step", 0.4), ("stop", 0)]


def test_the_ramp_waits_for_a_metric_that_was_never_reported(service):
    bandit = launched(service, ramp=RAMP)
    traffic(bandit, lambda _: {"reward": 1, "unsubscribed": 1})
    view = after(bandit, 5000)
    assert view["rollout"] == 0.4 and "has reported 'unsubscribe'" in view["guardrail_states"]["unsubscribe"]["verdict"]


@pytest.mark.parametrize("named", [{}, {"rollout": 1}])
def test_putting_the_same_ramp_again_changes_nothing(service, named):
    bandit = Bandit(service).put(ramp=RAMP, **named)
    assert after(bandit, 600)["rollout"] == 0.4
    bandit.put(ramp=RAMP, **named)
    assert after(bandit, 600)["rollout"] == 0.6
    view = bandit.put(ramp=RAMP, **named).view()
    assert (history(view), view["rollout"], view["ramping"]) == ([("step", 0.4), ("step", 0.6)], 0.6, True)


@pytest.mark.parametrize("rollout", [0, 0.4, 0.7])
def test_the_ramp_never_undoes_an_operator(service, rollout):
    bandit = Bandit(service).put(ramp=RAMP)
    assert after(bandit, 1100)["rollout"] == 0.6
    assert not bandit.patch(rollout=rollout)["ramping"]
    bandit.put(ramp=RAMP)
    resume(bandit)
    assert after(bandit, 5000)["rollout"] == rollout
    if not rollout:  # New steps, as in an older file, must not turn the policy back on.
        assert bandit.patch(ramp={"steps": [0.3, 0.9]})["rollout"] == 0
        bandit.patch(ramp=None)
    assert bandit.patch(ramp={"steps": [0.2, 0.9], "min_seconds": 10})["rollout"] == 0.2
    assert after(bandit, 20)["rollout"] == 0.9


@pytest.mark.slow
@pytest.mark.parametrize("takes_effect", [False, True])
def test_a_learner_that_is_killed_as_it_stops_a_bandit_leaves_one_stop(service, takes_effect):
    bandit, configure = launched(service), service.store.bandits.configure

    def killed(*arguments, **keywords):
        if takes_effect:
            configure(*arguments, **keywords)
        raise KeyboardInterrupt

    after(bandit, 0)
    with mock.patch.object(service.store.bandits, "configure", killed), pytest.raises(KeyboardInterrupt):
        traffic(bandit, harm)
    service.kill_learner()
    assert history(after(bandit, 0)) == [("stop", 0)]
    resume(bandit)
    service.kill_learner()
    assert history(after(bandit, 700)) == [("stop", 0), ("resume", 0.5)]


def test_a_stop_that_the_store_refused_is_made_by_the_next_learner(service):
    bandit = launched(service)
    with mock.patch.object(service.store.bandits, "configure", side_effect=Full("Full.")):
        assert traffic(bandit, harm)["stopped"] is None
    service.kill_learner()
    assert history(after(bandit, 0)) == [("stop", 0)]


def test_a_learner_with_an_outdated_view_changes_nothing(service):
    bandit, store = launched(service), service.store
    report(bandit, decided(bandit), harm)
    outdated, clock = store.bandits.states(["mail"])["mail"], PacingClock()
    lease = store.leases.acquire("mail", outdated.generation, "other")
    other = Trainer(store, lease, outdated, Settings(), clock)
    store.leases.renew(lease, release=True)
    assert after(bandit, 0)["stopped"]
    other.bandit.apply(store.log.read("mail", 0, 10_000)[:-1])
    resume(bandit)
    other._steering.steer(other.bandit, outdated)
    assert other._steering.owes_change and history(bandit.view()) == [("stop", 0), ("resume", 0.5)]


@pytest.mark.slow
def test_the_evidence_and_the_stop_outlast_a_restart(location):
    with InProcessService(location, checkpoint_seconds=1) as service:
        bandit = launched(service, ramp=RAMP)
        report(bandit, decided(bandit, 50), harm)
        assert after(bandit, 0)["stopped"] is None
        service.kill_learner()
        view = traffic(bandit, harm)
        assert view["guardrail_states"]["unsubscribe"]["outcomes"] == 450
        assert_checkpoint_equals_a_clean_run(service.store, "mail")
    with InProcessService(location) as service:
        assert {each["source"] for each in decided(Bandit(service, "mail"), 40)} == {"baseline"}


def test_a_config_file_starts_a_ramp_once(store, caplog):
    fields = {"ramp": RAMP, "guardrails": GUARD, "stopped": {"reason": "Copied.", "time": "2030-01-01"}}
    bandits = Bandits(store, Settings())
    bandits.create_missing({"mail": BanditConfig.from_fields(fields)})
    first = bandits.state("mail")
    config = config_of(first)
    assert (config.rollout, config.metrics, config.stopped) == (0.4, ["unsubscribe"], None)
    bandits.create_missing({"mail": BanditConfig.from_fields(fields)})
    assert bandits.state("mail").revision == first.revision and "differs" not in caplog.text
