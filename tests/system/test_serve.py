"""The `serve` command: its config file, environment and refusals."""

import socket
import subprocess
import sys

import pytest

from banditd.records.errors import Invalid
from banditd.service.admin.config_file import read_config_file
from support.calls import Bandit
from support.servers import Server, clean_environment

CONFIG = """
[bandits.home]
arms = ["sale", { id = "new", features = { price = 9.5 } }]
policy = { name = "neuralbandit1", max_importance_weight = inf }
feedback.on_silence = 0
"""


def test_the_config_file_creates_what_is_missing_and_warns_of_the_rest(tmp_path):
    path = tmp_path / "bandits.toml"
    path.write_text(CONFIG)
    environment = {"BANDITD_CONFIG": str(path), "BANDITD_WORKER": "2", "BANDITD_SERVICE_HOST": "x"}
    with Server([], tmp_path, environment) as server:
        assert Bandit(server, "home").decide()["arm"] in ("sale", "new")
        assert "Did you mean BANDITD_WORKERS?" in server.log
        assert "SERVICE_HOST" not in server.log and "differs" not in server.log
        server.stop()
        path.write_text(CONFIG.replace("on_silence = 0", "on_silence = 1") + "[bandits.cart]\n")
        server.start()
        assert "home exists and differs from the config file in: feedback" in server.log
        assert Bandit(server, "home").view()["feedback"]["on_silence"] == 0
        assert Bandit(server, "cart").view()["arms"] == []


def test_a_config_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "clean").write_text(CONFIG)
    (tmp_path / "windows").write_text(CONFIG, encoding="utf-8-sig", newline="\r\n")
    assert read_config_file(tmp_path / "windows") == read_config_file(tmp_path / "clean")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"[bandits.a\n", "line 1"), (b"[home]\n", "'home'"), (CONFIG.encode("utf-16"), "UTF-8"), (None, "No such file")],
)
def test_a_bad_config_file_is_refused_by_its_cause(tmp_path, content, cause):
    if content:
        (tmp_path / "file").write_bytes(content)
    with pytest.raises(Invalid, match=cause):
        read_config_file(tmp_path / "file")


def test_a_kubernetes_service_link_is_not_taken_for_the_port(monkeypatch):
    from banditd.service.settings import Settings

    monkeypatch.setenv("BANDITD_PORT", "tcp://banditd:80")
    assert Settings().port == 8000


def test_a_start_that_cannot_work_says_why_in_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = {
            ("--port", str(taken.getsockname()[1])): "in use",
            ("--workers", "0"): "BANDITD_WORKERS",
            ("--port", "0", "--redis-url", "localhost"): "redis://",
            ("--port", "0", "--data-dir", __file__): "data folder",
        }
        for flags, cause in cases.items():
            command = [sys.executable, "-m", "banditd", "serve", *flags]
            ended = subprocess.run(
                command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True, timeout=60
            )
            assert ended.returncode == 1 and cause in ended.stderr and ended.stderr.count("\n") == 1, ended.stderr
