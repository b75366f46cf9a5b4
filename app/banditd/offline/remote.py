"""The player that sends its rounds to a live server."""

import os
import secrets
from contextlib import suppress
from time import perf_counter
from typing import Any, TypeVar

import httpx
import msgspec
import numpy as np
from pydantic import BaseModel

from banditd.offline.score import Played
from banditd.offline.streams.base import Rounds
from banditd.records.config import BanditConfig
from banditd.records.errors import BanditdError, Invalid, Unavailable, quoted
from banditd.records.fields import ArmId, arm_id

# A server may compile a policy's kernels before it first answers for a bandit.
_TIMEOUT = httpx.Timeout(120, connect=5)
_TURN = 50
_encode = msgspec.json.Encoder(enc_hook=BaseModel.model_dump).encode

T = TypeVar("T")


class _Decision(msgspec.Struct):
    decision_id: str
    arm: ArmId
    logged: bool


class _Problem(msgspec.Struct):
    code: str
    message: str


class _Refusal(msgspec.Struct):
    error: _Problem


class _Batch(msgspec.Struct):
    results: list[dict[str, Any]]


_UNEXPECTED = _Problem("unexpected_reply", "The reply is not one of banditd's. Check --url.")


def connect(url: str) -> httpx.Client:
    headers = {b"Content-Type": b"application/json"}
    if key := os.environ.get("BANDITD_ADMIN_KEY", "").strip():
        # The HTTP library would refuse such a header with a message that shows the key.
        if not key.isprintable():
            raise Invalid("BANDITD_ADMIN_KEY holds a line break or another control character.")
        headers[b"Authorization"] = f"Bearer {key}".encode()
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or (address.port or 0) > 65535:
        raise Invalid(f"--url takes an address such as http://127.0.0.1:8000, not {quoted(url)}.")
    return httpx.Client(base_url=address, headers=headers, timeout=_TIMEOUT)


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
        problem = _UNEXPECTED
        with suppress(msgspec.ValidationError):
            if refused := next((result for result in batch.results if "error" in result), None):
                problem = msgspec.convert(refused, _Refusal).error
            elif len(batch.results) == len(requests):
                return [msgspec.convert(result, reply_type) for result in batch.results], seconds
        raise self._refusal(f"an item of POST {path} with", problem)

    def _call(self, method: str, path: str, body: Any, reply_type: type[T]) -> tuple[T, float]:
        """The reply, and the seconds from sending the request to having read it."""
        request = self._client.build_request(method, path, content=_encode(body))
        began = perf_counter()
        try:
            reply = self._client.send(request)
        except httpx.HTTPError as error:
            raise Unavailable(
                f"No answer from {self._server} to {method} {path}: {str(error).rstrip('.') or 'timed out'}. "
                "Check --url, and that `banditd serve` runs there.",
                "unreachable",
            ) from None
        seconds = perf_counter() - began
        try:
            if reply.is_success:
                return msgspec.json.decode(reply.content, type=reply_type), seconds
            problem = msgspec.json.decode(reply.content, type=_Refusal).error
        except (msgspec.DecodeError, UnicodeError):
            problem = _UNEXPECTED
        hint = " Set BANDITD_ADMIN_KEY to the server's admin key." if reply.status_code in (401, 403) else ""
        if self._batch and "max_batch_" in problem.message:
            hint = " Lower --batch."
        raise self._refusal(f"{method} {path} with {reply.status_code}", problem, hint)

    def _refusal(self, what: str, problem: _Problem, hint: str = "") -> BanditdError:
        message = " ".join(problem.message.split())
        return BanditdError(f"{self._server} answered {what} {problem.code}: {message}{hint}", problem.code)

    @property
    def _server(self) -> str:
        return str(self._client.base_url.copy_with(userinfo=b"")).rstrip("/")
