"""Starts and stops servers on loopback, and reads what they use."""

import os
import re
import secrets
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Self

import httpx
import psutil
import redis

from loadtest.load.ports import free_port
from loadtest.script import Failed

STORES = ("sqlite", "redis")
STORE_NAMES = {"sqlite": "SQLite", "redis": "Redis"}
MB = 1e6


def seconds_until(check: Callable[[], object], what: str, limit: float = 120, pause: float = 0.02) -> float:
    began = time.perf_counter()
    while not check():
        if time.perf_counter() - began > limit:
            raise Failed(f"Waited {limit:g} s for {what}.")
        time.sleep(pause)
    return time.perf_counter() - began


def program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise Failed(f"{name} is not installed. On Debian: apt-get install {name}")


class Server:
    """A command in a process group of its own, with a free port and a temporary folder."""

    def __init__(self) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.command: list[object] = []
        self.variables: dict[str, str] = {}
        self.headers: dict[str, str] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="banditd-load-")))
            self.http = stack.enter_context(
                httpx.Client(base_url=self.url, headers=self.headers, timeout=120, trust_env=False)
            )
            self._spawn()
            stack.callback(self.kill)
            self._await_ready()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def restart(self) -> None:
        self.kill()
        self._spawn()
        self._await_ready()

    def kill(self) -> None:
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text()

    def is_ready(self) -> bool:
        with suppress(httpx.TransportError):
            return self.http.get("/readyz").is_success
        return False

    def parts(self) -> dict[str, list[psutil.Process]]:
        return {"server": [psutil.Process(self.process.pid)]}

    def cpu_seconds(self) -> dict[str, float]:
        return {name: sum(sum(one.cpu_times()[:2]) for one in part) for name, part in self.parts().items()}

    def resident_mb(self) -> dict[str, float]:
        return {name: sum(one.memory_info().rss for one in part) / MB for name, part in self.parts().items()}

    def _spawn(self) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("BANDITD_")}
        if datasets := os.environ.get("BANDITD_DATASETS"):
            environment["BANDITD_DATASETS"] = os.path.abspath(datasets)
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, self.command)),
                cwd=self.folder,
                env=environment | self.variables,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _await_ready(self) -> None:
        def is_up() -> bool:
            if self.process.poll() is not None:
                raise Failed(f"A server exited as it started:\n{self.log}")
            return self.is_ready()

        seconds_until(is_up, "a server to start", limit=240, pause=0.05)


class Redis(Server):
    def __init__(self) -> None:
        super().__init__()
        self.url_for_banditd = f"redis://127.0.0.1:{self.port}/0"
        self.command = [program("redis-server"), "--bind", "127.0.0.1", "--port", self.port]
        self.command += ["--appendonly", "yes", "--appendfsync", "everysec", "--save", ""]

    def is_ready(self) -> bool:
        with suppress(redis.RedisError), redis.Redis.from_url(self.url_for_banditd) as client:
            return bool(client.ping())
        return False

    def used_bytes(self) -> int:
        with redis.Redis.from_url(self.url_for_banditd) as client:
            return int(client.info("memory")["used_memory"])


class Banditd(Server):
    """`banditd serve`, on SQLite unless it is given a Redis. `settings` are its flags."""

    def __init__(self, store: Redis | None = None, role: str = "all", **settings: object) -> None:
        super().__init__()
        self.redis, self._role = store, role
        settings |= {"redis_url": store.url_for_banditd} if store else {"data_dir": "data"}
        self.command = [sys.executable, "-m", "banditd", "serve", "--port", self.port, "--role", role]
        self.command += [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]

    def is_ready(self) -> bool:
        return (self._role == "decider" or bool(self._learner_ids())) and (
            self._role == "learner" or super().is_ready()
        )

    def parts(self) -> dict[str, list[psutil.Process]]:
        parts = {
            "decider": [] if self._role == "learner" else [psutil.Process(self.process.pid)],
            "learner": list(map(psutil.Process, self._learner_ids()[-1:])),
            "Redis": self.redis.parts()["server"] if self.redis else [],
        }
        return {name: part for name, part in parts.items() if part}

    def stored_bytes(self) -> int:
        """Redis's used memory, or the pages that SQLite has in use."""
        if self.redis:
            return self.redis.used_bytes()
        total = 0
        for journal in (self.folder / "data").rglob("*-wal"):
            with closing(sqlite3.connect(f"{journal.as_uri().removesuffix('-wal')}?mode=ro", uri=True)) as database:
                query = "SELECT (page_count - freelist_count) * page_size"
                query += " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
                total += database.execute(query).fetchone()[0]
        return total

    def disk_bytes(self) -> int:
        total = 0
        for path in (self.redis or self).folder.rglob("*"):
            with suppress(FileNotFoundError):  # Redis replaces its files as it rewrites them.
                total += path.stat().st_size
        return total

    def _learner_ids(self) -> list[int]:
        return list(map(int, re.findall(r"The learner is running as process (\d+)", self.log)))


@contextmanager
def deployment(store: str, checkout: Path | None = None, key: str = "", **settings: object) -> Iterator[Banditd]:
    """One decider and one learner on an empty store, from this checkout or another. `key` is for deciding."""
    with ExitStack() as stack:
        shared = stack.enter_context(Redis()) if store == "redis" else None
        server = Banditd(shared, "all", **settings)
        server.variables = {"PYTHONPATH": str(checkout.resolve() / "app")} if checkout else {}
        if key:
            admin_key = secrets.token_hex(16)
            server.variables |= {"BANDITD_API_KEY": key, "BANDITD_ADMIN_KEY": admin_key}
            server.headers = {"Authorization": f"Bearer {admin_key}"}
        yield stack.enter_context(server)


def since(before: dict[str, float], now: dict[str, float]) -> dict[str, float]:
    return {name: now[name] - before[name] for name in now}
