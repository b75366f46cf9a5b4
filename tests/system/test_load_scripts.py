import re
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing

import httpx
import pytest

from banditd.offline.streams.covertype import covertype_sample
from loadtest.load import bench, connections, driver, generate, open_loop, release, rig, wrk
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


def test_wrk_gives_every_request_a_new_id_in_the_clients_form():
    key, began = "k" * 32, time.time()
    with rig.deployment("sqlite", key=key, store_timeout_ms=10_000) as server:
        bandit = driver.Driver(server.http, covertype_sample(), feedback={"window_seconds": 1, "on_silence": 0})
        body = driver.encode({"bandit": bandit.name, "decision_id": f"{bandit.name}~{wrk.FRESH_DIGITS}"})
        totals = wrk.wrk(f"{server.url}/decide", [body], 1, 1, key)
        assert totals.bad_statuses == 0
        assert bandit.view()["stats"]["decisions"] >= totals.requests > 0
        rig.seconds_until(bandit.learned, "a window to end")
        exported = server.http.get(f"{bandit.path}/outcomes").text
    milliseconds = re.search(rf"{bandit.name}~([0-9a-f]{{12}})[0-9a-f]{{20}}\b", exported)[1]
    assert began < int(milliseconds, 16) / 1000 < time.time()


def test_a_ratio_is_the_median_of_the_turns_and_an_error_misses_the_target():
    ours, theirs = list(map(bench.Sample, [8, 30, 20])), list(map(bench.Sample, [2, 5, 10]))
    row = bench.compared("Work", ours, "another", theirs, least=4)
    assert (row["Ours"], row["Theirs"], row["Ratio"], row["Met"]) == (20, 5, 4, "yes")
    assert bench.compared("Work", ours, "another", theirs, most=3)["Met"] == "no"
    row = bench.compared("Work", [bench.Sample(8, errors=1)], "another", theirs[:1], least=4)
    assert (row["Met"], row["Our errors"]) == ("no", 1)


def test_the_release_is_unpacked_once(tmp_path, monkeypatch):
    monkeypatch.setattr(release.platformdirs, "user_cache_path", lambda _: tmp_path)
    package = release.unpacked_release() / "app" / "banditd" / "__init__.py"
    written = package.stat().st_mtime_ns
    assert package.is_relative_to(release.unpacked_release())
    assert package.stat().st_mtime_ns == written


def test_the_benchmark_prints_a_row_for_each_comparison():
    command = [sys.executable, "-m", "loadtest.load.bench", "--only", "lone", "--turns", "1", "--train", "200"]
    ended = subprocess.run(
        [*command, "--against", "."], cwd=release.THIS_CHECKOUT, capture_output=True, text=True, timeout=600
    )
    assert "| Decider's CPU for a lone request, µs |" in ended.stdout, ended.stderr
    row = dict(zip(*(line[2:-2].split(" | ") for line in ended.stdout.splitlines()[-3::2]), strict=True))
    assert (float(row["Ratio"]) > 0, row["Target"]) == (True, "at most 0.5")
    # A busy machine may leave a decision unlogged.
    assert ended.returncode == ((row["Our errors"], row["Their errors"]) != ("0", "0"))
