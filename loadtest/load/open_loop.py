"""Sends decisions on a fixed schedule, whether or not earlier ones have been answered, and rewards after them."""

import gc
import heapq
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from time import perf_counter, process_time

import msgspec
import numpy as np

from banditd.records.fields import ArmId, arm_id
from loadtest.load.connections import NO_ANSWER, Pool, encoded_head, framed
from loadtest.load.driver import Driver, encode
from loadtest.script import Failed

LONGEST_DELAY = 4
"""In mean delays."""
_MOST_DECISIONS = 3_000_000


@dataclass(frozen=True)
class Load:
    rate: float
    seconds: float
    reward_delay: float = 0.5
    """The mean of an exponential delay, in seconds."""
    unrewarded: float = 0.2
    connections: int = 256
    patience: float = 10
    """Seconds that answers may still take after the last request was due."""


class _Decision(msgspec.Struct):
    decision_id: str
    arm: ArmId
    logged: bool


class _Receipt(msgspec.Struct):
    status: str


_decode_decision, _decode_receipt = msgspec.json.Decoder(_Decision).decode, msgspec.json.Decoder(_Receipt).decode


class OpenLoop:
    """Times are in seconds, and count from when a request was due. They include the requests that failed."""

    def __init__(self, driver: Driver, load: Load, seed: int = 0) -> None:
        self.load, self.count = load, max(1, round(load.rate * load.seconds))
        if self.count > _MOST_DECISIONS:
            raise Failed(f"That is {self.count:,} decisions, and a run holds at most {_MOST_DECISIONS:,}.")
        self._url, self._rounds = driver.http.base_url, driver.reader.take(self.count)
        head, self._reward_head = encoded_head(driver.http, "/decide"), encoded_head(driver.http, "/reward")
        self._requests = [framed(head, encode(request)) for request in driver.requests(self._rounds)]
        offers = {id(arms): arms for arms in self._rounds.arms}
        self._places = {key: {arm_id(arm): at for at, arm in enumerate(arms)} for key, arms in offers.items()}
        rng = np.random.default_rng(seed)
        delays = load.reward_delay * np.minimum(rng.exponential(size=self.count), LONGEST_DELAY)
        self._delays: list[float] = np.where(rng.random(self.count) < load.unrewarded, -1, delays).tolist()
        self._rewards: list[tuple[float, int, bytes]] = []  # A heap, by the time that each is due.
        self._reward_due: dict[int, float] = {}
        self.decide_times: list[float] = []
        self.reward_times: list[float] = []
        self.lateness: list[float] = []
        """How long after its time the generator came to each decision."""
        self.chosen: dict[int, int] = {}
        self.errors: Counter[str] = Counter()
        self.logged = self.acknowledged = self.queued = 0
        self.seconds = self.cpu_share = 0.0

    def run(self) -> "OpenLoop":
        gc.disable()
        try:
            with closing(Pool(self._url, self.load.connections)) as pool:
                cpu, self._began = process_time(), perf_counter()
                self._send_all(pool)
                self.cpu_share, self.queued = (process_time() - cpu) / (perf_counter() - self._began), pool.queued
        finally:
            gc.enable()
        if self._rewards:
            self.errors["/reward never sent"] = len(self._rewards)
        return self

    @property
    def regret(self) -> float:
        expected = self._rounds.expected[list(self.chosen)]
        return float(expected.max(1).sum() - expected[np.arange(len(expected)), list(self.chosen.values())].sum())

    def _send_all(self, pool: Pool) -> None:
        load, rewards, sent = self.load, self._rewards, 0
        give_up = self._began + load.seconds + LONGEST_DELAY * load.reward_delay + load.patience
        while (now := perf_counter()) < give_up and (sent < self.count or rewards or pool.unanswered):
            while sent < self.count and (due := self._began + sent / load.rate) <= now:
                self.lateness.append(perf_counter() - due)
                pool.send(self._requests[sent], self._decided, sent)
                sent += 1
            while rewards and rewards[0][0] <= now:
                due, row, request = heapq.heappop(rewards)
                self._reward_due[row] = due
                pool.send(request, self._rewarded, row)
            wake = self._began + sent / load.rate if sent < self.count else now + 0.1
            pool.poll((min(wake, rewards[0][0]) if rewards else wake) - perf_counter())
        if sent < self.count:
            self.errors["/decide never sent"] = self.count - sent

    def _decided(self, row: int, status: int, body: bytes) -> None:
        now = perf_counter()
        self.seconds = now - self._began
        self.decide_times.append(self.seconds - row / self.load.rate)
        if status != 200:
            self._failed("/decide", status)
            return
        decision = _decode_decision(body)
        place = self.chosen[row] = self._places[id(self._rounds.arms[row])][decision.arm]
        if not decision.logged:
            self.errors["unlogged"] += 1
            return
        self.logged += 1
        if (delay := self._delays[row]) >= 0:
            reward = encode({"decision_id": decision.decision_id, "reward": self._rounds.rewards.item(row, place)})
            heapq.heappush(self._rewards, (now + delay, row, framed(self._reward_head, reward)))

    def _rewarded(self, row: int, status: int, body: bytes) -> None:
        self.reward_times.append(perf_counter() - self._reward_due.pop(row))
        if status != 200:
            self._failed("/reward", status)
        elif (verdict := _decode_receipt(body).status) == "accepted":
            self.acknowledged += 1
        else:
            self.errors[f"/reward {verdict}"] += 1

    def _failed(self, path: str, status: int) -> None:
        self.errors[f"{path} {'unanswered' if status == NO_ANSWER else status}"] += 1


def percentiles(seconds: list[float]) -> dict[str, float]:
    marks = {"p50 ms": 50, "p99 ms": 99, "p99.9 ms": 99.9, "Longest ms": 100}
    return {name: 1000 * float(np.percentile(seconds, mark)) for name, mark in marks.items()} if seconds else {}
