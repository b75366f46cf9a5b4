"""Personalizer's two Python SDKs, unmodified, against a live server."""

import json
from itertools import product

import pytest
from azure.ai.personalizer import PersonalizerAdministrationClient, PersonalizerClient
from azure.cognitiveservices import personalizer as v1
from azure.core.credentials import AzureKeyCredential
from azure.core.exceptions import ClientAuthenticationError, HttpResponseError
from msrest.authentication import CognitiveServicesCredentials

from support.calls import ARMS, Bandit, refusal
from support.examples import ADMIN_KEY, API_KEY, examples, keyed_server, run_shell
from support.servers import eventually

ACTIONS = [{"id": colour, "features": [{"letters": len(colour)}]} for colour in ARMS]
SLOTS = [{"id": "top", "baselineAction": "blue"}, {"id": "side", "baselineAction": "red", "features": [{"wide": 0}]}]
SHORT_WAIT = {"rewardWaitTime": "PT3S"}
MOST_LESSONS = 4


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with keyed_server(tmp_path_factory.mktemp("server")) as running:
        running.http.headers["authorization"] = f"Bearer {ADMIN_KEY}"
        yield running


@pytest.fixture
def loop(server):
    """The bandit `personalizer`, which each test has to bring into being by using it."""
    server.http.delete("/bandits/personalizer")
    return Bandit(server, "personalizer")


@pytest.fixture
def sdk(server, loop):
    client = PersonalizerClient(server.url, AzureKeyCredential(API_KEY))
    yield client
    client.close()


@pytest.fixture
def admin(server, loop):
    client = PersonalizerAdministrationClient(server.url, AzureKeyCredential(ADMIN_KEY))
    yield client
    client.close()


class OlderSdk:
    """The calls of the v1.0 SDK, in the shapes of the newer one."""

    def __init__(self, client):
        self.client, self.activate = client, client.events.activate

    def rank(self, body):
        return self.client.rank(v1.models.RankRequest.from_dict(body)).serialize(keep_readonly=True)

    def reward(self, event_id, body):
        self.client.events.reward(event_id, body["value"])


@pytest.fixture(params=["v1.0", "preview"])
def either_sdk(request, server, sdk):
    with v1.PersonalizerClient(server.url, CognitiveServicesCredentials(API_KEY)) as older:
        yield OlderSdk(older) if request.param == "v1.0" else sdk


def test_the_bandit_learns_from_each_sdk(either_sdk, admin, loop):
    def rank(favourite):
        return either_sdk.rank({"actions": ACTIONS, "contextFeatures": [{"user": {"likes": favourite}}]})

    def chance_of(favourite):
        return next(each["probability"] for each in rank(favourite)["ranking"] if each["id"] == favourite)

    def has_learned_after(lessons):
        for favourite in ARMS * 70:
            if (event := rank(favourite))["rewardActionId"] == favourite:
                either_sdk.reward(event["eventId"], {"value": 1})
        loop.wait_for(learned=210 * lessons + len(ARMS) * (lessons - 1))  # Each check below is learned too.
        loop.wait_until_served()
        return min(map(chance_of, ARMS)) > 0.6

    admin.update_service_configuration(SHORT_WAIT)
    # Windows close by the clock, so no seed fixes which model answers a call. A slow start gets more lessons.
    assert any(map(has_learned_after, range(1, MOST_LESSONS + 1)))


def test_only_activated_events_are_learned(either_sdk, admin, loop):
    admin.update_service_configuration(SHORT_WAIT | {"defaultReward": -0.5})
    for event_id in ("a/b/reward", "50% é?", "unseen"):
        assert (
            either_sdk.rank({"actions": ACTIONS, "eventId": event_id, "deferActivation": True})["eventId"] == event_id
        )
        if event_id != "unseen":
            either_sdk.activate(event_id)
        if event_id != "50% é?":
            either_sdk.reward(event_id, {"value": 1})
    assert loop.wait_for(learned=2, unseen=1)["mean_reward"] == 0.25

    either_sdk.reward("unseen", {"value": 1})
    assert loop.stats()["rewards"] == 2


def test_an_excluded_action_is_ranked_last_with_no_chance(either_sdk):
    event = either_sdk.rank({"actions": ACTIONS, "excludedActions": ["red", "sold out"]})
    assert event["ranking"][0]["id"] == event["rewardActionId"]
    assert event["ranking"][-1] == {"id": "red", "probability": 0}
    assert sum(each["probability"] for each in event["ranking"]) == pytest.approx(1)


def test_each_slot_is_rewarded_and_learned(sdk, admin, loop):
    def rank():
        return sdk.rank_multi_slot({"actions": ACTIONS, "slots": SLOTS, "deferActivation": True})

    def has_learned_after(lessons):
        for event in (rank() for _ in range(80)):
            assert [slot["id"] for slot in event["slots"]] == ["top", "side"]
            sdk.activate_multi_slot(event["eventId"])
            paid = [{"slotId": slot["id"], "value": int(slot["rewardActionId"] == "green")} for slot in event["slots"]]
            sdk.reward_multi_slot(event["eventId"], {"reward": paid})
        loop.wait_for(learned=160 * lessons)
        loop.wait_until_served()
        return [rank()["slots"][0]["rewardActionId"] for _ in range(30)].count("green") > 22

    admin.update_service_configuration(SHORT_WAIT)
    assert any(map(has_learned_after, range(1, MOST_LESSONS + 1)))


def test_a_slot_with_one_choice_always_gets_it(sdk):
    slots = [SLOTS[0], SLOTS[1] | {"excludedActions": ["green", "blue"]}]
    for _ in range(20):
        assert sdk.rank_multi_slot({"actions": ACTIONS, "slots": slots})["slots"][1]["rewardActionId"] == "red"


def test_it_starts_with_personalizers_semantics(admin, loop):
    shown = admin.get_service_configuration()
    assert (shown["rewardWaitTime"], shown["defaultReward"], shown["rewardAggregation"]) == ("PT10M", 0, "earliest")
    assert (loop.view()["reward_range"], loop.view()["reward_activates"]) == ([-1, 1], False)

    loop.server.http.patch(loop.path, json={"rollout": 0.3})
    assert admin.update_service_configuration(shown) == shown
    assert loop.view()["rollout"] == 0.3


def test_configuration_reaches_the_bandit(admin, loop):
    for duration, seconds in {"PT1H30M": 5400, "00:10:30": 630, "1.02:00:00": 93_600, "P2D": 172_800}.items():
        admin.update_service_configuration({"rewardWaitTime": duration})
        assert loop.view()["feedback"]["window_seconds"] == seconds
    admin.update_service_configuration(
        {"rewardAggregation": "Sum", "explorationPercentage": 0.2, "logRetentionDays": 9}
    )
    assert (loop.view()["feedback"]["aggregate"], loop.view()["min_exploration"]) == ("sum", 0.2)


@pytest.mark.parametrize("mode", ["Apprentice", "LoggingOnly"])
def test_the_offline_modes_return_the_baseline(sdk, admin, loop, mode):
    assert admin.update_service_configuration({"learningMode": mode})["learningMode"] == "Apprentice"
    assert sdk.rank({"actions": ACTIONS})["ranking"][0] == {"id": "red", "probability": 1}
    assert sdk.rank({"actions": ACTIONS, "excludedActions": ["red"]})["ranking"][0] == {"id": "green", "probability": 1}
    filled = sdk.rank_multi_slot({"actions": ACTIONS, "slots": SLOTS})["slots"]
    assert [slot["rewardActionId"] for slot in filled] == ["blue", "red"]
    admin.update_service_configuration({"learningMode": "Online"})
    assert loop.view()["rollout"] == 1


def test_keys_keep_their_scopes(server, loop):
    stranger = PersonalizerClient(server.url, AzureKeyCredential("wrong"))
    with pytest.raises(ClientAuthenticationError, match="Ocp-Apim-Subscription-Key"):
        stranger.rank({"actions": ACTIONS})
    stranger.close()
    assert server.http.get(loop.path).status_code == 404

    caller = PersonalizerAdministrationClient(server.url, AzureKeyCredential(API_KEY))
    with pytest.raises(HttpResponseError, match="admin key"):
        caller.update_service_configuration(SHORT_WAIT)
    assert caller.get_service_configuration()["rewardWaitTime"] == "PT10M"
    caller.close()


def test_the_documented_move_with_a_second_loop(server, loop, monkeypatch):
    monkeypatch.setenv("BANDITD_API_KEY", API_KEY)
    (script,), (make_news,) = (
        examples("clients.md", "python", server, "Azure Personalizer"),
        examples("clients.md", "bash", server, "Azure Personalizer"),
    )
    assert refusal(server.http.post("/bandits/news/personalizer/rank", json={"actions": ACTIONS}))[0] == 404
    run_shell(make_news)
    for endpoint, bandit in ((f"{server.url}/", loop), (f"{server.url}/bandits/news", Bandit(server, "news"))):
        exec(script.replace(server.url, endpoint) + "client.close()", {})
        assert (bandit.stats()["decisions"], bandit.stats()["rewards"]) == (1, 1)

    metrics = server.http.get("/metrics").text
    assert 'banditd_rewards_total{bandit="news",status="accepted"} 1.0' in metrics
    assert 'banditd_decisions_total{arm="pasta",bandit="news"}' in metrics.replace("salad", "pasta")


def test_the_documented_import_of_history_informs_live_calls(server, loop, sdk, tmp_path):
    multi = [{"_tag": action["id"], "i": {"id": action["id"]}, "j": action["features"]} for action in ACTIONS]
    with (tmp_path / "history.dsjson").open("w") as history:
        for at, (favourite, shown) in enumerate(list(product(range(3), repeat=2)) * 30):
            label = {"_label_cost": -(favourite == shown), "_label_probability": 1 / 3, "_labelIndex": shown}
            context = {"FromUrl": [{"user": {"likes": ARMS[favourite]}}], "_multi": multi}
            order = [(shown + step) % 3 + 1 for step in range(3)]
            print(json.dumps(label | {"EventId": f"e{at}", "a": order, "p": [1 / 3] * 3, "c": context}), file=history)
    (script,) = examples("clients.md", "sh", server, "Azure Personalizer")
    assert "better than the log" in run_shell(script, tmp_path)

    def is_likely(favourite):
        ranking = sdk.rank({"actions": ACTIONS, "contextFeatures": [{"user": {"likes": favourite}}]})["ranking"]
        return any(each["id"] == favourite and each["probability"] > 0.6 for each in ranking)

    assert loop.stats()["imported"] == 270
    eventually(lambda: all(map(is_likely, ARMS)), seconds=20)
