import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import pytest

from banditd.offline.demo.shop import shop
from banditd.offline.demo.traffic import play_a_second
from support.logs import command
from support.servers import clean_environment, eventually

COMMAND = [sys.executable, "-m", "banditd", "demo"]


@contextmanager
def running_demo(folder, *flags):
    """Yields a client and what the demo first said. It must then end on Ctrl-C, and leave nothing behind."""
    environment = clean_environment({"TMPDIR": str(folder), "BANDITD_API_KEY": "meant for another server"})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    with subprocess.Popen([*COMMAND, *flags], cwd=folder, env=environment, **options) as demo:
        try:
            said = ""
            while "Dashboard: http://127.0.0.1:" not in said:
                line = demo.stdout.readline()
                assert line, said
                said += line
            with httpx.Client(base_url=said.split()[-1], timeout=60, trust_env=False) as http:
                yield http, said
                os.killpg(demo.pid, signal.SIGINT)
                assert demo.wait(60) == 0
                with pytest.raises(httpx.TransportError):
                    http.get("/healthz")
            assert "Traceback" not in demo.stdout.read()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(demo.pid, signal.SIGKILL)
    assert list(folder.iterdir()) == []


def beats_its_baseline(http, name):
    return (http.get(f"/bandits/{name}").json()["lift"]["baseline"]["low"] or 0) > 0


def test_the_shop_tells_which_banner_wins_for_whom(tmp_path):
    winners = {"parent": "free-delivery", "student": "20-percent-off", "runner": "new-trainers"}
    with running_demo(tmp_path) as (http, said):

        def has_learned():
            report = http.get("/bandits/simulated-shop/report?by=shopper").raise_for_status().json()
            found = {segment["segment"]: segment["best_arm"] for segment in report["segments"]}
            return found == winners and [each["feature"] for each in report["importance"]][:1] == ["shopper"]

        assert "simulated" in said and "<title>banditd" in http.get("/").text
        eventually(has_learned, 180)
        eventually(lambda: beats_its_baseline(http, "simulated-shop"), 180)
        asking = ("report", "simulated-shop", "--url", http.base_url)
        # A winner that has only just been proven may be in doubt again a moment later.
        eventually(lambda: "new-trainers wins" in command(*asking, "--by", "shopper", "--since", "1d").stdout, 180)
        assert json.loads(command(*asking, "--metric", "revenue", "--json").stdout)["metric"] == "revenue"
        assert any(
            arm.get("budget") and arm["spent"] for arm in http.get("/bandits/simulated-shop/arms").json()["arms"]
        )


def test_the_row_of_products_starts_from_past_orders(tmp_path):
    with running_demo(tmp_path) as (http, said):
        assert "customer-1" in said
        path = "/bandits/simulated-products"
        eventually(lambda: http.get(path).json()["stats"]["events"] == 960)
        eventually(lambda: http.post(f"{path}/preview", json={"unit": "customer-1"}).json().get("because"))
        eventually(lambda: beats_its_baseline(http, "simulated-products"), 180)


def test_covertype_shows_a_lift(tmp_path):
    with running_demo(tmp_path, "--data", "covertype") as (http, _):
        eventually(lambda: beats_its_baseline(http, "forest"), 180)


@pytest.mark.parametrize(("lag", "sends"), [(0.5, True), (10, False)])
def test_traffic_waits_for_a_learner_that_is_behind(lag, sends):
    paths, naps = [], []

    def answer(request):
        paths.append(request.url.path)
        if request.method == "GET":
            return httpx.Response(200, json={"activity": {"learner_lag_seconds": lag}})
        decision = {"decision_id": "1", "arm": "welcome", "logged": True}
        return httpx.Response(200, json={"results": [decision] * len(json.loads(request.content)["requests"])})

    with httpx.Client(base_url="http://127.0.0.1", transport=httpx.MockTransport(answer)) as http:
        play_a_second(http, shop(), naps.append)
    assert naps and ("/decide/batch" in paths) == ("/reward/batch" in paths) == sends


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ended = subprocess.run([*COMMAND, "--port", str(taken.getsockname()[1])], capture_output=True, text=True)
    assert ended.returncode == 1 and "Try another --port" in ended.stderr
