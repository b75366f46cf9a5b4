"""`--workers 2` beside a second server on the same store, and what else only a whole server shows."""

import re
import socket
from contextlib import suppress

import httpx
import pytest

from support.calls import ok
from support.fleet import counted_bandit, lean_server, metric, refused_start
from support.servers import eventually
from support.stores import STORE_KINDS, SqliteFolder
from support.traffic import Traffic


@pytest.fixture(params=STORE_KINDS)
def empty_store(request, tmp_path):
    with STORE_KINDS[request.param](tmp_path) as store:
        yield store


def test_two_workers_count_as_one_server_and_share_the_store_with_another(empty_store, tmp_path):
    with (
        lean_server(tmp_path, *empty_store.flags, "--workers", 2) as server,
        lean_server(tmp_path, *empty_store.flags) as second,
    ):
        eventually(lambda: server.log.count("Application startup complete") == 2)
        bandit, counted = counted_bandit(server), counted_bandit(server)
        with Traffic([server, second], bandit) as traffic:
            # Each new connection may reach either worker. A scrape of one worker alone would miss the other's.
            fresh = {"connection": "close"}
            for _ in range(100):
                decision = ok(server.http.post("/decide", json={"bandit": counted.name}, headers=fresh))
                reward = {"decision_id": decision["decision_id"], "reward": 2}
                ok(server.http.post("/reward", json=reward, headers=fresh))
            counted.wait_for(learned=100)
            for name, total in [("decisions_total", 100), ("reward_value_sum", 200), ("outcomes_total", 100)] * 3:
                server.http.get("/healthz", headers=fresh)
                assert metric(server, name, bandit=counted.name) == total
            traffic.flow()
            assert server.stop() == 0
            traffic.flow()
        bandit.server = second
        traffic.assert_each_reward_is_learned_once()
        assert all(re.match(r"\d{4}-\d\d-\d\d [\d:,]+ [A-Z]+ ", line) for line in server.log.splitlines()), server.log


def test_workers_do_not_outlive_a_killed_server(tmp_path):
    def port_is_free():
        with suppress(OSError), socket.create_server(("127.0.0.1", server.port)):
            return True

    with lean_server(tmp_path, "--workers", 2, "--role", "decider") as server:
        server.process.kill()
        eventually(port_is_free)
        with pytest.raises(httpx.TransportError):
            server.http.get("/healthz")


def test_a_store_of_a_newer_format_is_refused_by_name_and_left_untouched(empty_store, tmp_path):
    empty_store.mark_format(99)
    before = empty_store.contents()
    assert "format 99" in refused_start(tmp_path, *empty_store.flags)
    assert empty_store.contents() == before


def test_sqlite_drops_the_records_of_closed_decisions_and_keeps_open_ones(tmp_path):
    store = SqliteFolder(tmp_path)
    with lean_server(tmp_path, *store.flags) as server:
        bandit = counted_bandit(server)
        batch = {"requests": [{"bandit": bandit.name}] * 700}
        decisions = ok(server.http.post("/decide/batch", json=batch))["results"]
        rewards = [{"decision_id": decision["decision_id"], "reward": 1} for decision in decisions]
        ok(server.http.post("/reward/batch", json={"requests": rewards}))
        assert store.count_records() > 700
        store.age_records(seconds=3600)
        still_open = bandit.decide()
        bandit.reward(still_open, 1)
        eventually(lambda: store.count_records() == 2)
        assert bandit.reward(still_open, 1) == {"status": "duplicate"}
