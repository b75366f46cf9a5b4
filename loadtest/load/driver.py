"""Sets up a bandit on a live server, trains it through the batch routes, and reads its counts."""

import secrets
from collections.abc import Sequence
from contextlib import closing
from time import perf_counter
from typing import Any

import httpx
import msgspec
import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel

from banditd.offline.streams.base import Rounds, Stream
from banditd.records.fields import arm_id
from loadtest.load.connections import Pool, encoded_head, framed
from loadtest.load.rig import seconds_until
from loadtest.script import Failed

encode = msgspec.json.Encoder(enc_hook=BaseModel.model_dump).encode

_BATCH = 200
# Further ahead of the learner, the training decisions would come from a model that has learned nothing.
_LEAD = 4000


def call(http: httpx.Client, method: str, path: str, body: object = None) -> Any:
    reply = http.request(method, path, content=None if body is None else encode(body))
    if not reply.is_success:
        raise Failed(f"{method} {path} gave {reply.status_code}: {reply.text[:300]}")
    return msgspec.json.decode(reply.content)


def metric_totals(http: httpx.Client) -> dict[str, float]:
    """Each metric, summed over its labels."""
    totals: dict[str, float] = {}
    for family in text_string_to_metric_families(http.get("/metrics").text):
        for sample in family.samples:
            totals[sample.name] = totals.get(sample.name, 0) + sample.value
    return totals


def await_learner(http: httpx.Client) -> float:
    """The seconds until it has read the logs to their ends."""
    return seconds_until(lambda: metric_totals(http)["banditd_learner_lag_events"] == 0, "the learner", 300, 0.2)


def await_model(http: httpx.Client, bandit: str) -> None:
    """Until the decider serves the latest published one. It makes a few decisions to find out."""
    version = call(http, "GET", f"/bandits/{bandit}")["model_version"]
    seconds_until(lambda: call(http, "POST", "/decide", {"bandit": bandit})["model_version"] >= version, "the model")


def time_each(http: httpx.Client, path: str, bodies: Sequence[bytes]) -> tuple[np.ndarray, list[Any]]:
    """Send one request after another. Gives the milliseconds that each took, and the replies."""
    head, milliseconds, answers = encoded_head(http, path), [], []
    with closing(Pool(http.base_url, 1)) as pool:
        for body in bodies:
            request, began = framed(head, body), perf_counter()
            pool.send(request, lambda _, status, reply: answers.append((status, reply)), 0)
            while pool.unanswered and perf_counter() < began + 60:
                pool.poll(1)
            milliseconds.append(1000 * (perf_counter() - began))
            if pool.unanswered or answers[-1][0] != 200:
                raise Failed(f"POST {path} gave {'no answer' if pool.unanswered else answers[-1]}.")
    return np.array(milliseconds), [msgspec.json.decode(reply) for _, reply in answers]


class Driver:
    """A new bandit, and its place in a stream. `config` holds fields of PUT /bandits/{name}."""

    def __init__(self, http: httpx.Client, stream: Stream, seed: int = 0, **config: object) -> None:
        self.http, self.reader, self.name = http, stream.open(seed), f"load-{secrets.token_hex(4)}"
        self.path = f"/bandits/{self.name}"
        self._listed_arms = self.reader.take(1).arms[0]
        self.acknowledged = 0
        call(http, "PUT", self.path, {"arms": self._listed_arms, "reward_range": stream.reward_range} | config)

    def view(self) -> Any:
        return call(self.http, "GET", self.path)

    def learned(self) -> int:
        return int(self.view()["stats"]["learned"])

    def requests(self, rounds: Rounds, *, with_arms: bool = False) -> list[dict[str, Any]]:
        """Unless `with_arms`, a request brings arms only where they are not the bandit's own."""
        return [
            {"bandit": self.name, "context": context}
            | ({"arms": arms} if with_arms or arms is not self._listed_arms else {})
            for context, arms in zip(rounds.contexts, rounds.arms, strict=True)
        ]

    def bodies(self, count: int, *, with_arms: bool = False) -> list[bytes]:
        return list(map(encode, self.requests(self.reader.take(count), with_arms=with_arms)))

    def batch_bodies(self, count: int, size: int) -> list[bytes]:
        return [encode({"requests": self.requests(self.reader.take(size))}) for _ in range(count)]

    def play(self, count: int) -> None:
        """One batch of decisions, then one of their rewards."""
        rounds = self.reader.take(count)
        decisions = self._batch("/decide/batch", self.requests(rounds))
        rewards = [
            {"decision_id": decision["decision_id"], "reward": paid[list(map(arm_id, arms)).index(decision["arm"])]}
            for decision, arms, paid in zip(decisions, rounds.arms, rounds.rewards.tolist(), strict=True)
            if decision["logged"]
        ]
        if rewards:
            self.acknowledged += len(self._batch("/reward/batch", rewards))

    def train(self, count: int) -> None:
        """Returns once the learner has published all of it."""
        for done in range(0, count, _BATCH):
            self.play(min(_BATCH, count - done))
            self.await_learning(lead=_LEAD)
        self.await_learning()

    def model(self) -> bytes:
        return self._model_call("GET").content

    def load_model(self, model: bytes) -> None:
        """Returns once the decider serves it."""
        self._model_call("PUT", model)
        await_model(self.http, self.name)

    def await_learning(self, lead: int = 0) -> None:
        seconds_until(lambda: self.learned() >= self.acknowledged - lead, "the learner", pause=0.05)

    def _model_call(self, method: str, content: bytes | None = None) -> httpx.Response:
        reply = self.http.request(method, f"{self.path}/model", content=content)
        if not reply.is_success:
            raise Failed(f"{method} {self.path}/model gave {reply.status_code}: {reply.text[:300]}")
        return reply

    def _batch(self, path: str, requests: list[dict[str, Any]]) -> list[Any]:
        results: list[Any] = call(self.http, "POST", path, {"requests": requests})["results"]
        if refusal := next((result for result in results if "error" in result), None):
            raise Failed(f"POST {path} refused an item: {refusal}")
        return results
