"""A policy that was stored before one of its parameters existed is the same policy, with that parameter's default."""

import json

from banditd.records.config import BanditConfig
from banditd.records.limits import Limits
from banditd.records.state import pack, unpack
from banditd.service.admin.bandits import Bandits
from support.calls import Bandit, ok, refusal

POLICY, NEW_PARAMETER = {"name": "linucb"}, "alpha"


def older_bandit(service):
    bandit = Bandit(service).put(policy=POLICY)
    state = service.store.bandits.states([bandit.name])[bandit.name]
    config = json.loads(state.config)
    del config["policy"][NEW_PARAMETER]
    service.store.bandits.configure(bandit.name, json.dumps(config).encode(), revision=state.revision, reset=True)
    service.learn()
    bandit.teach_colours(90)
    return bandit


def scores(bandit):
    return bandit.decide({"favourite": "red"}, explain=True, baseline="red")["scores"]


def model_file(bandit):
    with bandit.server.learning():
        return unpack(bandit.server.http.get(f"{bandit.path}/model").content, "The model file")


def test_a_patch_of_another_field_keeps_its_model(service):
    bandit = older_bandit(service)
    version, model = bandit.view()["model_version"], model_file(bandit)["model"]
    other_value = {"policy": POLICY | {NEW_PARAMETER: 2}}
    assert refusal(service.http.patch(bandit.path, json=other_value))[:2] == (409, "would_discard_learning")

    assert ok(service.http.patch(bandit.path, json={"rollout": 0.5}))["rollout"] == 0.5
    view = bandit.settled()
    assert (view["model_version"], view["stats"]["learned"]) == (version, 90)
    assert pack(model_file(bandit)["model"]) == pack(model)


def test_model_files_move_between_older_and_newer_bandits(service):
    older, newer = older_bandit(service), Bandit(service).put(policy=POLICY)
    trained, untrained = model_file(older), model_file(newer)
    trained["made_under"] = model_file(newer)["made_under"]
    del trained["made_under"]["policy"][NEW_PARAMETER]
    trained_scores, untrained_scores = scores(older), scores(newer)
    with service.learning():
        ok(service.http.put(f"{newer.path}/model", content=pack(trained)))
        ok(service.http.put(f"{older.path}/model", content=pack(untrained)))
    assert scores(newer) == trained_scores != untrained_scores == scores(older)


def test_a_config_file_bandit_that_a_later_release_stored_stops_no_start(store, caplog):
    store.bandits.configure("b", b'{"field_from_the_future": 1}', revision=0, reset=True)
    Bandits(store, Limits()).create_missing({"b": BanditConfig(), "c": BanditConfig()})
    assert sorted(store.bandits.names()) == ["b", "c", "default"]
    assert "a later one wrote it" in caplog.text
