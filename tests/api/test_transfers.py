"""Outcomes and models, out of the service and into it."""

import json

import pytest

from support.calls import ARMS, Bandit, ok, refusal


def exported(bandit):
    response = bandit.server.http.get(f"{bandit.path}/outcomes")
    assert response.status_code == 200
    return [json.loads(line) for line in response.iter_lines()]


def post_history(bandit, outcomes):
    rows = [{"key": str(number), "outcome": {"format": 1, **outcome}} for number, outcome in enumerate(outcomes)]
    return bandit.server.http.post(f"{bandit.path}/history", json={"rows": rows})


def teach(bandit, right_arm, copies=20):
    outcomes = [
        {"context": {"favourite": colour}, "arms": ARMS, "arm": arm, "reward": int(arm == right_arm(colour))}
        for colour in ARMS
        for arm in ARMS
    ] * copies
    return ok(post_history(bandit, outcomes))


def scores(bandit):
    return bandit.decide({"favourite": "red"}, explain=True)["scores"]


def test_an_export_has_each_settled_slot_under_the_rule_it_was_made_with(service):
    bandit = Bandit(service).put(feedback={"on_silence": 0, "window_seconds": 60, "aggregate": "sum"})
    arms = [{"id": 7, "features": {"price": 9.5}}, "plain"]
    slate = bandit.decide({"city": "Zürich"}, arms=arms, slots=2)
    for value in (2, 0.5):
        bandit.reward(slate, value, slot=1)
    bandit.decide(deferred=True)
    ok(service.http.patch(bandit.path, json={"feedback": {"on_silence": "ignore", "window_seconds": 600}}))
    bandit.decide()
    service.pass_time(61)
    bandit.wait_for(learned=2, unseen=1)
    first, second = exported(bandit)
    assert first["time"] == second["time"] and first["id"] == second["id"] == slate["decision_id"]
    assert (first["context"], first["arms"], first["probabilities"]) == ({"city": "Zürich"}, arms, [0.5, 0.5])
    assert (first["arm"], first["propensity"], first["reward"], first["model_version"]) == (slate["arm"], 0.5, 0, 0)
    assert (second["slot"], len(second["arms"]), second["propensity"], second["reward"]) == (1, 1, 1, 2.5)


def test_history_is_learned_once_in_each_generation(bandit):
    assert teach(bandit, str) == {"accepted": 180, "duplicate": 0}
    assert teach(bandit, str, copies=21) == {"accepted": 9, "duplicate": 180}
    bandit.wait_for(learned=189, imported=189, pending=0, decisions=0)
    assert refusal(bandit.server.http.patch(bandit.path, json={"policy": {"name": "uniform"}}))[0] == 409
    bandit.wait_until_served()
    assert bandit.knows_colours() and exported(bandit) == []
    ok(bandit.server.http.patch(f"{bandit.path}?reset=true", json={}))
    assert teach(bandit, str)["accepted"] == 180


@pytest.mark.parametrize(
    "change", [{"arm": "absent"}, {"propensity": 0}, {"slot": 32}, {"format": 2}, {"reward": "1"}, {"arms": [1, "1"]}]
)
def test_a_bad_row_refuses_its_whole_call(bandit, change):
    sound = {"arms": ARMS, "arm": "red", "reward": 1}
    status, _, message = refusal(post_history(bandit, [sound, sound | change]))
    assert status == 422 and ("Row 1" in message or "rows[1]" in message)
    assert ok(post_history(bandit, [sound]))["accepted"] == 1


@pytest.mark.slow
def test_a_model_moves_between_bandits_and_rolls_back_while_the_log_goes_on(service):
    source, target = Bandit(service).put(), Bandit(service).put()
    assert refusal(service.http.post(f"{target.path}/rollback"))[:2] == (404, "unknown_model")
    teach(source, str)
    teach(target, lambda _: "blue")
    with service.learning():
        model = service.http.get(f"{source.path}/model").content
    for bandit in (source, target):
        bandit.wait_for(learned=180)
        bandit.wait_until_served()
    own_scores, own_version, still_open = scores(target), target.view()["model_version"], target.decide()

    with service.learning():
        uploaded = ok(service.http.put(f"{target.path}/model", content=model))
    assert (uploaded["model_version"], uploaded["stats"]["learned"]) == (own_version + 1, 180)
    assert scores(target) == scores(source) != own_scores
    assert ok(service.http.get(f"{target.path}/models"))["models"][0]["model_version"] == own_version

    with service.learning():
        assert ok(service.http.post(f"{target.path}/rollback"))["model_version"] == own_version + 2
    assert scores(target) == own_scores
    target.reward(still_open, 1)
    target.wait_for(learned=181)


@pytest.mark.slow
def test_a_model_that_does_not_fit_is_refused(service, bandit):
    with service.learning():
        model = service.http.get(f"{bandit.path}/model").content
    for body in (b"", b"{}", model[:-1], model[:100] + b"!" + model[101:]):
        assert refusal(service.http.put(f"{bandit.path}/model", content=body))[0] == 422
    other = Bandit(service).put(reward_range=[0, 5])
    assert refusal(service.http.put(f"{other.path}/model", content=model))[:2] == (409, "model_mismatch")
    assert bandit.view()["model_version"] == other.view()["model_version"] == 0


def test_backups_push_out_no_model_that_was_saved_for_a_rollback(service):
    bandit = Bandit(service).put(policy={"name": "linucb"})
    for night in range(6):
        bandit.play([{}] * 2)
        with service.learning():
            model = service.http.get(f"{bandit.path}/model").content
            if night == 0:
                ok(service.http.put(f"{bandit.path}/model", content=model))
    reasons = [saved["reason"] for saved in ok(service.http.get(f"{bandit.path}/models"))["models"]]
    assert (reasons.count("download"), reasons.count("before upload")) == (3, 1)
