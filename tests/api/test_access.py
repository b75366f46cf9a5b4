"""Keys, public rewards and CORS, against one live server."""

import subprocess
import sys

import pytest

from support.calls import ok, refusal
from support.servers import Server, clean_environment

CALLER, ADMIN = {"authorization": "Bearer caller-secret"}, {"authorization": "Bearer admin-secret"}
SHOP = "http://shop.localhost"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    keys = {"BANDITD_API_KEY": "caller-secret", "BANDITD_ADMIN_KEY": "admin-secret"}
    with Server(["--role", "decider", "--cors-origins", SHOP], tmp_path_factory.mktemp("keys"), keys) as running:
        config = {"arms": ["a"], "public_reward": 1, "feedback": {"aggregate": "sum"}}
        ok(running.http.put("/bandits/open", json=config, headers=ADMIN))
        yield running
        assert "secret" not in running.log


def decide(server, **fields):
    return ok(server.http.post("/decide", json={"arms": ["a"], **fields}, headers=CALLER))["decision_id"]


@pytest.mark.parametrize(
    ("method", "path", "body", "statuses"),
    [
        ("POST", "/decide", {"arms": ["a"]}, [401, 401, 200, 200]),
        ("POST", "/decide/batch", {"requests": []}, [401, 401, 200, 200]),
        ("POST", "/reward", {"decision_id": "x", "reward": 1}, [401, 401, 404, 404]),
        ("POST", "/reward/batch", {"requests": []}, [401, 401, 200, 200]),
        ("GET", "/bandits", None, [401, 401, 200, 200]),
        ("GET", "/bandits/open", None, [401, 401, 200, 200]),
        ("PUT", "/bandits/other", {}, [401, 401, 403, 200]),
        ("PATCH", "/bandits/open", {}, [401, 401, 403, 200]),
        ("DELETE", "/bandits/nobody", None, [401, 401, 403, 404]),
        *(("GET", path, None, [200] * 4) for path in ("/healthz", "/readyz", "/metrics")),
    ],
)
def test_each_key_opens_its_own_scope(server, method, path, body, statuses):
    callers = [{}, {"authorization": "Bearer caller-secre"}, CALLER, ADMIN]
    responses = [server.http.request(method, path, json=body, headers=headers) for headers in callers]
    assert [response.status_code for response in responses] == statuses
    assert not any("secre" in response.text for response in responses)


def test_a_public_reward_takes_one_value_once_for_the_services_own_ids(server):
    def post(decision_id, reward=1, **fields):
        return server.http.post("/reward", json={"decision_id": decision_id, "reward": reward, **fields})

    issued = decide(server, bandit="open")
    own = decide(server, bandit="open", decision_id="order-1")
    for refused in (post(issued, 100), post(own, bandit="open"), post(decide(server)), post(issued, bandit="default")):
        assert refused.status_code == 401
    assert [ok(post(issued, reward_id=name))["status"] for name in "ab"] == ["accepted", "duplicate"]
    lookalike = server.http.post("/decide", json={"bandit": "open", "decision_id": f"open.{'f' * 43}"}, headers=CALLER)
    assert refusal(lookalike)[0] == 422


def test_only_the_configured_origins_may_read_answers(server):
    def allowed(origin):
        asking = {
            "origin": origin,
            "access-control-request-method": "POST",
            "access-control-request-headers": "authorization",
        }
        return server.http.options("/decide", headers=asking).headers.get("access-control-allow-origin")

    assert (allowed(SHOP), allowed("http://other.localhost")) == (SHOP, None)


def test_listening_beyond_loopback_without_a_key_is_refused(tmp_path):
    command = [sys.executable, "-m", "banditd", "serve", "--host", "0.0.0.0", "--port", "0"]
    ended = subprocess.run(command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True, timeout=60)
    assert ended.returncode == 1 and "BANDITD_API_KEY" in ended.stderr
