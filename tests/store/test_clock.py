"""A log's clock through steps of the machine's."""

import json
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest
import redis

from banditd.store.clock import LogClock
from support.calls import Bandit, ok
from support.stores import push_clock

DAY = 86_400_000


def readings(*machine_times):
    clock = LogClock()
    return [(clock := clock.at(now)) for now in machine_times]


def test_after_a_jump_ahead_and_back_it_goes_on_at_the_machines_pace():
    clocks = readings(DAY, 2 * DAY, DAY + 2000, DAY + 7000)
    assert [clock.time for clock in clocks] == [DAY, 2 * DAY, 2 * DAY + 1, 2 * DAY + 5001]
    assert [clocks[-1].as_datetime(clocks[at].time).timestamp() for at in (0, 3)] == [86_400, 86_407]


def test_a_jump_back_and_ahead_again_closes_no_window():
    clocks = readings(2 * DAY, DAY, DAY + 2000, 2 * DAY + 3000)
    assert [clock.time - 2 * DAY for clock in clocks] == [0, 1, 2001, 3000]
    assert clocks[-1].lead == 0


def test_jitter_is_no_step():
    assert readings(DAY, DAY - 500, DAY + 1)[1:] == [LogClock(DAY), LogClock(DAY + 1)]


@pytest.mark.parametrize("then", ["nothing", "reset", "delete"])
def test_windows_close_after_the_clock_was_a_day_ahead(service, module_location, then):
    config = {"policy": {"name": "uniform"}, "feedback": {"on_silence": 0, "window_seconds": 0.5}}
    bandit = Bandit(service).put(**config)
    push_clock(module_location, bandit.name, 86_400, and_back=True)
    if then == "reset":
        ok(service.http.patch(f"{bandit.path}?reset=true", json={}))
    elif then == "delete":
        ok(service.http.delete(bandit.path))
        bandit.put(**config)
    clicked, _ = bandit.decide_many([{}, {}])
    assert bandit.reward(clicked, 1) == {"status": "accepted"}
    time.sleep(0.6)
    service.learn()
    view = bandit.view()
    assert (view["stats"]["learned"], view["stats"]["mean_reward"]) == (2, 0.5)
    assert [finding["code"] for finding in view["findings"]] == ["clock_stepped"]
    for row in map(json.loads, service.http.get(f"{bandit.path}/outcomes").text.splitlines()):
        assert abs((datetime.fromisoformat(row["time"]) - datetime.now(UTC)).total_seconds()) < 600


def test_a_lease_and_a_heartbeat_from_the_future_have_ended(store, location):
    store.bandits.configure("b", b"{}", revision=0, reset=True)
    store.leases.heartbeat("dead")
    assert store.leases.acquire("b", 1, "dead") and not store.leases.acquire("b", 1, "next")
    if "data_dir" in location:
        with closing(sqlite3.connect(location["data_dir"] / "banditd.sqlite")) as db, db:
            db.execute("UPDATE logs SET held_until = held_until + ?", [DAY])
            db.execute("UPDATE learners SET alive_until = alive_until + ?", [DAY])
    else:
        with redis.Redis.from_url(location["redis_url"]) as client:
            client.hincrby("banditd:{b}:head", "held_until", DAY)
            client.zincrby("banditd:heartbeats", DAY, "dead")
    assert store.leases.heartbeat("next") == ["next"]
    assert store.leases.acquire("b", 1, "next")
