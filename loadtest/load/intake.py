"""Outcomes that one learner takes in for each second of its CPU, where about 1% of them are clicks.

Decisions and their rewards come in batches. The traffic is simulated, and its contexts have eight ordinary fields.
The time covers reading the log, joining, training and publishing.
"""

import numpy as np

from loadtest.load.driver import call
from loadtest.load.rig import Banditd, seconds_until, since
from loadtest.quality.suite.simulated import Site

_NAME = "intake"
_CLICK_RATES = {"a": 0.008, "b": 0.009, "c": 0.01, "d": 0.011}
_BLOCKS_A_BATCH = 5
_CLOCK_TICK = 0.01


class Intake:
    """A new bandit, and the site whose visitors it gets."""

    path = f"/bandits/{_NAME}"

    def __init__(self, server: Banditd) -> None:
        self._server, self._site, self._rng = server, Site(0, _NAME), np.random.default_rng(0)
        call(server.http, "PUT", self.path, {"arms": list(_CLICK_RATES)})

    def take_turn(self, outcomes: int) -> tuple[float, int]:
        """The rate, and how many decisions were unlogged or refused, or had their reward refused."""
        cpu, before, asked, accepted = self._server.cpu_seconds(), self._learned(), 0, 0
        while asked < outcomes:
            contexts = [context for _ in range(_BLOCKS_A_BATCH) for context in self._site.visitors(self._rng)[0]]
            asked += len(contexts)
            accepted += self._play(contexts)
        seconds_until(lambda: self._learned() >= before + accepted, "the learner", pause=0.05)
        return accepted / max(since(cpu, self._server.cpu_seconds())["learner"], _CLOCK_TICK), asked - accepted

    def _play(self, contexts: list[dict[str, object]]) -> int:
        http, requests = self._server.http, [{"bandit": _NAME, "context": context} for context in contexts]
        rewards = [
            {"decision_id": each["decision_id"], "reward": int(self._rng.random() < _CLICK_RATES[each["arm"]])}
            for each in call(http, "POST", "/decide/batch", {"requests": requests})["results"]
            if each.get("logged")
        ]
        receipts = call(http, "POST", "/reward/batch", {"requests": rewards})["results"] if rewards else []
        return sum(receipt.get("status") == "accepted" for receipt in receipts)

    def _learned(self) -> int:
        return int(call(self._server.http, "GET", self.path)["stats"]["learned"])
