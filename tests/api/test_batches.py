"""The batch routes, on each store."""

import pytest

from support.calls import ok, refusal


def test_results_keep_their_order_and_a_bad_item_fails_alone(bandit):
    good = [{"bandit": bandit.name, "arms": list(range(size, 2 * size))} for size in (1, 3, 2)]
    bad = [{"bandit": "nobody"}, {"contxt": {}}, 7, {"bandit": bandit.name, "arms": [1, 1]}]
    results = ok(bandit.server.http.post("/decide/batch", json={"requests": [good[0], *bad, *good[1:]]}))["results"]
    decisions = [results[0], *results[5:]]
    assert all(reply["arm"] in request["arms"] for request, reply in zip(good, decisions, strict=True))
    codes = [result["error"]["code"] for result in results[1:5]]
    assert codes == ["unknown_bandit", "invalid_request", "invalid_request", "duplicate_arm"]

    ids = [decisions[0]["decision_id"], "invented", decisions[1]["decision_id"], decisions[0]["decision_id"]]
    rewards = [{"decision_id": id, "reward": 1} for id in ids]
    results = ok(bandit.server.http.post("/reward/batch", json={"requests": rewards}))["results"]
    verdicts = [result.get("status") or result["error"]["code"] for result in results]
    assert verdicts == ["accepted", "unknown_decision", "accepted", "duplicate"]
    bandit.wait_for(decisions=3, rewards=2, learned=2)


@pytest.mark.slow
def test_a_batch_has_limits_of_its_own(bandit):
    def post(count, **fields):
        return bandit.server.http.post("/decide/batch", json={"requests": [{"bandit": bandit.name, **fields}] * count})

    assert ok(post(0)) == {"results": []}
    assert "max_batch_items" in refusal(post(1001))[2]
    assert "max_batch_bytes" in refusal(post(1000, context={"a": "x" * 17_000}))[2]
    results = ok(post(1000, context={"a": "x" * 2000}))["results"]
    assert len({result["decision_id"] for result in results if result["logged"]}) == bandit.stats()["decisions"] == 1000


@pytest.mark.slow
def test_arm_features_reach_the_model_and_are_inherited_by_id(bandit):
    def offer(turn):
        return [{"id": f"{kind}-{turn}", "features": {"kind": kind}} for kind in ("good", "bad")]

    http = bandit.server.http
    requests = [{"bandit": bandit.name, "arms": offer(turn)} for turn in range(300)]
    decisions = ok(http.post("/decide/batch", json={"requests": requests}))["results"]
    rewards = [{"decision_id": reply["decision_id"], "reward": int("good" in reply["arm"])} for reply in decisions]
    ok(http.post("/reward/batch", json={"requests": rewards}))
    bandit.wait_for(learned=300)
    ok(http.patch(bandit.path, json={"arms": offer("new")}))
    bandit.wait_until_served()
    scores = bandit.decide(arms=["bad-new", "good-new"], explain=True)["scores"]
    assert scores["good-new"] > scores["bad-new"] + 0.3
