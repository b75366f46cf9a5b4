"""Deciding and rewarding over HTTP, on each store."""

import json
import math
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from banditd.api.metrics import LABELLED_ARMS
from support.calls import ARMS, Bandit, ok, refusal


def test_the_default_bandit_decides_with_no_set_up(service):
    reply = ok(service.http.post("/decide", json={"arms": ["a", "b"]}))
    assert reply.keys() >= {"decision_id", "arm", "propensity", "model_version", "logged"}
    assert (reply["propensity"], reply["logged"]) == (pytest.approx(0.5), True)


@pytest.mark.parametrize("content_type", ["text/plain", "application/x-www-form-urlencoded"])
def test_json_is_read_whatever_its_label(bandit, content_type):
    def post(path, body):
        return ok(bandit.server.http.post(path, content=json.dumps(body), headers={"content-type": content_type}))

    decision = post("/decide", {"bandit": bandit.name})
    assert post("/reward", {"decision_id": decision["decision_id"], "reward": 1}) == {"status": "accepted"}


def test_an_arm_is_answered_as_it_was_sent(bandit):
    assert [bandit.decide(arms=[arm])["arm"] for arm in (7, "7", {"id": 7}, 10**30)] == [7, "7", 7, 10**30]


def test_any_finite_context_is_logged_and_learned(bandit):
    contexts = [{}, [], [1, 2.5], {"a": 10**400, "b": -1e308, "\0": "\U0001f600", "c": [None, {"d": [[1], "x"]}]}]
    for context in contexts:
        bandit.reward(bandit.decide(context), 1)
    assert bandit.wait_for(learned=len(contexts))["skipped"] == 0


@pytest.mark.slow
def test_served_frequencies_match_the_propensities_of_a_trained_frozen_model(service):
    bandit = Bandit(service).put(policy={"name": "neuralbandit2"}, min_exploration=0.2)
    bandit.teach_colours(60)
    replies = [bandit.decide({"favourite": "red"}, explain=True) for _ in range(1000)]
    served, chances = Counter(reply["arm"] for reply in replies), replies[0]["probabilities"]
    assert all(reply["propensity"] == chances[reply["arm"]] for reply in replies)
    for arm, chance in chances.items():
        assert abs(served[arm] - 1000 * chance) < 4 * math.sqrt(1000 * chance * (1 - chance))


def test_a_seed_fixes_the_draws_of_each_bandit_whatever_the_others_do(service):
    first, second = Bandit(service).put(), Bandit(service).put()
    arms = [[bandit.decide()["arm"] for bandit in (first, second)] for _ in range(40)]
    assert all(one == other for one, other in arms) and len({one for one, _ in arms}) == len(ARMS)
    ok(service.http.patch(f"{first.path}?reset=true", json={}))
    assert [first.decide()["arm"] for _ in arms] == [one for one, _ in arms]


def test_a_second_reward_is_a_duplicate_and_a_large_one_is_clipped(bandit):
    decision = bandit.decide()
    assert bandit.reward(decision, 1e300) == {"status": "accepted", "clipped": True}
    assert bandit.reward(decision, 0) == {"status": "duplicate"}
    assert bandit.wait_for(learned=1, rewards=1, clipped=1, pending=0)["mean_reward"] == 1


def test_a_retry_under_the_callers_id_gets_the_first_answer(bandit):
    first = bandit.decide({"a": 1, "b": 2}, decision_id="order/1 {x}")
    assert all(bandit.decide({"b": 2, "a": 1}, decision_id="order/1 {x}") == first for _ in range(10))
    assert refusal(bandit.try_decide({"a": 2}, decision_id="order/1 {x}"))[:2] == (409, "decision_id_in_use")
    status, _, message = refusal(bandit.try_reward(first, 1))
    assert status == 404 and '"bandit"' in message
    assert bandit.reward(first, 1, bandit=bandit.name) == {"status": "accepted"}
    assert bandit.stats()["decisions"] == 1


def test_ignored_silence_expires_and_a_late_reward_is_told_so(service):
    bandit = Bandit(service).put(feedback={"window_seconds": 60})
    decision = bandit.decide()
    service.pass_time(61)
    stats = bandit.wait_for(expired=1, pending=0, learned=0)
    assert refusal(bandit.try_reward(decision, 1))[:2] == (410, "window_closed")
    assert bandit.stats() == stats


@pytest.mark.parametrize(("aggregate", "total"), [("first", 2), ("sum", 5), ("max", 3)])
def test_windows_close_on_their_own_and_combine_their_rewards(service, aggregate, total):
    feedback = {"on_silence": -1, "window_seconds": 60, "aggregate": aggregate}
    bandit = Bandit(service).put(feedback=feedback, reward_range=[-1, 10])
    bandit.decide()
    decision = bandit.decide()
    for value, reward_id in [(2, "a"), (3, "b"), (3, "b")]:
        bandit.reward(decision, value, reward_id=reward_id)
    service.pass_time(61)
    assert bandit.wait_for(learned=2, pending=0)["mean_reward"] == (total - 1) / 2


def deep(levels):
    return {"a": deep(levels - 1)} if levels else 1


BAD_DECISIONS = [
    (b'{"bandit": "NAME", ', 400, "not valid JSON"),
    (b"", 400, "not valid JSON"),
    (b'{"bandit": "NAME", "context": {"a": "\xff"}}', 400, "not valid JSON"),
    (b"[" * 100_000, 400, "not valid JSON"),
    (b"[]", 422, "object"),
    (b'{"bandit": "NAME", "context": {"a": {"b": NaN}}}', 422, "context.a.b"),
    (b'{"bandit": "NAME", "context": [1, 1e999]}', 422, "infinite"),
    (b'{"bandit": "NAME", "arms": [{"id": 1, "features": {"p": NaN}}]}', 422, "NaN"),
    ({"contxt": {}}, 422, "contxt"),
    ({"context": "FR"}, 422, "context"),
    ({"bandit": "nobody"}, 404, "nobody"),
    ({"bandit": "{no}/body"}, 404, "{no}/body"),
    ({"arms": []}, 422, "no arms"),
    ({"arms": [7, "7"]}, 422, "twice"),
    ({"arms": [True]}, 422, "string or an integer"),
    ({"arms": [{"id": "a", "feature": {}}]}, 422, "arms.0.feature"),
    ({"arms": list(range(1001))}, 422, "max_arms"),
    ({"arms": ["x" * 257]}, 422, "max_id_length"),
    ({"decision_id": "x" * 257}, 422, "max_id_length"),
    ({"context": [0] * 4097}, 422, "max_features"),
    ({"context": deep(9)}, 422, "max_nesting"),
    ({"context": {"a": "x" * (1 << 20)}}, 413, "max_body_bytes"),
]
BAD_REWARDS = [
    (b'{"decision_id": "NAME", "reward": NaN}', 422, "finite"),
    (b'{"decision_id": "NAME", "reward": 1e999}', 422, "finite"),
    ({"reward": 10**400}, 422, "reward"),
    ({"reward": "1"}, 422, "number"),
    ({"reward": 1, "rewrd_id": "a"}, 422, "rewrd_id"),
    ({}, 422, "reward"),
    ({"reward": 1, "bandit": "nobody"}, 404, "nobody"),
    ({"reward": 1, "decision_id": "invented"}, 404, "invented"),
    ({"reward": 1, "decision_id": f"default.{'f' * 43}"}, 404, "unknown"),
]


@pytest.mark.parametrize(
    ("path", "field", "cases"), [("/decide", "bandit", BAD_DECISIONS), ("/reward", "decision_id", BAD_REWARDS)]
)
def test_bad_input_is_refused_by_its_cause_and_changes_nothing(bandit, path, field, cases):
    value = {"bandit": bandit.name, "decision_id": bandit.decide()["decision_id"]}[field]
    moving = {"activity": None}  # It follows the learner and the clock.
    before = bandit.view() | moving
    for body, status, cause in cases:
        sent = body.replace(b"NAME", value.encode()) if isinstance(body, bytes) else json.dumps({field: value} | body)
        found, _, message = refusal(bandit.server.http.post(path, content=sent))
        assert found == status and cause in message, (sent[:80], message)
    assert bandit.view() | moving == before


@pytest.mark.parametrize(
    ("fields", "home"),
    [({"on_silence": 0}, '"feedback"'), ({"arms": [{"id": "a", "price": 3}]}, '"features"'), ({"slots": 3}, "/decide")],
)
def test_a_misplaced_field_is_told_where_it_goes(service, fields, home):
    assert home in refusal(service.http.put("/bandits/misplaced", json=fields))[2]


def test_unknown_routes_and_methods_have_the_error_shape(service):
    assert refusal(service.http.get("/decisions"))[:2] == (404, "unknown_route")
    assert refusal(service.http.get("/decide"))[:2] == (405, "method_not_allowed")
    assert refusal(service.http.post("/healthz"))[:2] == (405, "method_not_allowed")


def test_metrics_count_traffic_and_learning_under_bounded_labels(service):
    bandit = Bandit(service).put(policy={"name": "neuralbandit2"})
    bandit.reward(bandit.decide(arms=['a"\n\\']), 1)
    for arm in range(2 * LABELLED_ARMS):
        bandit.decide(arms=[arm])
    bandit.wait_for(learned=1)
    samples = [
        s for family in text_string_to_metric_families(service.http.get("/metrics").text) for s in family.samples
    ]

    def own(name):
        return [s for s in samples if s.name == f"banditd_{name}" and s.labels.get("bandit") == bandit.name]

    by_arm = {sample.labels["arm"]: sample.value for sample in own("decisions_total")}
    assert (len(by_arm), sum(by_arm.values()), by_arm['a"\n\\']) == (LABELLED_ARMS + 1, 2 * LABELLED_ARMS + 1, 1)
    assert [sample.value for sample in own("rewards_total")] == [1]
    assert sum(sample.value for sample in own("committee_weight")) == pytest.approx(1)
    assert len(own("learner_lag_events")) == len(own("snapshot_age_seconds")) == 1
    assert any(s.name == "banditd_request_seconds_bucket" and s.labels["le"] == "0.0001" for s in samples)


def test_a_bandit_shows_the_designed_defaults(service):
    view = ok(service.http.put("/bandits/plain"))
    assert (view["arms"], view["min_exploration"], view["reward_range"]) == ([], 0.002, [0, 1])
    assert view["feedback"] == {"on_silence": "ignore", "window_seconds": 600, "aggregate": "first"}
    assert {"default", "plain"} <= {bandit["name"] for bandit in ok(service.http.get("/bandits"))["bandits"]}


def test_patch_changes_only_what_it_names_and_keeps_the_model(bandit):
    bandit.reward(bandit.decide(), 1)
    bandit.wait_for(learned=1)
    bandit.server.http.patch(bandit.path, json={"feedback": {"window_seconds": 5}})
    view = ok(bandit.server.http.patch(bandit.path, json={"feedback": {"on_silence": 0}, "min_exploration": 1}))
    assert view["feedback"] == {"on_silence": 0, "window_seconds": 5, "aggregate": "first"}
    assert (view["arms"], view["stats"]["learned"], view["model_version"]) == (ARMS, 1, 1)
    assert bandit.decide()["propensity"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("change", [{"policy": {"name": "uniform"}}, {"reward_range": [0, 5]}])
def test_discarding_what_was_learned_takes_a_reset(bandit, change):
    bandit.reward(bandit.decide(), 1)
    still_open = bandit.decide()
    bandit.wait_for(learned=1)
    assert refusal(bandit.server.http.patch(bandit.path, json=change))[:2] == (409, "would_discard_learning")
    assert ok(bandit.server.http.patch(f"{bandit.path}?reset=true", json=change))["stats"]["decisions"] == 0
    assert bandit.try_reward(still_open, 1).status_code == 404
    decision = bandit.decide()
    assert decision["model_version"] == 0
    bandit.reward(decision, 0)
    assert bandit.wait_for(learned=1)["mean_reward"] == 0


def test_the_printed_update_rule_survives_a_round_trip(service):
    bandit = Bandit(service).put(policy={"name": "neuralbandit1", "max_importance_weight": "inf"})
    bandit.reward(bandit.decide(), 1)
    bandit.wait_for(learned=1)
    assert bandit.view()["policy"]["max_importance_weight"] == "inf"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"policy": {"name": "best"}}, "neuralbandit2"),
        ({"policy": {"name": "neuralbandit2", "gama": 0.1}}, "policy.gama"),
        ({"policy": {"name": "neuralbandit2", "hidden_sizes": [4096] * 8}}, "MiB"),
        ({"reward_range": [1, 1]}, "low below high"),
        ({"feedback": {"on_silence": "zero"}}, "ignore"),
        ({"arms": ["a", "a"]}, "twice"),
        ({"arm": []}, "'arm'"),
    ],
)
def test_a_bad_configuration_changes_nothing(bandit, config, cause):
    before = bandit.view()
    for method in ("PUT", "PATCH"):
        status, _, message = refusal(bandit.server.http.request(method, bandit.path, json=config))
        assert status == 422 and cause in message
    assert bandit.view() == before


def test_a_deleted_bandit_is_gone_but_default_comes_back(bandit):
    decision, http = bandit.decide(), bandit.server.http
    ok(http.delete(bandit.path))
    responses = [bandit.try_decide(), bandit.try_reward(decision, 1), http.get(bandit.path), http.delete(bandit.path)]
    assert {refusal(response)[:2] for response in responses} == {(404, "unknown_bandit")}
    ok(http.delete("/bandits/default"))
    assert http.post("/decide", json={"arms": ["a"]}).is_success
