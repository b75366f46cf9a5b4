"""Personalizer's calls, with no SDK. system/ runs the SDKs against a live service."""

import json
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from banditd.api.personalizer.bodies import MultiSlotRank
from banditd.api.personalizer.ranking import multi_slot_request, single_answer
from banditd.records.namespaces import merged
from support.calls import ARMS, ok, refusal

ACTIONS = [{"id": colour, "features": [{"letters": len(colour)}]} for colour in ARMS]
SLOTS = [{"id": "top", "baselineAction": "blue"}, {"id": "side", "baselineAction": "red", "features": [{"wide": 0}]}]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sets(st.sampled_from("abcde")), min_size=1, max_size=4))
def test_no_choice_of_earlier_slots_leaves_a_slot_empty(exclusions):
    slots = [
        {"id": own, "baselineAction": own, "excludedActions": list(excluded - {own})}
        for own, excluded in zip("abcd", exclusions, strict=False)
    ]
    request = multi_slot_request(
        "b", MultiSlotRank.from_fields({"actions": [{"id": a} for a in "abcde"], "slots": slots})
    )
    allowed = [set("abcde") - set(excluded) for excluded in request.exclude]
    for at, slot in enumerate(slots):
        assert slot["baselineAction"] in allowed[at]
        assert allowed[at].isdisjoint(slot["excludedActions"])
        assert all(allowed[at] - set(earlier) for earlier in product(*allowed[:at]))


def test_the_ranking_follows_predicted_reward_and_not_exploration():
    chances = {"excluded": 0, "best": 0.8, "runner-up": 0.01, "untried": 0.15, "chosen": 0.04}
    scores = {"best": 0.9, "runner-up": 0.7, "untried": -0.2, "chosen": 0.1}
    answer = single_answer({"decision_id": "e", "arm": "chosen", "probabilities": chances, "scores": scores})
    order = ["chosen", "best", "runner-up", "untried", "excluded"]
    assert answer["ranking"] == [{"id": action, "probability": chances[action]} for action in order]


@pytest.mark.slow
def test_a_well_known_runner_up_is_ranked_above_worse_actions(service, bandit):
    rates = {"poor": 0.1, "fair": 0.4, "runner-up": 0.7, "best": 0.9}
    for action, rate in rates.items():
        bandit.play([{}] * 200, lambda turn, _, rate=rate: int(turn % 10 < 10 * rate), arms=[action])
    bandit.wait_for(learned=800)
    bandit.wait_until_served()
    event = service.http.post(f"{bandit.path}/personalizer/rank", json={"actions": [{"id": id} for id in rates]}).json()
    chosen = event["rewardActionId"]
    assert [each["id"] for each in event["ranking"]] == [chosen, *(id for id in reversed(rates) if id != chosen)]


def test_the_default_reward_is_a_number_where_silence_is_ignored(service, bandit):
    path = f"{bandit.path}/personalizer/configurations/service"
    assert ok(service.http.get(path))["defaultReward"] == 0
    ok(service.http.put(path, json={"rewardWaitTime": "PT1M"}))
    assert bandit.view()["feedback"]["on_silence"] == "ignore"
    ok(service.http.put(path, json={"defaultReward": 0}))
    assert bandit.view()["feedback"]["on_silence"] == 0


def test_merging_loses_no_feature():
    objects = [
        {"user": {"age": 3, "_id": 1}, "tag": "a", "price": 1, "_note": "x", "price#2": 7},
        {"user": {"city": "Rome"}, "tag": "b", "price": 2, "vector": [1, 2]},
        {"user": "guest"},
    ]
    assert merged(objects) == {
        "user": {"age": 3, "city": "Rome"},
        "user#2": "guest",
        "tag": ["a", "b"],
        "price": 1,
        "price#2": 7,
        "price#3": 2,
        "vector": [1, 2],
    }


@pytest.mark.parametrize("prefix", ["/personalizer/v1.0", "/personalizer", "/bandits/default/personalizer/v1.0"])
def test_errors_have_personalizers_shape(service, prefix):
    rank = json.dumps({"actions": ACTIONS, "eventId": prefix})
    assert service.http.post(f"{prefix}/rank", content=rank).status_code == 201
    deep = '{"actions": [{"id": "a", "features": [' + '{"a":' * 190 + "1" + "}" * 190 + "]}]}"
    twins = json.dumps({"actions": ACTIONS, "slots": [SLOTS[0], SLOTS[0] | {"id": "other"}]})
    for method, path, body, status, code, words in [
        ("POST", "/rank", "{", 400, "InvalidRankRequest", "not valid JSON"),
        ("POST", "/rank", "[]", 400, "InvalidRankRequest", "The body"),
        ("POST", "/rank", '{"actions": []}', 400, "InvalidRankRequest", "actions"),
        ("POST", "/rank", '{"Actions": [{"Id": 1}], "ExcludedActions": [1]}', 400, "InvalidRankRequest", "excluded"),
        ("POST", "/rank", deep, 400, "InvalidRankRequest", "max_nesting"),
        ("POST", "/rank", rank.replace("red", "pink"), 409, "InvalidRankRequest", "in use"),
        ("POST", "/rank", " " * (2**20 + 1), 413, "RequestEntityTooLarge", "max_body_bytes"),
        ("POST", "/multislot/rank", twins, 400, "InvalidRankRequest", "twice"),
        ("POST", "/events/x/reward", '{"value": NaN}', 400, "InvalidRewardRequest", "value"),
        ("POST", "/events/x/reward", '{"value": 1}', 404, "ResourceNotFound", "unknown"),
        ("POST", "/events/{id}/activate", "", 404, "ResourceNotFound", "unknown"),
        ("PUT", "/configurations/service", '{"rewardWaitTime": "soon"}', 400, "InvalidServiceConfiguration", "Wait"),
        ("GET", "/rank", "", 405, "BadRequest", "takes POST"),
        ("GET", "/evaluations/7", "", 404, "ResourceNotFound", "banditd evaluate"),
        ("GET", "/model", "", 404, "ResourceNotFound", "PUT /bandits/"),
        ("GET", "", "", 404, "ResourceNotFound", "/rank"),
    ]:
        answer = refusal(service.http.request(method, prefix + path, content=body))
        assert answer[:2] == (status, code), answer
        assert words in answer[2]
