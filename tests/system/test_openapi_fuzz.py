"""schemathesis makes requests from the OpenAPI document, both fitting and not, for every route in it."""

import subprocess
import sys

from support.calls import ARMS, Bandit, ok
from support.fleet import lean_server, metric
from support.servers import clean_environment

# Random names and ids alone would get little but 404s.
CONFIG = """
[dictionaries.bandits]
values = ["default", "home"]

[dictionaries.decisions]
values = %s

[parameters]
"path.name" = { dictionary = "bandits", probability = 0.8 }
"body.decision_id" = { dictionary = "decisions", probability = 0.7 }
"""


def test_no_request_gets_a_server_error(tmp_path):
    with lean_server(tmp_path) as server:
        for name in ("default", "home", "kept"):
            ok(server.http.put(f"/bandits/{name}", json={"arms": ARMS, "policy": {"name": "uniform"}}))
        ids = [Bandit(server, "kept").decide()["decision_id"] for _ in range(20)]
        (tmp_path / "schemathesis.toml").write_text(CONFIG % ids)
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--url", server.url]
        command += ["--checks", "not_a_server_error", "--phases", "examples,coverage,fuzzing", "--max-examples", "25"]
        command += ["--seed", "1", "--generation-database", "none", "--no-shrink", "--suppress-health-check", "all"]
        command += ["--request-timeout", "120", "--max-redirects", "0"]
        environment = clean_environment({"NO_PROXY": "*", "no_proxy": "*"})

        def fuzz(*selection):
            arguments = [*command, *selection]
            ended = subprocess.run(
                arguments, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
            )
            assert ended.returncode == 0, ended.stdout + ended.stderr + server.log
            assert "Traceback" not in server.log

        # Traffic goes first, since the other routes may delete the bandit that holds the decisions, and its metrics.
        fuzz("--include-tag", "traffic")
        assert metric(server, "rewards_total") > 0
        fuzz("--exclude-tag", "traffic")
