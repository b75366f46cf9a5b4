"""How a bandit that imported a log compares, on its first requests, with the bandit that wrote the log.

It leaves two bandits on the server.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np

from banditd.offline.connection import connect
from banditd.offline.replay.remote_player import RemotePlayer
from banditd.offline.streams.base import Rounds
from banditd.offline.streams.registry import load_stream
from banditd.records.config import BanditConfig

_BATCH = 50


def accuracy(client: httpx.Client, bandit: str, rounds: Rounds) -> float:
    """The mean chance that it gives the right arm. No reward is sent, so the model stays as it is."""
    requests = [
        {"bandit": bandit, "context": context, "arms": arms, "explain": True}
        for context, arms in zip(rounds.contexts, rounds.arms, strict=True)
    ]
    replies = []
    for start in range(0, len(requests), _BATCH):
        replies += client.post("/decide/batch", json={"requests": requests[start : start + _BATCH]}).json()["results"]
    chances = [[reply["probabilities"][arm] for arm in rounds.arms[0]] for reply in replies]
    assert len({reply["model_version"] for reply in replies}) == 1, "the model changed during the measurement"
    return float(np.sum(chances * rounds.expected, axis=1).mean())


def measure(url: str, stream: str, rounds: int, held_out: int) -> dict[str, float]:
    reader = load_stream(stream).open(seed=0)
    with connect(url) as client, tempfile.TemporaryDirectory() as folder:
        player = RemotePlayer(client, BanditConfig(), _BATCH)
        writer, heir, log = player.bandit, f"{player.bandit}-heir", str(Path(folder, "log.jsonl"))
        logged = 0
        for _ in range(rounds // _BATCH):
            logged += _BATCH - player.play(reader.take(_BATCH)).unlogged
            _wait_until_learned(client, writer, logged - 10 * _BATCH)
        _wait_until_learned(client, writer, logged)
        client.put(f"/bandits/{heir}", json={}).raise_for_status()
        for arguments in ["export", writer, "--out", log], ["import", heir, log]:
            subprocess.run([sys.executable, "-m", "banditd", *arguments, "--url", url], check=True, stdout=sys.stderr)
        unseen = reader.take(held_out)
        return {"warm_started": accuracy(client, heir, unseen), "writer": accuracy(client, writer, unseen)}


def _wait_until_learned(client: httpx.Client, bandit: str, rows: int) -> None:
    for _ in range(1200):
        if client.get(f"/bandits/{bandit}").json()["stats"]["learned"] >= rows:
            return
        time.sleep(0.1)
    raise TimeoutError(f"{bandit} is not learning.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", required=True)
    parser.add_argument("--stream", default="covertype", choices=["covertype", "covertype-sample"])
    parser.add_argument("--rounds", type=int, default=20_000)
    parser.add_argument("--held-out", type=int, default=5000)
    options = parser.parse_args()
    print(json.dumps(measure(options.url, options.stream, options.rounds, options.held_out)))


if __name__ == "__main__":
    main()
