"""The compose file's proxy, with its own configuration, in front of local deciders."""

import subprocess
import sys
from pathlib import Path

from support.programs import require
from support.servers import clean_environment

ROOT = Path(__file__).parents[2]
# It runs inside the topology. A decider counts only its own decisions, so /metrics shows how they were spread.
CLIENT = """
import sys, time, httpx
with httpx.Client(base_url=sys.argv[1], timeout=60, trust_env=False) as http:
    http.put("/bandits/b", json={"arms": ["a"], "policy": {"name": "uniform"}}).raise_for_status()
    answers = [http.post("/decide", json={"bandit": "b"}).json() for _ in range(40)]
    logged = [answer["decision_id"] for answer in answers if answer["logged"]]
    for decision_id in logged:
        http.post("/reward", json={"decision_id": decision_id, "reward": 1}).raise_for_status()
    for _ in range(600):
        if (learned := http.get("/bandits/b").json()["stats"]["learned"]) == len(logged):
            break
        time.sleep(0.1)
    (line,) = (line for line in http.get("/metrics").text.splitlines() if line.startswith("banditd_decisions_total"))
    print(len(logged), learned, line.split()[-1])
sys.exit(3)
"""


def test_the_proxy_spreads_requests_and_the_command_gives_the_exit_status():
    for program in ("haproxy", "redis-server"):
        require(program, f"apt-get install {program}")
    command = [sys.executable, "-m", "loadtest.load.topology", "--", sys.executable, "-c", CLIENT, "{url}"]
    ended = subprocess.run(command, env=clean_environment(), cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert ended.returncode == 3, ended.stderr
    logged, learned, on_one_decider = map(float, ended.stdout.split())
    assert learned == logged > 0
    assert 0 < on_one_decider < 40


def test_the_proxy_accepts_its_configuration_for_compose():
    command = [require("haproxy", "apt-get install haproxy"), "-c", "-f", "haproxy.cfg", "-f", "haproxy-deciders.cfg"]
    ended = subprocess.run(command, cwd=ROOT / "deploy", env={"PROXY_ADDRESS": ":8000"}, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
