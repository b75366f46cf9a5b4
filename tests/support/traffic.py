"""Bounded load that keeps its own books, to hold against what the service says it has learned."""

import random
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import httpx

from support.calls import ok
from support.servers import eventually

HIGHEST_REWARD = 1_000_000
_CALLERS = 2
_MOST_DECISIONS = 4000
_MOST_SECONDS = 180
_PAUSE_SECONDS = 0.04
# Each caller rewards this many turns late, so every fault finds decisions open.
_DELAY = 4


class Traffic:
    """Decides through one server and rewards through the next, sending each reward until it is acknowledged.

    No two rewards are equal, so a lost one and a doubled one cannot cancel in their sum.
    """

    def __init__(self, servers, *bandits, resets=False):
        """With `resets`, a bandit or a decision may be unknown."""
        self._urls, self._bandits, self._resets = [server.url for server in servers], bandits, resets
        self._values = deque(random.Random(0).sample(range(1, HIGHEST_REWARD), _MOST_DECISIONS))
        self._stopping, self._abandoned = threading.Event(), threading.Event()
        self.acknowledged = []  # Of (bandit's name, arm, reward).
        self.answers = []  # Of "logged", "unlogged", "accepted", "duplicate", "no answer" and error codes.

    def __enter__(self):
        self._give_up = time.monotonic() + _MOST_SECONDS
        self._pool = ThreadPoolExecutor(_CALLERS)
        self._callers = [self._pool.submit(self._call, first) for first in range(_CALLERS)]
        return self

    def __exit__(self, failure, *_):
        self._stopping.set()
        if failure:
            self._abandoned.set()
        self._pool.shutdown()
        if not failure:
            for caller in self._callers:
                caller.result()

    def wait_for(self, answer, count=1):
        """Until this answer has come `count` more times."""
        start = len(self.answers)

        def has_come():
            for caller in self._callers:
                assert not caller.done(), caller.result()
            return self.answers[start:].count(answer) >= count

        eventually(has_come)

    def flow(self):
        self.wait_for("accepted", 10 + 2 * len(self._bandits))

    def assert_each_reward_is_learned_once(self, *bandits, arms=None):
        """`arms` leaves out the rewards of all other arms."""
        for bandit in bandits or self._bandits:
            sent = [value for name, arm, value in self.acknowledged if name == bandit.name and arm in (arms or [arm])]
            assert sent, Counter(self.answers)
            assert bandit.stats()["rewards"] == len(sent)
            stats = bandit.wait_for(learned=len(sent))
            assert (round(stats["mean_reward"] * stats["learned"]), stats["skipped"]) == (sum(sent), 0)

    def _call(self, first):
        urls, unrewarded = cycle(self._urls[first:] + self._urls[:first]), deque()
        with httpx.Client(timeout=30, trust_env=False, verify=False) as http:
            for turn, bandit in enumerate(cycle(self._bandits)):
                if self._stopping.wait(_PAUSE_SECONDS) or len(self._values) < _CALLERS:
                    break
                request = {"bandit": bandit.name, "context": {"turn": turn % 7}}
                if decision := self._post(http, f"{next(urls)}/decide", request):
                    self.answers.append("logged" if decision["logged"] else "unlogged")
                    if decision["logged"]:
                        unrewarded.append((bandit.name, decision, self._values.popleft()))
                if len(unrewarded) > (_DELAY if decision and decision["logged"] else 0):
                    self._reward(http, urls, *unrewarded.popleft())
            for entry in unrewarded:
                self._reward(http, urls, *entry)

    def _reward(self, http, urls, name, decision, value):
        request, tries = {"decision_id": decision["decision_id"], "reward": value}, 1
        while (reply := self._post(http, f"{next(urls)}/reward", request)) is None:
            tries += 1
            time.sleep(_PAUSE_SECONDS * 2)
        if reply:
            assert reply["status"] == "accepted" or tries > 1
            self.acknowledged.append((name, decision["arm"], value))
            self.answers.append(reply["status"])

    def _post(self, http, url, request):
        """The reply; None where the caller should try again; empty where the bandit's generation has ended."""
        assert time.monotonic() < self._give_up and not self._abandoned.is_set(), Counter(self.answers)
        try:
            response = http.post(url, json=request)
        except httpx.TransportError:
            self.answers.append("no answer")
            return None
        if response.status_code == 503 and url.endswith("/reward"):
            assert int(response.headers["retry-after"]) > 0
            self.answers.append(response.json()["error"]["code"])
            return None
        if response.status_code == 404 and self._resets:
            self.answers.append(response.json()["error"]["code"])
            return {}
        return ok(response)
