import asyncio
import inspect
import json
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pytest

from banditd import AsyncClient, Client, ServiceError, Unreachable
from banditd import Bandit as LocalBandit
from banditd.client import voider
from banditd.records.requests import DecideRequest
from support.calls import ARMS, Bandit
from support.canned_server import canned_server
from support.lossy_proxy import lossy_proxy
from support.servers import eventually
from support.service import ListeningService

PATIENT, HASTY = 60, 0.5
# Far above HASTY, and far below the minute for which the faults last.
NO_HANG = 10


@pytest.fixture(scope="module")
def shared_service(module_location):
    with ListeningService(module_location) as running:
        yield running


@pytest.fixture
def client(service, bandit):
    with Client(service.url, bandit=bandit.name, timeout=PATIENT) as made:
        yield made


@pytest.fixture
def proxy(service):
    with lossy_proxy(service) as made:
        yield made


def statuses(proxy, path):
    return [status for seen, _, status in proxy.seen if seen == path]


def test_a_slate_reads_alike_from_both_clients_and_in_process(service, client, bandit):
    request = {"context": {}, "arms": ["a", 7], "slots": 2, "exclude": [["a"], []]}

    async def awaited():
        async with AsyncClient(service.url, bandit=bandit.name, timeout=PATIENT) as other:
            return await other.decide(**request)

    local = LocalBandit(policy={"name": "uniform"}).decide(**request).slate
    pairs = [(7, 1), ("a", 1)]
    for slate, kind in ((local, list), (client.decide(**request).slate, tuple), (asyncio.run(awaited()).slate, tuple)):
        assert slate == kind(pairs) == pickle.loads(pickle.dumps(slate))
        assert [(slot.arm, slot.propensity) for slot in slate] == [(arm, chance) for arm, chance in slate] == pairs
        assert (slate[1][0], dict(slate), json.loads(json.dumps(slate))[0]) == ("a", {7: 1, "a": 1}, [7, 1])


def test_units_and_metrics(proxy, bandit):
    bandit.patch(sticky_seconds=60)
    with Client(proxy.url, bandit=bandit.name, timeout=PATIENT) as client:
        first, again = client.decide(unit=7), client.decide({"basket": 2}, unit=7)
        assert (first.repeat, again.repeat, again.id, again.slate) == (False, True, first.id, first.slate)
        assert client.reward(unit=7, metrics={"sale": 1}) == client.reward(again, 1) == "accepted"
        assert client.reward(unit=8, reward=1) == "unmatched"
    assert [row["metrics"] for row in bandit.outcomes()] == [{"sale": 1, "reward": 1}]


@pytest.mark.parametrize("unit", [7, "ann/é?#%2F @example.com", "..", "a/merge", UUID(int=7)])
def test_a_purchase_after_login_goes_to_what_the_cookie_clicked(client, bandit, unit):
    clicked, _ = client.decide(unit="cookie"), client.decide(unit="cookie")
    client.reward(clicked, metrics={"click": 1})
    assert [client.merge(unit, "cookie"), client.merge(unit, "cookie")] == [1, 0]
    assert client.reward(unit=unit, reward=1, after="click") == "accepted"
    assert [row["id"] for row in bandit.outcomes()] == [clicked.id]


def test_after_needs_a_unit_and_a_merge_needs_two(client):
    with pytest.raises(TypeError, match="Give a unit"):
        client.reward("an id", 1, after="click")
    with pytest.raises(TypeError, match="both units"):
        client.merge(None, "cookie")


def test_events_count_once_and_explain_a_row(service, proxy, bandit):
    bandit.patch(history=True)
    proxy.faults["/events"], proxy.faults["/events/batch"] = ["lost"], ["502"]
    pairs = ({"unit": at // 2, "arm": ARMS[at % 2], "reward": np.float32(1)} for at in range(1002))
    order = {"metrics": {"sale": Decimal(5)}, "event_id": 1, "time": datetime.now(UTC), "context": {"country": "FR"}}
    with Client(proxy.url, bandit=bandit.name, timeout=PATIENT) as client:
        *good, bad = client.record_many([*pairs, {"unit": 1, "arm": "blue", "rewrad": 1}])
        assert good == ["duplicate"] * 1000 + ["accepted"] * 2 and "rewrad" in bad.message
        assert client.record("ann", "red") == "duplicate"
        assert [client.record("bob", "blue", **order) for _ in range(2)] == ["accepted", "duplicate"]
        assert client.record_many([]) == []
        with pytest.raises(ServiceError, match="history_off"):
            client.record("ann", "red", bandit="default")
        with pytest.raises(ServiceError, match="time"):
            client.record("ann", "red", time=datetime(2026, 1, 1))
        service.until(lambda: bandit.stats()["events"] == 1004 and bandit.preview(unit="ann").get("because"))
        assert client.decide(similar_to=["red"], slots=2, explain=True).because["green"] == ["red"]


def test_events_are_sent_again_after_an_outage():
    results, bodies = [{"status": "accepted"}, {"error": {"code": "store_unavailable", "message": "Down."}}], []

    def answer(path, headers, body):
        bodies.append(body)
        return 200, json.dumps({"results": [results.pop()]}).encode()

    with canned_server(answer) as url, Client(url, timeout=PATIENT) as client:
        assert client.record_many([{"unit": 1, "arm": 2}]) == ["accepted"]
    assert bodies == [bodies[0]] * 2


def test_every_field_of_decide_is_sent(proxy, bandit):
    fields = {
        "bandit": bandit.name,
        "context": {"age": 31},
        "arms": [0, "b", {"id": "c", "features": {"price": 2}}],
        "decision_id": "mine",
        "explain": True,
        "slots": 2,
        "exclude": [["b", "c"]],
        "slot_names": ["top", "side"],
        "deferred": True,
        "baseline": [0, "b"],
        "rollout_key": 0,
        "unit": "u1",
        "where": {},
        "without": ["d"],
        "max_per": {"campaign": 1},
        "similar_to": ["e"],
    }
    bandit.patch(history=True)
    assert fields.keys() == DecideRequest.model_fields.keys() <= inspect.signature(Client.decide).parameters.keys()
    with Client(proxy.url, timeout=PATIENT) as client:
        decision = client.decide(**fields)
        assert client.activate(decision, slots=[0, 1]) == "accepted"
        assert client.reward(decision, 1, slot="top") == "accepted"
        assert client.reward("mine", 0, arm=decision.slate[1].arm, bandit=bandit.name) == "accepted"

    assert proxy.seen[0][1] == fields
    assert (decision.arm, decision.propensity, decision.source, decision.logged) == (0, 1, "policy", True)
    assert decision.probabilities == {"0": 1, "b": 0, "c": 0}
    assert bandit.wait_for(learned=2)["mean_reward"] == 0.5


def test_where_takes_a_range_and_all_and_max_per_bounds_a_slate(client):
    features = [(5, ["a", "b"]), (20, ["a"]), (20, ["a", "b"]), (50, ["a", "b"])]
    arms = [{"id": at, "features": {"price": price, "tags": tags}} for at, (price, tags) in enumerate(features)]
    where = {"price": {"min": 10, "max": 50}, "tags": {"all": ("a", "b")}}
    assert {slot.arm for slot in client.decide({}, arms, slots=4, where=where).slate} == {2, 3}
    assert len(client.decide({}, arms, slots=4, where=where, max_per={"tags": 1}).slate) == 1


@pytest.mark.parametrize("public", [False, True])
def test_an_id_is_enough_for_a_client_of_another_bandit(service, client, public):
    decision = client.decide(public=public)
    with Client(service.url, timeout=PATIENT) as other:
        assert [other.reward(decision.id, 1), other.reward(decision, 1)] == ["accepted", "duplicate"]


def test_a_refusal_raises_despite_a_fallback(client):
    with pytest.raises(ServiceError, match="no bandit named 'typo'") as refusal:
        client.decide(bandit="typo", fallback="red")
    error = pickle.loads(pickle.dumps(refusal.value))
    assert (type(error), error.code, error.status) == (ServiceError, "unknown_bandit", 404)

    decision = client.decide(decision_id="own")
    assert client.void("own") == "accepted"
    with pytest.raises(ServiceError, match="decision_voided"):
        client.reward(decision, 1)


def test_mistakes_in_the_call_raise_at_once(service, client):
    for settings in ({"url": "localhost:8000"}, {"timeout": 0}, {"api_key": "a\nb"}):
        with pytest.raises(ValueError, match=r"URL|timeout|key"):
            Client(**{"url": service.url} | settings)
    for fields in ({"fallback": []}, {"public": True, "decision_id": "a"}, {"context": {"x": float("nan")}}):
        with pytest.raises(ValueError, match=r"fallback|decision_id|JSON"):
            client.decide(**fields)
    client.close()
    with pytest.raises(RuntimeError, match="closed"):
        client.decide()


def test_values_from_a_database_or_a_data_frame_are_sent_as_json(proxy, bandit):
    context = {"basket": Decimal("9.50"), "tags": {"b", "a"}, "visits": np.int64(3), "taste": np.array([0.5, 1])}
    with Client(proxy.url, bandit=bandit.name, timeout=PATIENT) as client:
        decision = client.decide(context, baseline="red", rollout_key=UUID(int=7))
        assert client.reward(decision, Decimal("0.5"), reward_id=1001) == "accepted"
        with pytest.raises(TypeError, match="type date cannot be sent"):
            client.decide({"born": date(2000, 1, 1)})
        with pytest.raises(TypeError, match="a Decision or its id"):
            client.reward(None, 1)
    (_, asked, _), (_, rewarded, _) = proxy.seen
    assert asked["context"] == {"basket": 9.5, "tags": ["a", "b"], "visits": 3, "taste": [0.5, 1]}
    assert (asked["rollout_key"], rewarded["reward_id"]) == (str(UUID(int=7)), "1001")


def test_a_fallback_of_arms_with_features_gives_ids_as_an_answer_does(monkeypatch):
    monkeypatch.setattr(voider, "_PAUSES", (0,))  # Closing waits for the voids, which this server never takes.
    products = [{"id": "mug", "features": {"price": 9}}, "pen", {"id": 7}]
    with canned_server(lambda *_: (503, b"")) as url, Client(url, timeout=PATIENT) as client:
        assert [slot.arm for slot in client.decide({}, products, slots=2, fallback=products).slate] == ["mug", "pen"]
        assert client.decide({}, products, fallback=products[2]).arm == 7
        with pytest.raises(ValueError, match='no "id"'):
            client.decide({}, products, fallback={"name": "mug"})


def test_threads_share_a_client(client, bandit):
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(lambda _: client.reward(client.decide(), 1), range(40))) == {"accepted"}
    bandit.wait_for(decisions=40, learned=40)


def test_retries_after_lost_replies_count_once(service, proxy):
    bandit = Bandit(service).put(feedback={"aggregate": "sum"})
    proxy.faults.update({"/decide": ["lost", "502"], "/reward": ["502", "lost"]})
    with Client(proxy.url, bandit=bandit.name, timeout=PATIENT) as client:
        decision = client.decide(fallback="none")
        assert [client.reward(decision, 0.25), client.reward(decision, 0.25)] == ["duplicate", "accepted"]

    assert decision.arm in ARMS
    assert [path for path, *_ in proxy.seen] == ["/decide"] * 3 + ["/reward"] * 4
    assert (bandit.stats()["decisions"], bandit.stats()["rewards"]) == (1, 2)


@pytest.mark.parametrize(("deferred", "asked"), [(False, 1), (True, 2)])
def test_a_public_decision_is_asked_for_again_only_if_deferred(proxy, bandit, deferred, asked):
    proxy.faults["/decide"] = ["lost"]
    with Client(proxy.url, bandit=bandit.name, timeout=PATIENT) as client:
        assert client.decide(public=True, deferred=deferred, fallback="red").is_fallback != deferred
    assert [path for path, *_ in proxy.seen] == ["/decide"] * asked


def test_an_own_id_can_be_asked_for_again_after_an_error(proxy, bandit):
    proxy.faults["/decide"] = ["lost"] * 3
    with Client(proxy.url, bandit=bandit.name, timeout=PATIENT) as client:
        with pytest.raises(Unreachable):
            client.decide(decision_id="order-7")
        assert client.reward(client.decide(decision_id="order-7"), 1) == "accepted"
    assert statuses(proxy, "/void") == []


def test_a_dripping_reply_is_cut_off_and_voided(proxy, bandit):
    proxy.faults["/decide"] = ["dripped"]
    with Client(proxy.url, bandit=bandit.name, timeout=HASTY) as client:
        started = time.monotonic()
        assert client.decide(fallback="red").is_fallback
        assert time.monotonic() - started < NO_HANG
        bandit.wait_for(decisions=1, unseen=1)


def test_a_void_that_overtakes_its_decision_is_sent_again(proxy, bandit):
    proxy.faults["/decide"] = ["held"]
    with Client(proxy.url, bandit=bandit.name, timeout=HASTY) as client:
        with pytest.raises(Unreachable, match="timeout"):
            client.decide()
        eventually(lambda: 404 in statuses(proxy, "/void"))
        proxy.release.set()
        bandit.wait_for(decisions=1, unseen=1)


def test_a_cancelled_call_is_voided(proxy, bandit):
    async def cancel():
        async with AsyncClient(proxy.url, bandit=bandit.name, timeout=PATIENT) as client:
            call = asyncio.create_task(client.decide())
            await asyncio.to_thread(eventually, lambda: proxy.seen)
            call.cancel()
            await asyncio.wait([call])

    proxy.faults["/decide"] = ["dripped"]
    asyncio.run(cancel())
    bandit.wait_for(decisions=1, unseen=1)


def test_voids_are_bounded_in_number_and_tries(monkeypatch):
    monkeypatch.setattr(voider, "_MOST_WAITING", 0)
    paths = []
    with canned_server(lambda path, *_: paths.append(path) or (503, b"")) as url:
        with Client(url, timeout=PATIENT) as client:
            client.decide(fallback="red")
        assert paths == ["/decide"] * 3
        monkeypatch.setattr(voider, "_MOST_WAITING", 1)
        monkeypatch.setattr(voider, "_PAUSES", (0, 0))
        with Client(url, timeout=PATIENT) as client:
            client.decide(fallback="red")
    assert paths.count("/void") == 2 * 3


def test_an_unlogged_answer_to_a_retry_takes_no_reward():
    reply = {"decision_id": "a", "arm": 1, "propensity": 1, "model_version": 0, "logged": False, "source": "policy"}
    answers, paths = [(502, b""), (200, json.dumps(reply).encode()), (200, b"{}")], []
    with canned_server(lambda path, *_: paths.append(path) or answers.pop(0)) as url, Client(url, timeout=60) as client:
        decision = client.decide()
        assert (decision.arm, client.reward(decision, 1)) == (1, "skipped")
    assert paths == ["/decide", "/decide", "/void"]
