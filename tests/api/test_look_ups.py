"""What is held about a unit or a decision, and who may ask."""

import pytest

from support.calls import ARMS, Bandit, ok, refusal
from support.service import InProcessService

KEYS = """
[keys.web]
secret = "shop-caller"
role = "caller"
bandits = "shop"

[keys.deploy]
secret = "shop-admin"
role = "admin"
bandits = "shop"
"""


def looked_up(bandit, decision, /, **query):
    return ok(bandit.server.http.get(f"/decisions/{decision['decision_id']}", params=query))


def test_a_units_look_up_has_all_that_is_held_about_it_and_no_one_else(service, bandit):
    sticky = Bandit(service).put(sticky_seconds=3600)
    made = sticky.decide({"town": "Annville"}, unit="ann/é")
    sticky.report(unit="ann/é", reward=1, reward_id="order-1")
    for each in sticky, bandit:
        each.decide({"town": "Bobville"}, unit="bob")
    response = service.http.get("/units/ann/é")
    assert (ok(response)["unit"], list(ok(response)["bandits"])) == ("ann/é", [sticky.name])
    held = ok(response)["bandits"][sticky.name]
    assert [len(held[part]) for part in ("assignments", "showings", "entries")] == [1, 1, 1]
    assert (held["reward_ids"], held["merged"], held["more_entries"]) == (1, 0, False)
    assert "Annville" in response.text and made["decision_id"] in response.text and "Bobville" not in response.text
    ok(service.http.delete("/units/ann/é"))
    assert ok(service.http.get("/units/ann/é"))["bandits"] == {}


def test_a_decisions_look_up_has_its_request_its_draw_and_its_feedback(bandit):
    made = bandit.decide({"town": "Paris"}, unit="ann", explain=True)
    bandit.send("reward", made, metrics={"reward": 1, "revenue": 59})
    bandit.reward(bandit.decide(unit="ann"), 0)
    found = looked_up(bandit, made)
    expected = {"bandit": bandit.name, "context": {"town": "Paris"}, "unit": "ann", "arms": ARMS, "state": "seen"}
    expected |= {"source": "policy", "rollout": 1, "forced": False, "repeat": False, "model_version": 0}
    assert {name: found[name] for name in expected} == expected
    assert found["probabilities"] == pytest.approx(made["probabilities"])
    assert [slot["arm"] for slot in found["slate"]] == [made["arm"]]
    assert sorted(each["metric"] for each in found["feedback"]) == ["revenue", "reward"]
    assert [each["reward"] for each in found["outcomes"]] == [1]


def test_a_decisions_state_follows_its_feedback_and_its_window(service, bandit):
    made = bandit.decide_many([None] * 3, deferred=True)
    bandit.send("activate", made[0])
    bandit.send("void", made[1])
    assert [looked_up(bandit, each)["state"] for each in made] == ["seen", "voided", "pending"]
    service.pass_time(610)
    service.learn()
    assert [looked_up(bandit, each)["state"] for each in made] == ["seen", "voided", "expired"]


def test_an_id_of_ones_own_needs_its_bandit(service, bandit):
    made = bandit.decide({"page": 1}, decision_id="order/1")
    assert looked_up(bandit, made, bandit=bandit.name)["context"] == {"page": 1}
    for path in "/decisions/order/1", f"/decisions/other?bandit={bandit.name}":
        assert refusal(service.http.get(path))[:2] == (404, "unknown_decision")


def test_a_forgotten_persons_decision_has_neither_unit_nor_context(service, bandit):
    made = bandit.decide({"town": "Annville"}, unit="ann")
    ok(service.http.delete("/units/ann"))
    found = looked_up(bandit, made)
    assert (found["unit"], found["context"]) == (None, None)


def test_a_filter_that_a_look_up_lacks_is_refused(service, bandit):
    made = bandit.decide(unit="ann")
    for path in "/units/ann?bandit=default", f"/decisions/{made['decision_id']}?unit=bob":
        assert refusal(service.http.get(path))[:2] == (422, "invalid_request")


@pytest.mark.slow
def test_a_caller_may_merge_an_admin_may_look_and_each_keeps_to_its_bandits(tmp_path):
    def call(method, path, key, **more):
        return service.http.request(method, path, headers={"authorization": f"Bearer {key}"}, **more)

    (keys := tmp_path / "keys.toml").write_text(KEYS)
    with InProcessService({"data_dir": tmp_path / "data"}, keys_file=keys, admin_key="root") as service:
        service.http.headers["authorization"] = "Bearer root"
        shop, news = Bandit(service, "shop").put(), Bandit(service, "news").put()
        own, foreign = (f"/decisions/{each.decide(unit='cookie')['decision_id']}" for each in (shop, news))
        news.decide(decision_id="own")
        for path in "/units/cookie", own:
            assert [call("GET", path, key).status_code for key in ("wrong", "shop-caller", "shop-admin")] == [
                401,
                403,
                200,
            ]
        for path in foreign, "/decisions/own?bandit=news", f"{foreign}?bandit=news":
            assert refusal(call("GET", path, "shop-admin"))[:2] == (403, "forbidden")
        assert not call("GET", f"{foreign}?bandit=shop", "shop-admin").is_success
        assert list(ok(call("GET", "/units/cookie", "shop-admin"))["bandits"]) == ["shop"]

        assert call("POST", "/units/ann/merge", "wrong", json={"from": "cookie"}).status_code == 401
        assert ok(call("POST", "/units/ann/merge", "shop-caller", json={"from": "cookie"})) == {"bandits": 1}
        assert [each.report(unit="ann", reward=1) for each in (shop, news)] == ["accepted", "unmatched"]
        assert call("DELETE", "/units/ann", "shop-caller").status_code == 403
