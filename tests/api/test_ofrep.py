"""OFREP's routes, with no provider. system/ runs the providers against a live service."""

import json

from support.calls import ARMS, Bandit, ok
from support.servers import eventually

FLAGS = "/ofrep/v1/evaluate/flags"


def evaluate(bandit, **context):
    return bandit.server.http.post(f"{FLAGS}/{bandit.name}", json={"context": context})


def test_the_targeting_key_is_the_unit_and_no_feature(service):
    bandit = Bandit(service).put(sticky_seconds=60)
    first, again = (ok(evaluate(bandit, targetingKey="ann", page=page, banditd_baseline="red")) for page in "ab")
    assert (first["key"], first["variant"], first["reason"]) == (bandit.name, first["value"], "SPLIT")
    assert again == first | {"metadata": first["metadata"] | {"repeat": True}}

    assert bandit.report(unit="ann", reward=1) == "accepted"
    bandit.wait_for(decisions=1, learned=1)
    (outcome,) = bandit.outcomes()
    assert (outcome["unit"], outcome["context"], outcome["arm"]) == ("ann", {"page": "a"}, first["value"])


def test_without_sticky_seconds_each_evaluation_decides_and_the_first_warns(bandit, caplog):
    assert len({ok(evaluate(bandit, targetingKey=0))["metadata"]["decision_id"] for _ in range(5)}) == 5
    eventually(lambda: f"{bandit.name} is evaluated as a flag but has no sticky_seconds" in caplog.text)
    assert caplog.text.count(f"{bandit.name} is evaluated") == 1


def test_a_rollout_takes_its_baseline_from_the_context(service):
    bandit = Bandit(service).put(arms=["true", "false"], rollout=0)
    for baseline in (True, False):
        answer = ok(evaluate(bandit, targetingKey="ann", banditd_baseline=baseline))
        assert (answer["value"] is baseline, answer["metadata"]["source"]) == (True, "baseline")
    refused = evaluate(bandit, targetingKey="ann").json()
    assert refused["errorCode"] == "INVALID_CONTEXT"
    assert "banditd_baseline" in refused["errorDetails"]


def test_errors_have_ofreps_shape(service, bandit):
    good, empty = json.dumps({"context": {"targetingKey": "ann"}}), Bandit(service).put(arms=[])
    deep = '{"context": {"targetingKey": "ann", "a": ' + '{"a":' * 100 + "1" + "}" * 102
    for method, flag, body, status, code, words in [
        ("POST", bandit.name, "{", 400, "PARSE_ERROR", "not valid JSON"),
        ("POST", bandit.name, "", 400, "TARGETING_KEY_MISSING", "targetingKey"),
        ("POST", bandit.name, "null", 400, "INVALID_CONTEXT", "The body"),
        ("POST", bandit.name, good.replace("ann", ""), 400, "TARGETING_KEY_MISSING", "targetingKey"),
        ("POST", bandit.name, good.replace('"ann"', "[1]"), 400, "INVALID_CONTEXT", "a string or an integer"),
        ("POST", bandit.name, json.dumps({"context": ARMS}), 400, "INVALID_CONTEXT", "context"),
        ("POST", bandit.name, deep, 400, "INVALID_CONTEXT", "max_nesting"),
        ("POST", bandit.name, " " * (2**20 + 1), 400, "INVALID_CONTEXT", "max_body_bytes"),
        ("POST", empty.name, good, 400, "GENERAL", "no arms"),
        ("POST", "no/such é", good, 404, "FLAG_NOT_FOUND", "no bandit"),
        ("GET", bandit.name, "", 405, "GENERAL", "takes POST"),
    ]:
        response = service.http.request(method, f"{FLAGS}/{flag}", content=body)
        answer = response.json()
        assert (response.status_code, answer["key"], answer["errorCode"]) == (status, flag, code), answer
        assert words in answer["errorDetails"]
        assert answer["value"] is None
    assert bandit.stats()["decisions"] == 0


def test_the_bulk_route_is_refused_with_the_reason(service, bandit):
    for path in (FLAGS, f"{FLAGS}/"):
        response = service.http.post(path, json={"context": {"targetingKey": "ann"}})
        assert (response.status_code, response.json()["errorCode"]) == (400, "GENERAL")
        assert "decisions that nobody saw" in response.json()["errorDetails"]
    assert bandit.stats()["decisions"] == 0
