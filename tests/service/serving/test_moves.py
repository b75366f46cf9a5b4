"""What a decider does while the store moves a bandit to another node."""

import math
from itertools import count

import pytest

from banditd.service.catalogues import Catalogues
from banditd.service.serving import outages
from banditd.service.serving.served import ServedBandits
from banditd.store.base import Moving
from support.calls import refusal


def refuse(monkeypatch, service, method, times):
    kind, calls = type(service.store.records), count()
    usual = getattr(kind, method)

    def moving(records, *arguments):
        if next(calls) < times:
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
