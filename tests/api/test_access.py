"""Keys, public rewards and CORS."""

import logging

import pytest

from support.calls import ok, refusal
from support.service import InProcessService

CALLER, ADMIN = {"authorization": "Bearer caller-secret"}, {"authorization": "Bearer admin-secret"}
SHOP = "http://shop.localhost"


@pytest.fixture(scope="module")
def shared_service(module_location):
    with InProcessService(
        module_location, api_key="caller-secret", admin_key="admin-secret", cors_origins=SHOP
    ) as running:
        yield running


@pytest.fixture(autouse=True)
def open_bandit_and_a_log_without_keys(service, caplog):
    caplog.set_level(logging.INFO, "banditd")
    config = {"arms": ["a"], "public_reward": 1, "feedback": {"aggregate": "sum"}}
    ok(service.http.put("/bandits/open", json=config, headers=ADMIN))
    yield
    assert not any("secret" in record.getMessage() for record in caplog.get_records("call"))


def decide(service, **fields):
    return ok(service.http.post("/decide", json={"arms": ["a"], **fields}, headers=CALLER))["decision_id"]


@pytest.mark.parametrize(
    ("method", "path", "body", "statuses"),
    [
        ("POST", "/decide", {"arms": ["a"]}, [401, 401, 200, 200]),
        ("POST", "/decide/batch", {"requests": []}, [401, 401, 200, 200]),
        ("POST", "/reward", {"decision_id": "x", "reward": 1}, [401, 401, 404, 404]),
        ("POST", "/reward/batch", {"requests": []}, [401, 401, 200, 200]),
        ("POST", "/events", {"bandit": "nobody", "unit": "ann", "arm": "a"}, [401, 401, 404, 404]),
        ("POST", "/events/batch", {"requests": []}, [401, 401, 200, 200]),
        ("GET", "/bandits", None, [401, 401, 200, 200]),
        ("GET", "/bandits/open", None, [401, 401, 200, 200]),
        ("PUT", "/bandits/other", {}, [401, 401, 403, 200]),
        ("PATCH", "/bandits/open", {}, [401, 401, 403, 200]),
        ("POST", "/bandits/open/resume", None, [401, 401, 403, 200]),
        ("DELETE", "/bandits/nobody", None, [401, 401, 403, 404]),
        *(("GET", path, None, [200] * 4) for path in ("/healthz", "/readyz", "/metrics")),
    ],
)
def test_each_key_opens_its_own_scope(service, method, path, body, statuses):
    callers = [{}, {"authorization": "Bearer caller-secre"}, CALLER, ADMIN]
    responses = [service.http.request(method, path, json=body, headers=headers) for headers in callers]
    assert [response.status_code for response in responses] == statuses
    assert not any("secre" in response.text for response in responses)


def test_a_public_reward_takes_one_value_once_for_the_services_own_ids(service):
    def post(decision_id, reward=1, **fields):
        return service.http.post("/reward", json={"decision_id": decision_id, "reward": reward, **fields})

    issued = decide(service, bandit="open")
    own = decide(service, bandit="open", decision_id="order-1")
    for refused in (post(issued, 100), post(own, bandit="open"), post(decide(service)), post(issued, bandit="default")):
        assert refused.status_code == 401
    assert [ok(post(issued, reward_id=name))["status"] for name in "ab"] == ["accepted", "duplicate"]
    lookalike = service.http.post("/decide", json={"bandit": "open", "decision_id": f"open.{'f' * 43}"}, headers=CALLER)
    assert refusal(lookalike)[0] == 422


def test_only_the_configured_origins_may_read_answers(service):
    def allowed(origin):
        asking = {
            "origin": origin,
            "access-control-request-method": "POST",
            "access-control-request-headers": "authorization",
        }
        return service.http.options("/decide", headers=asking).headers.get("access-control-allow-origin")

    assert (allowed(SHOP), allowed("http://other.localhost")) == (SHOP, None)
