"""What meets a real server's ports: other languages' clients, idle crowds, and probes."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from banditd.service.settings import Settings
from loadtest.load.ports import free_port
from support.fleet import lean_server, refused_start
from support.pods import loopbacks
from support.programs import require
from support.servers import Server, eventually

pytestmark = pytest.mark.slow
PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It may open 256 descriptors, and cannot raise that."""
    folder = tmp_path_factory.mktemp("ports")
    (folder / "banditd.py").write_text(
        "import resource, runpy, sys\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))\n"
        "del sys.path[0]\n"
        "runpy.run_module('banditd', run_name='__main__')\n"
    )
    with Server([], folder) as running:
        yield running


@pytest.mark.parametrize(("program", "source"), [("java", "Round.java"), ("node", "round.mjs")])
def test_another_languages_client_creates_decides_and_rewards(server, program, source):
    command = [require(program, "take it from your system's packages"), PROGRAMS / source, server.url, program]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["status"] == "accepted"
    assert server.http.get(f"/bandits/{program}").json()["arms"] == ["sale", "new"]


def test_idle_clients_leave_descriptors_for_the_store(server):
    decision = server.http.post("/decide", json={"arms": ["a", "b"]}).json()
    with ExitStack() as stack:
        crowd = [stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 20)) for _ in range(230)]
        assert crowd[0].recv(12) == b"HTTP/1.1 503"
        reward = {"decision_id": decision["decision_id"], "reward": 1}
        assert httpx.post(f"{server.url}/reward", json=reward, trust_env=False).json()["status"] == "accepted"


def test_the_soft_descriptor_limit_is_raised():
    script = (
        "from resource import *; from banditd.server.processes import prepare_process;"
        "setrlimit(RLIMIT_NOFILE, (256, 1000)); prepare_process(); print(getrlimit(RLIMIT_NOFILE)[0])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1000\n"


def test_a_draining_server_is_not_ready_and_still_decides(tmp_path):
    with Server(["--role", "decider", "--drain-seconds", 3], tmp_path) as server:
        server.process.terminate()
        eventually(lambda: server.http.get("/readyz").status_code == 503)
        assert server.http.get("/readyz").json()["error"]["code"] == "draining"
        assert server.http.get("/healthz").status_code == 200
        assert server.http.post("/decide", json={"arms": ["a", "b"]}).json()["logged"]
        assert server.process.wait(10) == 0


def test_a_learner_answers_probes_on_its_own_port_alone(tmp_path):
    port = free_port()
    with (
        Server(["--role", "learner", "--learner-port", port], tmp_path) as learner,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http,
    ):
        assert http.get("/readyz").json() == {"status": "ready"}
        assert http.get("/healthz").status_code == 200
        assert 'banditd_learner_lag_events{bandit="default"}' in http.get("/metrics").text
        assert http.get("/bandits").status_code == 404
        with pytest.raises(httpx.ConnectError):
            learner.http.get("/healthz")
        assert learner.stop() == 0


def test_a_kubernetes_service_named_banditd_learner_sets_no_port(monkeypatch):
    monkeypatch.setenv("BANDITD_LEARNER_PORT", "tcp://10.0.0.1:8001")
    assert Settings().learner_port is None


def test_several_workers_listen_on_both_families(tmp_path):
    with lean_server(tmp_path, "--role", "decider", "--host", "::", "--workers", 2, "--api-key", "key") as server:
        assert all(server.http.get(f"http://{host}:{server.port}/readyz").is_success for host in loopbacks())


def test_every_address_is_that_of_ipv4_on_a_kernel_without_ipv6(tmp_path):
    (tmp_path / "banditd.py").write_text(
        "import errno, runpy, socket, sys\n"
        "def refuse(event, arguments):\n"
        "    if event == 'socket.__new__' and arguments[1] == socket.AF_INET6:\n"
        "        raise OSError(errno.EAFNOSUPPORT, 'No IPv6')\n"
        "sys.addaudithook(refuse)\n"
        "del sys.path[0]\n"
        "runpy.run_module('banditd', run_name='__main__')\n"
    )
    with lean_server(tmp_path, "--role", "decider", "--host", "::", "--api-key", "key") as server:
        assert f"http://0.0.0.0:{server.port}" in server.log


def test_every_address_needs_a_key_and_a_port_that_is_free_in_both_families(tmp_path):
    assert "BANDITD_API_KEY" in refused_start(tmp_path, "--host", "::")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ["--host", "::", "--api-key", "key", "--port", taken.getsockname()[1]]
        assert "Address already in use" in refused_start(tmp_path, *flags)
