"""The README's curl commands, run as a newcomer would paste them."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from support.programs import require
from support.servers import Server, clean_environment, eventually

README = Path(__file__).parents[2] / "README.md"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server([], tmp_path_factory.mktemp("readme")) as running:
        yield running


def curl_blocks():
    blocks = re.findall(r"^```\w+\n(.*?)^```", README.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [block for block in blocks if "curl " in block]


def replies_to(block, server):
    require("curl", "apt-get install curl")
    script = block.replace("localhost:8000", f"localhost:{server.port}")
    assert script.count(f"localhost:{server.port}") == script.count("curl "), "a command names another address"
    output = subprocess.run(
        [require("bash", "apt-get install bash"), "-euo", "pipefail", "-c", script],
        env=clean_environment({"no_proxy": "localhost"}),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=120,
    ).stdout
    replies = []
    while output := output.lstrip():
        reply, end = json.JSONDecoder().raw_decode(output)
        replies.append(reply)
        output = output[end:]
    return replies


def test_every_block_is_run_below():
    assert len(curl_blocks()) == 2


def test_the_first_commands_get_a_decision_learned(server):
    decision, reward = replies_to(curl_blocks()[0], server)

    assert decision["arm"] in ("sale", "new")
    assert decision["logged"]
    assert reward == {"status": "accepted"}
    eventually(lambda: server.http.get("/bandits/default").json()["stats"]["learned"] == 1)


def test_the_click_form_makes_a_bandit_that_waits_for_its_window(server):
    created, decision, shown = replies_to(curl_blocks()[1], server)

    assert created["feedback"]["on_silence"] == 0
    assert decision["arm"] in created["arms"]
    assert (shown["stats"]["decisions"], shown["stats"]["pending"]) == (1, 1)
