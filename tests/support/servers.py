"""Real processes on loopback: banditd and Redis."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx
import redis

from loadtest.load.ports import free_port
from support.programs import require


def eventually(check, seconds=60):
    """The first true result of `check`. The limit is generous: it guards against a hang, and times nothing."""
    give_up = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.05)
    return result


def clean_environment(extra=None):
    return {name: value for name, value in os.environ.items() if not name.startswith("BANDITD_")} | (extra or {})


@contextmanager
def paused(*servers):
    """Their sockets stay open, and nothing answers."""
    for server in servers:
        server.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, server.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    try:
        yield
    finally:
        for server in servers:
            server.process.send_signal(signal.SIGCONT)


class RedisServer:
    first_words = ()

    def __init__(self, folder, *options, program="redis-server"):
        self.program = require(program, "take it from your system's packages, or from conda-forge")
        self.folder, self.options, self.port = folder, options, free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        folder.mkdir(parents=True, exist_ok=True)

    def start(self):
        command = [self.program, *self.first_words, "--port", str(self.port), "--bind", "127.0.0.1"]
        command += ["--dir", str(self.folder)]
        command += ["--appendonly", "yes", "--save", "", "--logfile", "redis.log", *map(str, self.options)]
        self.process = subprocess.Popen(command)
        eventually(self._answers)
        return self

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "redis.log").read_text()
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True
        except redis.RedisError:
            return False

    def stop(self):
        self.process.kill()
        self.process.wait()
        self.client.close()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()


class Server:
    """`banditd serve` in a process group of its own. It can be started again on the same port."""

    until = staticmethod(eventually)

    def __init__(self, arguments, folder, env=None):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.arguments, self.folder = [str(argument) for argument in arguments], folder
        # On a busy test machine a commit can outlast the default, and the decision would go unlogged.
        self.env = clean_environment({"BANDITD_STORE_TIMEOUT_MS": "10000", "BANDITD_SEED": "0"} | (env or {}))
        self.log_path = folder / f"server-{self.port}.log"

    def start(self):
        return self.launch().wait_until_ready()

    def launch(self):
        command = [sys.executable, "-m", "banditd", "serve", "--port", str(self.port), *self.arguments]
        self._log_start = len(self.log) if self.log_path.exists() else 0
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=self.env, stdout=log, stderr=log, start_new_session=True
            )
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        return self

    def wait_until_ready(self):
        try:
            eventually(self._is_ready, seconds=180)
        except BaseException:
            self.kill()
            raise
        return self

    def _is_ready(self):
        assert self.process.poll() is None, self.log
        if "learner" in self.arguments:
            return "The learner is running" in self.log_since_start
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    @property
    def log(self):
        return self.log_path.read_text()

    @property
    def log_since_start(self):
        return self.log[self._log_start :]

    @property
    def learner_pid(self):
        return int(re.findall(r"The learner is running as process (\d+)", self.log)[-1])

    def stop(self):
        """SIGTERM, with Docker's grace period. Returns the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(10)
        finally:
            self.kill()

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.http.close()

    __enter__ = start

    def __exit__(self, *_):
        self.kill()
