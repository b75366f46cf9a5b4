"""What a server process does with its keys, and without any."""

import subprocess
import sys

from support.fleet import lean_server
from support.servers import clean_environment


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
