"""What a server process does with its keys, and without any."""

import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from loadtest.load.ports import free_port
from support.calls import ok
from support.fleet import lean_server, refused_start
from support.keys import bearer, key_table, mount
from support.servers import clean_environment, eventually

CALLERS = 4


def test_no_key_reaches_the_log(tmp_path):
    keys = {"BANDITD_API_KEY": "caller-secret", "BANDITD_ADMIN_KEY": "admin-secret"}
    with lean_server(tmp_path, "--role", "decider", "--cors-origins", "http://shop.localhost", env=keys) as server:
        callers = [
            {"authorization": f"Bearer {key}", "origin": "http://shop.localhost"}
            for key in ("wrong-secret", *keys.values())
        ]
        answers = [server.http.patch("/bandits/default", json={}, headers=headers) for headers in callers]
    assert [answer.status_code for answer in answers] == [401, 403, 200]
    assert answers[-1].headers["access-control-allow-origin"] == "http://shop.localhost"
    assert "secret" not in server.log


def test_listening_beyond_loopback_without_a_key_is_refused(tmp_path):
    command = [sys.executable, "-m", "banditd", "serve", "--host", "0.0.0.0", "--port", "0"]
    ended = subprocess.run(command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True, timeout=60)
    assert ended.returncode == 1 and "BANDITD_API_KEY" in ended.stderr


def test_a_broken_keys_file_stops_the_start(tmp_path):
    path = mount(tmp_path / "keys", key_table("shop", role="owner"))
    line = refused_start(tmp_path, "--keys-file", path)
    assert f'Cannot use the keys file {path}. Key shop: "role" is "caller" or "admin".' in line


def test_a_learners_metrics_honour_the_keys_file(tmp_path):
    path, port = mount(tmp_path / "keys", key_table("shop", bandits="shop") + key_table("ops")), free_port()
    with lean_server(tmp_path, "--role", "learner", "--learner-port", port, "--keys-file", path) as learner:
        url = f"http://127.0.0.1:{port}/metrics"
        keyless, shop, ops = (learner.http.get(url, headers=key) for key in ({}, bearer("shop"), bearer("ops")))
    assert [answer.status_code for answer in (keyless, shop, ops)] == [401, 200, 200]
    assert 'bandit="default"' in ops.text and 'bandit="default"' not in shop.text


def test_a_key_is_rotated_under_load_with_no_refused_request(tmp_path):
    admin, old, new = key_table("ops", "admin"), key_table("old", bandits="shop"), key_table("new", bandits="shop")
    path, done = mount(tmp_path / "keys", admin + old), threading.Event()
    in_use, tallies = "old", [Counter() for _ in range(CALLERS)]

    def decide(http, name):
        # Each new connection may reach either worker.
        return http.post("/decide", json={"bandit": "shop"}, headers=bearer(name) | {"connection": "close"})

    def keep_calling(tally):
        give_up = time.monotonic() + 240
        with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as http:
            while not done.wait(0.002) and time.monotonic() < give_up:
                name = in_use
                tally[name, decide(http, name).status_code] += 1

    def flow():
        before = [tally[in_use, 200] for tally in tallies]
        eventually(lambda: all(tally[in_use, 200] > count + 25 for tally, count in zip(tallies, before, strict=True)))

    def each_worker_logs(text):
        eventually(lambda: server.log.count(text) == 2)
        flow()

    server = lean_server(tmp_path, "--workers", 2, "--role", "decider", env={"BANDITD_KEYS_FILE": str(path)})
    with server, ThreadPoolExecutor(CALLERS) as threads:
        eventually(lambda: server.log.count("Application startup complete") == 2)
        ok(server.http.put("/bandits/shop", json={"arms": ["a"], "policy": {"name": "uniform"}}, headers=bearer("ops")))
        running = [threads.submit(keep_calling, tally) for tally in tallies]
        try:
            flow()
            mount(path.parent, admin + old + new)
            in_use = "new"
            assert decide(server.http, "old").status_code == 200
            each_worker_logs("added new")
            for broken, reason in (("", "It holds no key"), (new[:25], "It is not valid TOML")):
                mount(path.parent, broken)
                each_worker_logs(reason)
                assert [decide(server.http, name).status_code for name in ("old", "nobody")] == [200, 401]
            mount(path.parent, admin + new)
            each_worker_logs("removed old")
            assert {decide(server.http, "old").status_code for _ in range(20)} == {401}
        finally:
            done.set()
        for caller in running:
            caller.result()
    answers = sum(tallies, Counter())
    assert answers.keys() == {("old", 200), ("new", 200)}, answers
    assert "Key ops: 'PUT /bandits/shop': done." in server.log and "-secret" not in server.log
