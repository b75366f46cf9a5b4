"""Late rewards, failed models and failed writes each leave a trace."""

import logging
import time
from types import SimpleNamespace

import httpx
import pytest

from banditd.client import decision as client_ids
from banditd.client.errors import Unreachable
from banditd.client.link import Attempts, Link
from banditd.client.pool import Pool
from banditd.engine.books.ids import parse_id
from banditd.engine.model.model import Model
from banditd.store.base import Full
from support.calls import Bandit, refusal


def client_id(bandit, seconds_ago):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client_ids, "time", SimpleNamespace(time_ns=lambda: time.time_ns() - seconds_ago * 10**9))
        return {"decision_id": client_ids.new_id(bandit.name)}


def test_a_forgotten_client_id_is_late_once_its_window_has_closed(service):
    bandit = Bandit(service).put(feedback={"window_seconds": 600})
    assert refusal(bandit.try_reward(client_id(bandit, 700), 1, bandit=bandit.name))[:2] == (410, "window_closed")
    undated = [{"decision_id": f"{bandit.name}~{digit * 32}"} for digit in "0f"]
    for unknown in (client_id(bandit, 500), *undated):
        assert refusal(bandit.try_reward(unknown, 1, bandit=bandit.name))[:2] == (404, "unknown_decision")
    assert service.store.bandits.states([bandit.name])[bandit.name].late == 1


def test_an_open_decision_takes_its_reward_whatever_its_id_says(bandit):
    for own in (client_id(bandit, 10**6), {"decision_id": f"{bandit.name}~{'0' * 32}"}):
        assert bandit.reward(bandit.decide(**own), 1, bandit=bandit.name) == {"status": "accepted"}
        assert parse_id(own["decision_id"]) is None  # Which is what public_reward asks for.


def test_a_failed_models_decisions_are_counted(bandit, monkeypatch):
    def fails_unless_uniform(model, *arguments):
        assert "uniform" in type(model.policy).__module__
        return encode(model, *arguments)

    bandit.decide()
    encode = Model.encode
    monkeypatch.setattr(Model, "encode", fails_unless_uniform)
    assert bandit.decide()["propensity"] == pytest.approx(1 / 3)
    assert bandit.decide(arms=list(range(1000)), slots=5)["logged"]
    assert f'banditd_fallback_decisions_total{{bandit="{bandit.name}"}} 2.0' in bandit.server.http.get("/metrics").text


@pytest.mark.parametrize("what", ["decisions", "feedback"])
def test_failing_writes_are_logged_once_and_so_is_their_end(service, bandit, monkeypatch, caplog, what):
    def full_for_one(records, name, transaction):
        if name == bandit.name and ("decisions" in transaction.stats) == (what == "decisions"):
            raise Full("No room.")
        return commit(records, name, transaction)

    def play():
        for each in (bandit, healthy) * 3:
            each.try_reward(each.decide(), 1)

    healthy, records = Bandit(service).put(), type(service.store.records)
    commit = records.commit
    caplog.set_level(logging.INFO, "banditd.service.outage")
    with monkeypatch.context() as patch:
        patch.setattr(records, "commit", full_for_one)
        play()
    play()
    assert [record.message for record in caplog.records if record.name == "banditd.service.outage"] == [
        f"The writer of {what} for {bandit.name} cannot use the store, and will keep trying. No room.",
        f"The writer of {what} for {bandit.name} can use the store again.",
    ]


@pytest.mark.anyio
@pytest.mark.parametrize(("code", "may_have_arrived"), [("overloaded", 0), ("store_unavailable", 3)])
async def test_the_client_has_nothing_to_void_after_an_overloaded_service_refused_it(
    monkeypatch, code, may_have_arrived
):
    async def refuse(*_):
        return httpx.Response(503, json={"error": {"code": code, "message": "Retry soon."}})

    monkeypatch.setattr(Pool, "post", refuse)
    link, attempts = Link("http://127.0.0.1", None, 60), Attempts()
    with pytest.raises(Unreachable, match=code):
        await link.post("/decide", {}, dict, attempts=attempts)
    await link.close()
    assert attempts.sent == may_have_arrived
