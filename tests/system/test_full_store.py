"""A store that is really full, and the restart with a shorter retention that its error advises."""

import errno
import os
import subprocess
from contextlib import contextmanager

import pytest

from support.calls import Bandit
from support.fleet import metric
from support.servers import RedisServer
from support.service import InProcessService

PAGE = [{"text": "x" * 20_000}] * 50


@contextmanager
def small_disk(folder):
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=100m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("mounting a small disk takes root")
    try:
        yield {"data_dir": folder / "data"}
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def small_redis(folder):
    with RedisServer(folder, "--maxmemory", "20mb") as server:
        yield {"redis_url": server.url}


def play(bandit):
    """How many rewards were acknowledged."""
    logged = [decision for decision in bandit.decide_many(PAGE) if decision["logged"]]
    results = bandit.reward_many(logged, [1] * len(logged))
    bandit.server.store.leases.heartbeat("test", leaving=True)
    bandit.server.learn()
    return sum(result.get("status") == "accepted" for result in results)


def use_up_the_rest(folder):
    with open(folder / "another-program", "wb", buffering=0) as file, pytest.raises(OSError) as full:
        while True:
            file.write(bytes(1 << 16))
    assert full.value.errno == errno.ENOSPC and os.statvfs(folder).f_bavail == 0


@pytest.mark.parametrize("kind", ["disk", "disk with no byte left", "redis"])
def test_a_full_store_says_so_and_recovers_under_a_shorter_retention(kind, tmp_path, caplog):
    with (small_redis if kind == "redis" else small_disk)(tmp_path / "store") as location:
        with InProcessService(location, checkpoint_seconds=1) as service:
            bandit, acknowledged = (
                Bandit(service, "b").put(policy={"name": "uniform"}, feedback={"window_seconds": 60}),
                0,
            )
            for _ in range(200):
                if not (count := play(bandit)):
                    break
                acknowledged += count
            assert [finding["code"] for finding in bandit.view()["findings"]] == ["store_full"]
            assert (metric(service, "store_up"), metric(service, "store_full", bandit="b")) == (0, 1)
            assert "The store is full" in caplog.text
            service.pass_time(120)
            service.learn()
            service._learner.shut_down()
        if kind == "disk with no byte left":
            use_up_the_rest(tmp_path / "store")
        with InProcessService(location, retention_seconds=0) as service:
            bandit = Bandit(service, "b")
            for _ in range(3):
                service.pass_time(30)
                service.learn()
            assert play(bandit) == len(PAGE)
            view = bandit.view()
            assert view["stats"]["learned"] == view["stats"]["rewards"] == acknowledged + len(PAGE)
            assert (view["findings"], metric(service, "store_up")) == ([], 1)
