"""What `--url` sends, and how it takes a server's faults."""

import json
import re
import socket

import pytest
from typer.testing import CliRunner

from banditd.cli.main import app
from banditd.offline.streams.covertype import covertype_sample
from banditd.records.config import BanditConfig
from banditd.records.errors import BanditdError
from banditd.records.requests import DecideRequest, RewardRequest
from support.canned_server import canned_server
from support.servers import Server, eventually


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("BANDITD_ADMIN_KEY", "test-key")


def replay(url, *flags):
    arguments = ["replay", "covertype-sample", "--json", "--rounds", "60", "--url", url, *flags]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_each_logged_decision_gets_its_arms_reward():
    bandits, decisions, rewards, keys = {}, [], {}, set()

    def answer(path, headers, body):
        keys.add(headers["Authorization"])
        reply = {}
        if path == "/decide":
            at = len(decisions)
            decisions.append(DecideRequest.from_json(body))
            reply = {"decision_id": str(at), "arm": decisions[at].arms[1], "logged": at % 3 > 0}
        elif path == "/reward":
            request = RewardRequest.from_json(body)
            rewards[int(request.decision_id)] = request.reward
        else:
            bandits[path.removeprefix("/bandits/")] = BanditConfig.from_json(body)
        return 200, json.dumps(reply).encode()

    with canned_server(answer) as url:
        result = replay(url, "--policy", "neuralbandit1", "--set", "gamma=0.1", "--set", "min_exploration=0")
    ((name, config),) = bandits.items()
    assert (config.policy.model_dump(), config.min_exploration) == (
        {"name": "neuralbandit1", "gamma": 0.1},
        0,
    )
    rounds = covertype_sample().open(0).take(60)
    assert [(sent.bandit, sent.context) for sent in decisions] == [(name, row) for row in rounds.contexts]
    assert rewards == {at: rounds.rewards[at, 1] for at in range(60) if at % 3}
    line = json.loads(result.stdout)
    assert (line["unlogged"], line["mean_reward"]) == (20, rounds.rewards[:, 1].mean())
    assert name in result.stderr
    assert keys == {"Bearer test-key"}


@pytest.mark.parametrize(
    ("status", "content", "message"),
    [
        (
            401,
            b'{"error": {"code": "no_key", "message": "Who?"}}',
            r"401 no_key: Who\? Set BANDITD_ADMIN_KEY",
        ),
        (502, b"<html>\n\xff</html>", "502.*not one of banditd's"),
        (200, b"{}", "/decide.*not one of banditd's"),
    ],
)
def test_a_refusal_is_one_clear_line(status, content, message):
    with (
        canned_server(lambda *_: (status, content)) as url,
        pytest.raises(BanditdError, match=message) as caught,
    ):
        replay(url)
    assert "\n" not in str(caught.value)


def test_an_unreachable_server_is_named_without_its_password():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        with pytest.raises(BanditdError, match=f"No answer from http://{address} "):
            replay(f"http://user:secret@{address}")


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([{"error": {"code": "unknown_bandit", "message": "Gone."}}], "item of POST /decide/batch.*bandit: Gone"),
        ([{"decision_id": "a", "arm": "aspen", "logged": True}], "not one of banditd's"),
        ([{}, {}], "not one of banditd's"),
    ],
)
def test_a_refused_missing_or_foreign_item_of_a_batch_stops_the_replay(results, message):
    with (
        canned_server(lambda *_: (200, json.dumps({"results": results}).encode())) as url,
        pytest.raises(BanditdError, match=message),
    ):
        replay(url, "--batch", "2")


@pytest.mark.slow
def test_a_real_server_learns_every_round_singly_and_in_batches(tmp_path):
    with Server(["--max-batch-items", "25"], tmp_path, {"BANDITD_ADMIN_KEY": "test-key"}) as server:
        server.http.headers["Authorization"] = "Bearer test-key"
        for flags in ([], ["--batch", "25"]):
            result = replay(server.url, *flags)
            path = "/bandits/" + re.search(r"replay-\w+", result.stderr)[0]
            eventually(lambda path=path: server.http.get(path).json()["stats"]["learned"] == 60)
            stats = server.http.get(path).json()["stats"]
            assert (stats["decisions"], stats["rewards"]) == (60, 60)
            assert stats["mean_reward"] == pytest.approx(json.loads(result.stdout)["mean_reward"])
        metrics = server.http.get("/metrics").text
        for route, calls in {"/decide": 60, "/decide/batch": 3, "/reward/batch": 3}.items():
            assert f'banditd_request_seconds_count{{route="{route}"}} {calls}.0' in metrics
        with pytest.raises(BanditdError, match=r"max_batch_items is 25\. Lower --batch"):
            replay(server.url, "--batch", "26")
