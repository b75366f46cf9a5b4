"""The client in a process of its own, and against a server process that hangs or stops."""

import asyncio
import subprocess
import sys
import time

import pytest

from banditd import AsyncClient, Client, Unreachable
from banditd.client import pool
from support.calls import ARMS, Bandit
from support.fleet import lean_server
from support.servers import Server, eventually, paused

PATIENT, HASTY = 60, 0.5
# Far above HASTY, and far below the minute for which the faults last.
NO_HANG = 10


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with lean_server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def bandit(server):
    return Bandit(server).put(policy={"name": "uniform"})


def python(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)


def test_a_script_loads_no_heavy_library_and_exits_without_closing(server):
    script = """import sys
from banditd import AsyncClient, Client
client = Client(sys.argv[1], timeout=60)
print(client.decide(arms=["a"]).arm, *{"torch", "numba", "numpy", "pydantic"} & sys.modules.keys())"""
    done = python(script, server.url)
    assert (done.stdout, done.stderr) == ("a\n", "")


def test_it_works_on_both_sides_of_a_fork(server):
    script = """import os, sys
from banditd import Client
client = Client(sys.argv[1], timeout=60)
client.decide(arms=["before"])
if os.fork():
    os.wait()
    print(client.decide(arms=["parent"]).arm)
else:
    print(client.decide(arms=["child"]).arm)"""
    assert python(script, server.url).stdout.split() == ["child", "parent"]


def test_a_hung_server_gives_the_fallback_and_later_hears_the_void(server, bandit):
    with Client(server.url, bandit=bandit.name, timeout=HASTY) as client:
        with paused(server):
            started = time.monotonic()
            decision = client.decide(fallback=0)
            assert time.monotonic() - started < NO_HANG
        assert (decision.arm, decision.source, decision.propensity) == (0, "fallback", None)
        eventually(lambda: (stats := bandit.stats())["decisions"] == stats["unseen"] == 1)


def test_a_crowd_of_timeouts_leaves_every_connection_usable(server, bandit, monkeypatch):
    async def crowd():
        async with AsyncClient(server.url, bandit=bandit.name, timeout=HASTY) as client:
            with paused(server):
                for _ in range(3):
                    calls = [client.decide(fallback="red", public=True) for _ in range(100)]
                    assert all(decision.is_fallback for decision in await asyncio.gather(*calls))
            for _ in range(60):
                if not (await client.decide(fallback="red")).is_fallback:
                    return
            pytest.fail("the client never recovered")

    monkeypatch.setattr(pool, "_MOST_CONNECTIONS", 4)
    asyncio.run(crowd())


def test_a_stopped_server_gives_a_fallback_that_is_safe_to_report(tmp_path, caplog):
    with Server(["--data-dir", tmp_path, "--role", "decider"], tmp_path) as server:
        client = Client(server.url, timeout=PATIENT)
        real = client.decide(arms=ARMS)
    with client:
        started = time.monotonic()
        decision = client.decide(arms=ARMS, slots=2, fallback=ARMS)
        assert time.monotonic() - started < NO_HANG
        assert decision.is_fallback
        assert [slot.arm for slot in decision.slate] == ARMS[:2]
        assert {client.reward(decision.id, 1), client.activate(decision), client.void(decision)} == {"skipped"}
        with pytest.raises(Unreachable):
            client.reward(real, 1)
    assert "the fallback is used" in caplog.text
