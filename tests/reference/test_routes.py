"""The routes answer with the fields, and take the keys, that the OpenAPI document says. routes.md is made from it."""

import json
import re

import pytest

from support.calls import Bandit, ok
from support.service import InProcessService

pytestmark = pytest.mark.slow
CALLER, ADMIN = "the-callers-key", "the-admins-key"


@pytest.fixture(scope="module")
def keyed(empty_location):
    with empty_location("sqlite") as location, InProcessService(location, api_key=CALLER, admin_key=ADMIN) as service:
        service.http.headers["authorization"] = f"Bearer {ADMIN}"
        yield service


@pytest.fixture(scope="module")
def document(keyed):
    return ok(keyed.http.get("/openapi.json"))


def undescribed(value, schema, schemas):
    """The names in a JSON value that its schema does not describe."""
    if "$ref" in schema:
        return undescribed(value, schemas[schema["$ref"].rpartition("/")[2]], schemas)
    if not isinstance(value, (dict, list)):
        return []
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return min((undescribed(value, branch, schemas) for branch in branches), key=len)
    if schema.get("type") not in (None, "array" if isinstance(value, list) else "object"):
        return ["a value of another type"] * 100
    if isinstance(value, list):
        return [name for item in value for name in undescribed(item, schema.get("items", {}), schemas)]
    fields, others = schema.get("properties", {}), schema.get("additionalProperties", "properties" not in schema)
    found = [name for name in value if not (others or fields.get(name, {}).get("description"))]
    for name, inner in value.items():
        found += undescribed(inner, fields.get(name, others if isinstance(others, dict) else {}), schemas)
    return found


def test_answers_have_no_field_that_is_not_described(keyed, document):
    schemas, checked = document["components"]["schemas"], set()

    def call(route, body=None, **query):
        method, path = route.split()
        url = path.format(name="shop", unit="u1", decision_id=query.pop("decision_id", ""))
        response = keyed.http.request(method, url, json=body, params=query)
        assert response.status_code == 200, response.text
        answers = [json.loads(line) for line in response.content.splitlines()]
        content = document["paths"][path][method.lower()]["responses"]["200"]["content"]
        schema = content[response.headers["content-type"]]["schema"]
        assert answers and schema and [name for each in answers for name in undescribed(each, schema, schemas)] == []
        checked.add(route)
        return answers[0]

    assert undescribed({"slate": [{"new": 1}]}, schemas["DecideReply"], schemas) == ["new"]
    settings = {"policy": {"name": "thompson"}, "history": True, "sticky_seconds": 60, "goal": "decide"}
    settings |= {"guardrails": {"reward": {"max_fall": 1}}, "ramp": {"steps": [0.5, 0.9]}}
    call("PUT /bandits/{name}", {"arms": ["a", "b", "c"], **settings})
    call("PATCH /bandits/{name}", {"feedback": {"on_silence": 0}})
    call("PATCH /bandits/{name}/campaigns", {"upsert": [{"id": "spring", "budget": {"limit": 1000}}]})
    call(
        "PATCH /bandits/{name}/arms", {"upsert": [{"id": "a", "campaign": "spring", "features": {"x": 1}, "value": 2}]}
    )
    event, asked = {"bandit": "shop", "unit": "u1", "arm": "c"}, {"bandit": "shop", "baseline": "a"}
    call("POST /events", event)
    call("POST /events/batch", {"requests": [event, {}]})
    made = call("POST /decide", asked | {"unit": "u1", "slots": 2, "explain": True, "deferred": True})
    call("POST /activate", {"decision_id": made["decision_id"]})
    assert call("POST /reward", {"decision_id": made["decision_id"], "slot": 0, "reward": 5})["clipped"]
    contexts = [{"device": "phone" if row % 2 else "desk"} for row in range(60)]
    first, *rest = call("POST /decide/batch", {"requests": [asked | {"context": each} for each in contexts]})["results"]
    call("POST /void", {"decision_id": first["decision_id"]})
    call("POST /reward/batch", {"requests": [{"decision_id": each["decision_id"], "reward": 1} for each in rest]})
    call("GET /units/{unit}")
    call("GET /decisions/{decision_id}", decision_id=made["decision_id"])
    keyed.pass_time(700)
    keyed.learn()
    row = call("GET /bandits/{name}/outcomes")
    call("POST /bandits/{name}/history", {"rows": [{"key": "1", "outcome": row}]})
    assert call("GET /bandits/{name}/report", by="device")["segments"]
    assert call("GET /bandits/{name}/report", group="campaign")["groups"]
    call("POST /bandits/{name}/preview", {"unit": "u1"})
    call("POST /units/{unit}/merge", {"from": "cookie"})
    with keyed.learning():
        assert keyed.http.get("/bandits/shop/model").status_code == 200
        call("POST /bandits/{name}/rollback")
    for part in ("", "/{name}", "/{name}/arms", "/{name}/campaigns", "/{name}/models"):
        call(f"GET /bandits{part}")
    for route in ("POST /bandits/{name}/resume", "DELETE /units/{unit}", "DELETE /bandits/{name}"):
        call(route)
    call("GET /healthz")
    call("GET /readyz")
    routes = {f"{method.upper()} {path}" for path, methods in document["paths"].items() for method in methods}
    assert routes - checked == {"GET /metrics", "GET /bandits/{name}/model", "PUT /bandits/{name}/model"}


def test_each_route_takes_the_key_that_it_names(keyed, document):
    made = Bandit(keyed).put(policy={"name": "uniform"}, public_reward=1).decide()
    shown = {"decision_id": made["decision_id"]}
    bodies = {"/reward": shown | {"reward": 1}, "/activate": shown, "/void": shown}
    # With no key, and with the caller's. There is no keys file.
    refusals = {"admin": [401, 403], "caller": [401], "public": [], "teams": [], "none": []}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            url, body = re.sub(r"\{\w+\}", "absent", path), bodies.get(path, {})
            headers = [{"authorization": f"Bearer {key}"} for key in ("wrong", CALLER)]
            statuses = [keyed.http.request(method, url, json=body, headers=each).status_code for each in headers]
            assert [each for each in statuses if each in (401, 403)] == refusals[operation["x-key"]], (method, path)
