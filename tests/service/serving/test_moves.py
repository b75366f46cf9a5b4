"""What a decider does while the store moves a bandit to another node."""

import math
from itertools import count
from types import SimpleNamespace

import pytest

from banditd.service.catalogues import Catalogues
from banditd.service.serving import feedback, outages
from banditd.service.serving.served import ServedBandits
from banditd.store.base import Moving
from support.calls import refusal


def refuse(monkeypatch, service, method, times, after=0):
    kind, calls = type(service.store.records), count()
    usual = getattr(kind, method)

    def moving(records, *arguments):
        if after <= next(calls) < after + times:
            raise Moving("It is moving.")
        return usual(records, *arguments)

    monkeypatch.setattr(kind, method, moving)


@pytest.mark.parametrize("method", ["read", "commit"])
def test_callers_do_not_notice_a_short_move(service, bandit, monkeypatch, method):
    monkeypatch.setattr(outages, "_MOVE_SECONDS", 60)  # However busy the machine.
    bandit.patch(sticky_seconds=60)
    refuse(monkeypatch, service, method, 3)
    decision = bandit.decide(unit="someone")
    refuse(monkeypatch, service, method, 3)
    assert decision["logged"] and bandit.reward(decision, 1) == {"status": "accepted"}
    assert {"decisions": 1, "rewards": 1}.items() <= bandit.stats().items()


def test_callers_do_not_wait_for_a_long_move(service, bandit, monkeypatch):
    decision = bandit.decide()
    refuse(monkeypatch, service, "commit", math.inf)
    assert not bandit.decide()["logged"]
    assert refusal(bandit.try_reward(decision, 1)) == (503, "store_unavailable", "It is moving.")


@pytest.mark.parametrize("after", [0, 1, 2])
def test_a_move_within_a_batch_of_rewards_keeps_their_order_and_counts_each_once(service, bandit, monkeypatch, after):
    monkeypatch.setattr(outages, "_MOVE_SECONDS", 60)
    monkeypatch.setattr(feedback, "_ITEMS_A_COMMIT", 1)
    ids = [bandit.decide()["decision_id"] for _ in range(2)]
    refuse(monkeypatch, service, "commit", 1, after)
    rewards = [{"decision_id": ids[at], "reward": 1} for at in (0, 0, 1, 1)]
    results = service.http.post("/reward/batch", json={"requests": rewards}).json()["results"]
    assert results == [{"status": "accepted"}, {"status": "duplicate"}] * 2
    assert bandit.stats()["rewards"] == 2


def test_a_reward_that_was_committed_is_not_written_again_whatever_follows(service, bandit, monkeypatch):
    decision = bandit.decide()
    refuse(monkeypatch, service, "sync", 1)
    assert bandit.try_reward(decision, 1).status_code == 503
    assert bandit.stats()["rewards"] == 1


def test_a_move_is_waited_for_though_no_write_followed_the_one_before(monkeypatch):
    seconds, writes = iter([0, 0.05, 0.2, 1, 3600, 3600.2]), outages.WriteOutages("decisions")
    monkeypatch.setattr(outages, "time", SimpleNamespace(monotonic=seconds.__next__))
    waits = [writes.is_worth_waiting("b", Moving("It is moving.")) for _ in range(6)]
    assert waits == [True, True, False, False, True, False]


def test_a_moving_bandit_is_listed_as_unreadable_beside_the_others(service, bandit, monkeypatch):
    usual = Catalogues.of

    def catalogue_of(catalogues, state):
        if state.name == bandit.name:
            raise Moving("It is moving.")
        return usual(catalogues, state)

    with monkeypatch.context() as patch:
        patch.setattr(Catalogues, "of", catalogue_of)
        listing = service.http.get("/bandits").json()
    assert listing["unreadable"] == {bandit.name: "It is moving."}
    names = [each["name"] for each in listing["bandits"]]
    assert "default" in names and bandit.name not in names
    assert service.http.get("/bandits").json()["unreadable"] == {}


def test_a_moving_bandit_keeps_no_other_from_being_loaded(store, monkeypatch):
    def catalogue_of(state):
        if state.name == "b":
            raise Moving("It is moving.")
        return Catalogues.of(catalogues, state)

    for name in "abc":
        store.bandits.configure(name, b'{"policy": {"name": "uniform"}}', revision=0, reset=True)
    served = ServedBandits(store, catalogues := Catalogues(store))
    monkeypatch.setattr(catalogues, "of", catalogue_of)
    assert list(served.refresh_all(active_only=False)[1]) == ["b"]
    assert served.get("a") and served.get("c")
