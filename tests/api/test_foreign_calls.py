"""Calls from other origins, to other host names, and with query parameters that the route does not have."""

import pytest

from support.service import InProcessService

CHANGES = [
    ("PUT", "/bandits/home"),
    ("PATCH", "/bandits/home"),
    ("DELETE", "/bandits/home"),
    ("POST", "/bandits/home/history"),
    ("POST", "/bandits/home/rollback"),
    ("PUT", "/bandits/home/model"),
]
ADMIN_CALLS = [*CHANGES, ("GET", "/bandits/home/outcomes"), ("GET", "/bandits/home/model")]
FOREIGN = {"origin": "https://other.example"}


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    settings = {"cors_origins": "https://shop.example/", "allowed_hosts": "Bandits.example:8000, *.internal"}
    with InProcessService({"data_dir": tmp_path_factory.mktemp("data")}, **settings) as service:
        service.http.put("/bandits/home", json={"arms": ["a", "b"]}).raise_for_status()
        yield service.http


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


@pytest.mark.parametrize("origin", ["https://other.example", "null", "http://localhost:3000"])
def test_a_foreign_page_cannot_make_admin_calls(http, origin):
    for method, path in ADMIN_CALLS:
        assert refusal(http.request(method, path, headers={"origin": origin})) == (403, "forbidden_origin")
    for key in ({}, {"Ocp-Apim-Subscription-Key": "any"}):
        response = http.put("/personalizer/v1.0/configurations/service", json={}, headers={"origin": origin} | key)
        assert refusal(response) == (403, "OperationNotAllowed")
    assert http.post("/decide", json={"bandit": "home"}, headers={"origin": origin}).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [{"origin": "http://localhost"}, {"origin": "https://shop.example"}, FOREIGN | {"sec-fetch-site": "same-origin"}],
    ids=["own", "listed", "own, behind a proxy"],
)
def test_own_and_listed_pages_can(http, headers):
    assert http.patch("/bandits/home", json={}, headers=headers).status_code == 200


@pytest.mark.slow
def test_the_admin_key_is_enough_from_any_origin_and_host(tmp_path, caplog):
    with InProcessService({"data_dir": tmp_path}, admin_key="secret") as service:
        headers = FOREIGN | {"authorization": "Bearer secret", "host": "any.example"}
        assert service.http.put("/bandits/home", json={}, headers=headers).status_code == 200
    assert "--allowed-hosts" not in caplog.text


def test_only_listed_names_and_addresses_are_answered(http):
    for host in ("bandits.example", "BANDITS.example.:80", "a.internal", "localhost:1", "10.1.2.3:80", "[::1]:80"):
        assert http.get("/bandits", headers={"host": host}).status_code == 200
    for host in ("other.example", "bandits.example.other.example", "127.0.0.1.other.example"):
        for path in ("/bandits/home/outcomes", "/decide", "/metrics"):
            assert refusal(http.get(path, headers={"host": host})) == (403, "forbidden_host")
        assert http.get("/readyz", headers={"host": host}).status_code == 200


def test_with_no_list_and_no_key_a_foreign_host_is_answered_with_one_warning(tmp_path, caplog):
    with InProcessService({"data_dir": tmp_path}) as service:
        for host in ("localhost", "127.0.0.1:8000", "first.example", "second.example", "first.example"):
            assert service.http.get("/bandits", headers={"host": host}).status_code == 200
    (warning,) = (message for message in caplog.messages if "--allowed-hosts" in message)
    assert "first.example" in warning


@pytest.mark.parametrize(("method", "path"), CHANGES)
def test_an_unknown_query_parameter_changes_nothing(http, method, path):
    response = http.request(method, f"{path}?dry_run=true", json={"arms": ["c"]})
    assert refusal(response) == (422, "invalid_request")
    assert "dry_run" in response.text
    assert http.get("/bandits/home?cache_buster=1").json()["arms"] == ["a", "b"]


def test_reset_is_known_only_where_it_has_a_meaning(http):
    assert http.patch("/bandits/home?reset=true", json={}).status_code == 200
    assert http.delete("/bandits/home?reset=true").status_code == 422
