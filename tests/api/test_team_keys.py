"""No route lets a team's key see or touch another team's bandit."""

import json
import logging
from typing import NamedTuple

import pytest

from banditd.api.personalizer.routes import _ROUTES as PERSONALIZER_ROUTES
from support.calls import ok
from support.keys import bearer, key_table, mount
from support.service import InProcessService

OURS, THEIRS, ABSENT = "shop-home", "news-home", "news-none"
ROOT, SHOP_ADMIN, SHOP = bearer("root"), bearer("shop-admin"), bearer("shop")
ACTIONS = [{"id": "a", "features": [{"x": 1}]}]


class Case(NamedTuple):
    """In the bodies, NAME stands for a bandit and ISSUED for an id that it gave out."""

    bodies: list = [None]
    is_for_admins: bool = False


def feedback(**fields):
    named = [{"decision_id": "ISSUED"}, {"decision_id": "order", "bandit": "NAME"}]
    return [each | fields for each in named]


DECISIONS = [{"bandit": "NAME"}]
REWARDS = [*feedback(reward=1), {"bandit": "NAME", "unit": "ann", "reward": 1}]
EVENT = {"bandit": "NAME", "unit": "ann", "arm": "a"}
FOR_ADMINS = Case([{}], is_for_admins=True)
ONE_BANDIT = {
    "POST /decide": Case(DECISIONS),
    "POST /reward": Case(REWARDS),
    "POST /activate": Case(feedback()),
    "POST /void": Case(feedback()),
    "POST /decide/batch": Case([{"requests": [each]} for each in DECISIONS]),
    "POST /reward/batch": Case([{"requests": [each]} for each in REWARDS]),
    "POST /events": Case([EVENT]),
    "POST /events/batch": Case([{"requests": [EVENT]}]),
    "GET /bandits/{name}": Case(),
    "PUT /bandits/{name}": FOR_ADMINS,
    "PATCH /bandits/{name}": Case([{"rollout": 0.5}], is_for_admins=True),
    "DELETE /bandits/{name}": FOR_ADMINS,
    "GET /bandits/{name}/report": Case(),
    "GET /bandits/{name}/arms": Case(),
    "PATCH /bandits/{name}/arms": Case([{"upsert": ["b"]}], is_for_admins=True),
    "GET /bandits/{name}/campaigns": Case(),
    "PATCH /bandits/{name}/campaigns": Case([{"upsert": [{"id": "spring"}]}], is_for_admins=True),
    "GET /bandits/{name}/outcomes": FOR_ADMINS,
    "POST /bandits/{name}/history": Case([{"rows": []}], is_for_admins=True),
    "GET /bandits/{name}/model": FOR_ADMINS,
    "PUT /bandits/{name}/model": FOR_ADMINS,
    "GET /bandits/{name}/models": FOR_ADMINS,
    "POST /bandits/{name}/rollback": FOR_ADMINS,
    "POST /bandits/{name}/resume": FOR_ADMINS,
    "POST /bandits/{name}/preview": Case([{}]),
    "POST /ofrep/v1/evaluate/flags/{bandit}": Case([{"context": {"targetingKey": "ann"}}]),
}
PERSONALIZER = {
    "POST /rank": Case([{"actions": ACTIONS}]),
    "POST /events/{id}/reward": Case([{"value": 1}]),
    "POST /events/{id}/activate": Case(),
    "POST /multislot/rank": Case([{"actions": ACTIONS, "slots": [{"id": "top", "baselineAction": "a"}]}]),
    "POST /multislot/events/{id}/reward": Case([{"reward": [{"slotId": "top", "value": 1}]}]),
    "POST /multislot/events/{id}/activate": Case(),
    "GET /configurations/service": Case(),
    "PUT /configurations/service": Case([{"explorationPercentage": 0.5}], is_for_admins=True),
}
CASES = ONE_BANDIT | {route.replace(" ", " /bandits/{name}/personalizer/v1.0"): c for route, c in PERSONALIZER.items()}
# Each of these has a test of its own below.
MANY_BANDITS = {"GET /bandits", "DELETE /units/{unit}", "GET /metrics"}
MANY_BANDITS |= {"GET /units/{unit}", "POST /units/{unit}/merge", "GET /decisions/{decision_id}"}
NO_BANDIT = {"GET /healthz", "GET /readyz", "POST /ofrep/v1/evaluate/flags"}


@pytest.fixture(scope="module")
def shared_service(module_location, tmp_path_factory):
    teams = key_table("shop", bandits="shop-*") + key_table("shop-admin", "admin", "shop-*")
    path = mount(tmp_path_factory.mktemp("keys"), teams + key_table("idle", "admin", "idle-*"))
    with InProcessService(module_location, keys_file=path, admin_key="root-secret", api_key="any-secret") as running:
        yield running


@pytest.fixture(autouse=True)
def issued(service, caplog):
    """An id of each team's bandit. Both have also decided for the unit ann, under the id order."""
    ids = {}
    for name in (OURS, THEIRS):
        config = {"arms": ["a"], "policy": {"name": "uniform"}, "public_reward": 1}
        ok(service.http.put(f"/bandits/{name}", json=config, headers=ROOT))
        ok(service.http.post("/decide", json={"bandit": name, "unit": "ann", "decision_id": "order"}, headers=ROOT))
        ids[name] = ok(service.http.post("/decide", json={"bandit": name}, headers=ROOT))["decision_id"]
    caplog.set_level(logging.INFO, "banditd")
    yield ids | {ABSENT: ids[THEIRS].replace(THEIRS, ABSENT)}
    assert not any("secret" in record.getMessage() for record in caplog.get_records("call"))


def call(service, route, body, name, decision_id, headers):
    method, path = route.split()
    text = json.dumps(body).replace("NAME", name).replace("ISSUED", decision_id)
    return service.http.request(method, path.format(name=name, bandit=name, id="order"), content=text, headers=headers)


def is_forbidden(response):
    return response.status_code == 403 or '"results":[{"error":{"code":"forbidden"' in response.text


def stored(service):
    states = service.store.bandits.states([THEIRS, ABSENT])
    return {name: (state.config, state.revision, state.position) for name, state in states.items()}


def changes(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "banditd.api.audit"]


def test_every_route_is_covered(service):
    paths = ok(service.http.get("/openapi.json"))["paths"]
    documented = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert documented - MANY_BANDITS - NO_BANDIT - ONE_BANDIT.keys() == set()
    served = {f"{method} {path}" for path, methods in PERSONALIZER_ROUTES.items() for method in methods}
    assert served == PERSONALIZER.keys()


@pytest.mark.parametrize("route", CASES)
def test_another_teams_bandit_is_refused_as_if_absent(service, issued, route):
    before = stored(service)
    for body in CASES[route].bodies:
        theirs, absent = (call(service, route, body, name, issued[name], SHOP_ADMIN) for name in (THEIRS, ABSENT))
        assert is_forbidden(theirs) and "may not use a bandit" in theirs.text
        assert theirs.text.replace(THEIRS, ABSENT) == absent.text
        assert is_forbidden(call(service, route, body, THEIRS, issued[THEIRS], SHOP))
        assert call(service, route, body, ABSENT, issued[ABSENT], {}).status_code == 401
    assert stored(service) == before


@pytest.mark.parametrize("route", CASES)
def test_a_teams_own_bandit_is_open_to_the_role_and_changes_are_logged(service, issued, route, caplog):
    case = CASES[route]
    with service.learning():
        for body in case.bodies:
            answers = [call(service, route, body, OURS, issued[OURS], key) for key in (SHOP, SHOP_ADMIN)]
            assert list(map(is_forbidden, answers)) == [case.is_for_admins, False]
            assert all(each.status_code != 401 and each.status_code < 500 for each in answers)
    is_change = case.is_for_admins and not route.startswith("GET")
    assert ["Key shop-admin: " in line and OURS in line for line in changes(caplog)] == [True] * is_change


def test_a_call_that_names_no_bandit_is_checked_against_the_one_that_it_would_use(service):
    for path, body in (("/decide", {"arms": ["a"]}), ("/reward", {"unit": "ann", "reward": 1})):
        assert is_forbidden(service.http.post(path, json=body, headers=SHOP))
    for route, case in PERSONALIZER.items():
        azure = {"Ocp-Apim-Subscription-Key": "shop-admin-secret"}
        assert is_forbidden(call(service, route.replace(" ", " /personalizer/v1.0"), case.bodies[0], "", "", azure))
    assert "personalizer" not in service.store.bandits.names()


def test_another_teams_id_finds_nothing_under_ones_own_bandit(service, issued):
    before = stored(service)
    for path, fields in (("/reward", {"reward": 1}), ("/activate", {}), ("/void", {})):
        body = {"bandit": OURS, "decision_id": issued[THEIRS], **fields}
        assert service.http.post(path, json=body, headers=SHOP).status_code == 404
    event = f"/bandits/{OURS}/personalizer/v1.0/events/{issued[THEIRS]}/reward"
    assert service.http.post(event, json={"value": 1}, headers=SHOP).status_code == 404
    assert stored(service) == before


def test_in_a_batch_only_the_foreign_requests_fail(service):
    requests = [{"bandit": name} for name in (OURS, THEIRS, OURS)]
    results = ok(service.http.post("/decide/batch", json={"requests": requests}, headers=SHOP))["results"]
    assert ["arm" in result for result in results] == [True, False, True]


def test_a_listing_has_only_the_keys_bandits(service):
    for name in ("shop-later", "news-later"):
        service.store.bandits.configure(name, b'{"field_from_the_future": 1}', revision=0, reset=True)

    def listed(headers):
        listing = ok(service.http.get("/bandits", headers=headers))
        return [bandit["name"] for bandit in listing["bandits"]] + list(listing["unreadable"])

    assert listed(SHOP) == [OURS, "shop-later"]
    assert listed(bearer("idle")) == []
    assert listed(bearer("any")) == ["default", THEIRS, OURS, "news-later", "shop-later"]


def test_a_unit_is_forgotten_only_in_the_keys_bandits_and_its_id_is_not_logged(service, caplog):
    assert is_forbidden(service.http.delete("/units/ann", headers=SHOP))
    keys = [bearer("idle"), SHOP_ADMIN, SHOP_ADMIN, ROOT]
    assert [ok(service.http.delete("/units/ann", headers=key))["entries"] for key in keys] == [0, 1, 0, 1]
    assert changes(caplog)[-1] == "Key BANDITD_ADMIN_KEY: 'DELETE /units/{unit}': done."


def test_merging_and_the_look_ups_reach_only_the_keys_bandits(service, issued):
    assert ok(service.http.post("/units/bea/merge", json={"from": "ann"}, headers=SHOP)) == {"bandits": 1}
    assert list(ok(service.http.get("/units/bea", headers=ROOT))["bandits"]) == [OURS]
    assert list(ok(service.http.get("/units/ann", headers=SHOP_ADMIN))["bandits"]) == [OURS]
    assert ok(service.http.get(f"/decisions/{issued[OURS]}", headers=SHOP_ADMIN))["bandit"] == OURS
    for path in f"/decisions/{issued[THEIRS]}", f"/decisions/{issued[ABSENT]}", f"/decisions/order?bandit={THEIRS}":
        assert is_forbidden(service.http.get(path, headers=SHOP_ADMIN))


def test_a_change_is_logged_with_its_flags_and_its_result(service, caplog):
    ok(service.http.patch(f"/bandits/{OURS}?reset=true", json={}, headers=SHOP_ADMIN))
    service.http.delete("/bandits/shop-%0Ax?key=secret", headers=SHOP_ADMIN)
    assert changes(caplog) == [
        f"Key shop-admin: 'PATCH /bandits/{OURS}?reset=true': done.",
        "Key shop-admin: 'DELETE /bandits/shop-\\nx': failed with invalid_request.",
    ]


def test_metrics_take_a_key_and_show_its_bandits(service):
    assert [service.http.get(path).status_code for path in ("/metrics", "/healthz", "/readyz")] == [401, 200, 200]
    ours, everything = (service.http.get("/metrics", headers=key).text for key in (SHOP, bearer("any")))
    assert OURS in ours and "banditd_store_up 1" in ours and "news" not in ours
    assert OURS in everything and THEIRS in everything
