"""Polling /outcomes with a cursor."""

import numpy as np
import pytest

from banditd.engine.joining.feed import Cursor
from banditd.service.admin import exports
from banditd.store.base import BanditState
from support.calls import Bandit, refusal
from support.service import InProcessService


@pytest.fixture(scope="module")
def shared_service(module_location):
    with InProcessService(module_location, retention_seconds=3600, checkpoint_seconds=1) as running:
        yield running


def polled(bandit, rows, **query):
    while page := bandit.outcomes(after=rows[-1]["cursor"] if rows else "", **query):
        rows += page
    return rows


@pytest.mark.slow
@pytest.mark.parametrize("keeps_feeds", [True, False])
@pytest.mark.parametrize("feedback", [{}, {"on_silence": 0}])
def test_polls_add_up_to_one_export(service, monkeypatch, feedback, keeps_feeds):
    if not keeps_feeds:  # As when each poll reaches another decider.
        monkeypatch.setattr(exports, "_KEPT_SECONDS", 0)
    bandit, rng = Bandit(service).put(feedback=feedback | {"window_seconds": 100}), np.random.default_rng(0)
    rows, unrewarded = [], []
    for _ in range(12):
        unrewarded += bandit.decide_many([None] * 8, slots=2)
        for at in rng.integers(len(unrewarded), size=8):
            bandit.try_reward(unrewarded[at], 1, slot=int(rng.integers(2)))
        service.pass_time(35)
        if rng.random() < 0.5:
            service.learn()
        polled(bandit, rows, limit=7)
    service.pass_time(200)
    service.learn()
    assert polled(bandit, rows, limit=7) == bandit.outcomes()
    assert len({(row["id"], row.get("slot")) for row in rows}) == len(rows) > 30
    assert bandit.outcomes(after=rows[3]["cursor"], limit=2) == rows[4:6]


@pytest.mark.parametrize("feedback", [{}, {"on_silence": 0}])
def test_a_reward_is_given_though_an_earlier_poll_saw_a_later_time(service, monkeypatch, feedback):
    """As when the reward's commit is slow, or the clock steps back."""
    bandit = Bandit(service).put(feedback=feedback | {"window_seconds": 100})
    decision = bandit.decide()
    with monkeypatch.context() as patch:
        patch.setattr(BanditState, "now", property(lambda state: state.clock.time + 105_000))
        rows = polled(bandit, [])
    bandit.try_reward(decision, 1)
    service.pass_time(200)
    service.learn()
    assert [row["reward"] for row in polled(bandit, rows)] == [1]


def test_a_final_row_waits_for_its_later_metrics(service):
    bandit = Bandit(service).put(objective={"click": 1}, metrics=["sale"])
    decision = bandit.decide()
    bandit.report(decision_id=decision["decision_id"], metrics={"click": 1})
    assert (len(bandit.outcomes()), bandit.outcomes(final=True)) == (1, [])
    bandit.report(decision_id=decision["decision_id"], metrics={"sale": 9})
    service.pass_time(602)
    assert [row["metrics"] for row in bandit.outcomes(final=True)] == [{"click": 1, "sale": 9}]


def trim(service, bandit):
    for _ in range(3):
        service.learn()
        service.pass_time(4000)
    service.learn()
    assert bandit.outcomes() == []


def test_a_cursor_expires_only_if_outcomes_were_lost(service, bandit):
    bandit.play([None] * 3)
    first, _, last = (row["cursor"] for row in bandit.outcomes())
    trim(service, bandit)
    bandit.play([None] * 2)
    assert len(bandit.outcomes(after=last)) == 2
    assert refusal(service.http.get(f"{bandit.path}/outcomes", params={"after": first}))[:2] == (410, "cursor_expired")
    assert len(bandit.outcomes(after=first, skip_gap=True)) == 2


@pytest.mark.slow
def test_a_trim_just_after_a_rare_outcome_is_no_gap(service, bandit):
    bandit.play([None])
    (row,) = bandit.outcomes()
    for turn in range(8):
        if turn == 7:
            bandit.play([None])
        bandit.decide()
        service.learn()
        service.pass_time(1000)
        service.learn()
    (rare,) = bandit.outcomes()
    assert bandit.outcomes(after=row["cursor"]) == [rare]


@pytest.mark.parametrize("by_reward", [True, False])
def test_a_cursor_from_a_lost_end_of_the_log_expires_though_the_log_has_grown_again(service, bandit, by_reward):
    for _ in range(3):
        bandit.play([None])
    rows = bandit.outcomes()
    origin, last = Cursor.parsed(rows[-1]["cursor"])
    lost = last._replace(time=last.time - 60_000, position=last.position if by_reward else 0).text(origin)
    status, _, message = refusal(service.http.get(f"{bandit.path}/outcomes", params={"after": lost}))
    assert status == 410 and "failover" in message
    assert bandit.outcomes(after=lost, skip_gap=True) == rows


def test_a_cursor_from_before_a_reset_and_a_mistyped_one_are_refused(service, bandit):
    bandit.play([None])
    (row,) = bandit.outcomes()
    bandit.patch("?reset=true")
    for cursor, status, cause in (
        (row["cursor"], 410, "reset"),
        ("17", 422, "not a cursor"),
        (row["cursor"][:-1], 422, "not a"),
    ):
        found, _, message = refusal(service.http.get(f"{bandit.path}/outcomes", params={"after": cursor}))
        assert found == status and cause in message


def test_a_misspelt_parameter_does_not_start_over(service, bandit):
    for name in "afer", "cursor":
        assert "'after'" in refusal(service.http.get(f"{bandit.path}/outcomes", params={name: "x"}))[2]
    assert service.http.get(f"{bandit.path}/arms", params={"nocache": 1}).is_success


@pytest.mark.parametrize("route", ["outcomes", "model", "models"])
def test_a_filter_that_does_not_exist_returns_nobodys_data(service, bandit, route):
    bandit.play([None], unit="u2")
    for name in "unit", "nocache":
        status, code, message = refusal(service.http.get(f"{bandit.path}/{route}", params={name: "u1"}))
        assert (status, code) == (422, "invalid_request") and repr(name) in message
