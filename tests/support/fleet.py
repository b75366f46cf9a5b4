"""Several deciders and learners on one store, each a process of its own."""

import re
import time
from contextlib import ExitStack, contextmanager

from prometheus_client.parser import text_string_to_metric_families

from banditd.store.base import LEASE_MS
from support.calls import Bandit
from support.servers import Server, eventually, paused
from support.traffic import HIGHEST_REWARD

MAX_BACKLOG = 1500


def lean_server(folder, *flags, env=None):
    """Its `default` bandit is uniform, which spares each process the loading of a model that no test uses."""
    config = folder / "lean.toml"
    config.write_text('[bandits.default]\npolicy = { name = "uniform" }\n')
    return Server(["--config", config, *flags], folder, env)


def refused_start(folder, *flags):
    """The one line with which the server gave up."""
    server = Server(flags, folder).launch()
    try:
        assert server.process.wait(60) == 1
    finally:
        server.kill()
    (line,) = server.log.splitlines()
    return line


def counted_bandit(server, name=None, policy="uniform", **config):
    """One that clips none of `Traffic`'s rewards."""
    return Bandit(server, name).put(policy={"name": policy}, reward_range=[0, HIGHEST_REWARD], **config)


def metric(server, name, **labels):
    """The sum of the samples with these labels."""
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == f"banditd_{name}"]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


class Fleet:
    def __init__(self, store, folder):
        self.store, self.folder = store, folder
        flags = [*store.flags, "--checkpoint-seconds", 0.5, "--retention-seconds", 0, "--max-backlog", MAX_BACKLOG]
        # The first decider waits for the store as briefly as one in production; the second always logs if it can.
        self.deciders = [
            lean_server(folder, *flags, "--role", "decider", "--store-timeout-ms", wait) for wait in (80, 10_000)
        ]
        self.learners = [lean_server(folder, *flags, "--role", "learner") for _ in range(2)]
        self.servers = self.deciders + self.learners
        self._bandits = []

    def __enter__(self):
        with ExitStack() as stack:
            for server in self.servers:
                stack.callback(server.launch().kill)
            for server in self.servers:
                server.wait_until_ready()
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def revive(self):
        dead = [server for server in self.servers if server.process.poll() is not None]
        for server in dead:
            server.kill()
            server.launch()
        for server in dead:
            server.wait_until_ready()

    def wait_until_learners_know_each_other(self):
        """After a start or a fault, each may think it is alone until its next heartbeat, and take any bandit.

        It then lets go of those that are not its share, and one that is idle is left with no holder.
        """

        def all_alive():
            ends, soon = self.store.heartbeats(), 1000 * time.time() + LEASE_MS / 2
            return len(ends) == len(self.learners) and min(ends.values()) > soon and ends

        earlier = eventually(all_alive)
        eventually(lambda: (ends := all_alive()) and not ends.items() & earlier.items())

    def bandit(self, **config):
        self._bandits.append(counted_bandit(self.deciders[1], **config))
        eventually(lambda: self.deciders[0].http.get("/readyz").json()["store_status"] == "up")
        return self._bandits[-1]

    def delete_bandits(self):
        while self._bandits:
            self.deciders[1].http.delete(self._bandits.pop().path)

    def learners_of(self, bandit):
        """The living learners whose logs say that they hold it."""
        return [
            learner
            for learner in self.learners
            if learner.process.poll() is None
            and re.findall(rf"(No longer l|L)earning {bandit.name}\b", learner.log_since_start)[-1:] == ["L"]
        ]

    def holder_and_standby(self, bandit):
        (holder,) = eventually(lambda: len(holders := self.learners_of(bandit)) == 1 and holders)
        return holder, next(learner for learner in self.learners if learner is not holder)

    @contextmanager
    def pausing(self, *learners):
        """Between two of their writes: one stopped inside a SQLite transaction would hang the whole store."""
        with ExitStack() as stack:
            with self.store.between_writes():
                stack.enter_context(paused(*learners))
            yield
