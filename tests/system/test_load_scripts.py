import socket
from collections import Counter
from contextlib import closing

import httpx
import pytest

from banditd.offline.streams.covertype import covertype_sample
from loadtest.load import connections, driver, generate, open_loop, rig
from support.canned_server import canned_server


@pytest.fixture(scope="module")
def live():
    with rig.deployment("sqlite", store_timeout_ms=10_000) as server:
        yield server


def test_the_generators_counts_are_the_servers(live, capsys):
    bandit = driver.Driver(live.http, covertype_sample())
    load = open_loop.Load(rate=1000, seconds=0.3, reward_delay=0.02, unrewarded=0, connections=4, patience=120)
    run = open_loop.OpenLoop(bandit, load).run()
    bandit.acknowledged += run.acknowledged
    bandit.await_learning()
    stats = bandit.view()["stats"]
    assert (stats["decisions"], stats["learned"], run.logged, run.acknowledged) == (300,) * 4
    assert run.regret == pytest.approx(300 * (1 - stats["mean_reward"]))
    assert not run.errors

    assert generate.measure(bandit, open_loop.Load(1000, 0.3, 0.02, unrewarded=0.5, patience=120), "Half")
    rewarded = bandit.learned() - 300
    assert 120 < rewarded < 180
    assert f"| Rewards learned | {rewarded} |" in capsys.readouterr().out


def test_latency_counts_the_wait_behind_earlier_requests(live):
    load = open_loop.Load(rate=1e6, seconds=1e-4, unrewarded=1, connections=1, patience=120)
    run = open_loop.OpenLoop(driver.Driver(live.http, covertype_sample()), load).run()
    assert (run.logged, run.queued > 0) == (100, True)
    assert run.decide_times[-1] == pytest.approx(run.seconds - 99e-6)


def test_unlogged_and_refused_requests_are_errors():
    decisions = iter(
        [(503, b"{}")] * 2
        + [(200, b'{"decision_id": "a", "arm": "aspen", "logged": false}')] * 3
        + [(200, b'{"decision_id": "a", "arm": "aspen", "logged": true}')] * 5
    )

    def answer(path, *_):
        return next(decisions) if path == "/decide" else (410 if path == "/reward" else 200, b"{}")

    with canned_server(answer) as url, httpx.Client(base_url=url, trust_env=False) as http:
        load = open_loop.Load(1000, 0.01, reward_delay=0, unrewarded=0, connections=1, patience=120)
        run = open_loop.OpenLoop(driver.Driver(http, covertype_sample()), load).run()
    assert run.errors == Counter({"/decide 503": 2, "unlogged": 3, "/reward 410": 5})
    assert (run.logged, run.acknowledged) == (5, 0)


def test_requests_that_a_silent_server_holds_are_reported_at_the_end():
    answers = []
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = httpx.URL(f"http://127.0.0.1:{silent.getsockname()[1]}")
        with closing(connections.Pool(url, 2)) as pool:
            for tag in range(5):
                pool.send(b"POST", lambda *answer: answers.append(answer), tag)
    assert sorted(answers) == [(tag, connections.NO_ANSWER, b"") for tag in range(5)]
