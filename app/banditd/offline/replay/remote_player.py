"""The player that sends its rounds to a live server."""

import secrets
from contextlib import suppress
from time import perf_counter
from typing import Any, TypeVar

import httpx
import msgspec
import numpy as np
from pydantic import BaseModel

from banditd.offline.connection import UNEXPECTED, Refusal, answered, decoded, refused
from banditd.offline.replay.score import Played
from banditd.offline.streams.base import Rounds
from banditd.records.config import BanditConfig
from banditd.records.errors import BanditdError
from banditd.records.fields import ArmId, arm_id

_TURN = 50
_encode = msgspec.json.Encoder(enc_hook=BaseModel.model_dump).encode

T = TypeVar("T")


class _Decision(msgspec.Struct):
    decision_id: str
    arm: ArmId
    logged: bool


class _Batch(msgspec.Struct):
    results: list[dict[str, Any]]


class RemotePlayer:
    """Creates a bandit of its own, then calls /decide and /reward for one round after another, or for a batch."""

    def __init__(self, client: httpx.Client, config: BanditConfig, batch: int | None = None) -> None:
        self._client, self._batch = client, batch
        self.bandit = f"replay-{secrets.token_hex(4)}"
        fields = config.model_dump(include={"policy", "min_exploration", "reward_range"})
        self._call("PUT", f"/bandits/{self.bandit}", fields, dict)

    def next_turn(self) -> int:
        return self._batch or _TURN

    def play(self, rounds: Rounds) -> Played:
        chosen, durations, unlogged, size = [], [], 0, self._batch or 1
        for start in range(0, len(rounds.contexts), size):
            part = rounds.part(start, start + size)
            requests = [
                {"bandit": self.bandit, "context": context, "arms": arms}
                for context, arms in zip(part.contexts, part.arms, strict=True)
            ]
            decisions, seconds = self._post_all("/decide", requests, _Decision)
            rewards = []
            for decision, arms, paid in zip(decisions, part.arms, part.rewards.tolist(), strict=True):
                chosen.append(arm := list(map(arm_id, arms)).index(decision.arm))
                if decision.logged:
                    rewards.append({"decision_id": decision.decision_id, "reward": paid[arm]})
            if rewards:
                self._post_all("/reward", rewards, dict)
            durations += [seconds] * len(decisions)
            unlogged += len(decisions) - len(rewards)
        return Played(np.array(chosen), np.array(durations), unlogged)

    def _post_all(self, path: str, requests: list[dict[str, Any]], reply_type: type[T]) -> tuple[list[T], float]:
        if not self._batch:
            (request,) = requests
            reply, seconds = self._call("POST", path, request, reply_type)
            return [reply], seconds
        path += "/batch"
        batch, seconds = self._call("POST", path, {"requests": requests}, _Batch)
        problem = UNEXPECTED
        with suppress(msgspec.ValidationError):
            if failed := next((result for result in batch.results if "error" in result), None):
                problem = msgspec.convert(failed, Refusal).error
            elif len(batch.results) == len(requests):
                return [msgspec.convert(result, reply_type) for result in batch.results], seconds
        raise refused(self._client, f"an item of POST {path} with", problem)

    def _call(self, method: str, path: str, body: Any, reply_type: type[T]) -> tuple[T, float]:
        """The reply, and the seconds from sending the request to having read it."""
        request = self._client.build_request(method, path, content=_encode(body))
        began = perf_counter()
        with answered(self._client, method, path):
            reply = self._client.send(request)
        seconds = perf_counter() - began
        try:
            return decoded(self._client, method, path, reply, reply_type), seconds
        except BanditdError as error:
            if self._batch and "max_batch_" in str(error):
                raise BanditdError(f"{error} Lower --batch.", error.code) from None
            raise
