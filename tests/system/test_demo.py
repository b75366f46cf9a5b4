import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from support.servers import clean_environment, eventually

COMMAND = [sys.executable, "-m", "banditd", "demo"]


def test_the_demo_shows_a_lift_and_leaves_nothing_behind_on_ctrl_c(tmp_path):
    environment = clean_environment({"TMPDIR": str(tmp_path), "BANDITD_API_KEY": "meant for another server"})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    with subprocess.Popen(COMMAND, cwd=tmp_path, env=environment, **options) as demo:
        try:
            url = next(line for line in demo.stdout if line.startswith("Dashboard: http://127.0.0.1:")).split()[-1]
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
                assert "<title>banditd" in http.get("/").text
                eventually(lambda: (http.get("/bandits/forest").json()["lift"]["baseline"]["low"] or 0) > 0, 180)
                os.killpg(demo.pid, signal.SIGINT)
                assert demo.wait(60) == 0
                with pytest.raises(httpx.TransportError):
                    http.get("/healthz")
            assert "Traceback" not in demo.stdout.read()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(demo.pid, signal.SIGKILL)
    assert list(tmp_path.iterdir()) == []


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ended = subprocess.run([*COMMAND, "--port", str(taken.getsockname()[1])], capture_output=True, text=True)
    assert ended.returncode == 1 and "Try another --port" in ended.stderr
