"""The player that sends its rounds to a live server."""

import os
import secrets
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
    """Creates a bandit of its own, then calls /decide and /reward for one round after another."""

    def __init__(self, client: httpx.Client, config: BanditConfig) -> None:
        self._client = client
        self.bandit = f"replay-{secrets.token_hex(4)}"
        fields = config.model_dump(include={"policy", "min_exploration", "reward_range"})
        self._call("PUT", f"/bandits/{self.bandit}", fields, dict)

    def next_turn(self) -> int:
        return _TURN

    def play(self, rounds: Rounds) -> Played:
        chosen, durations, unlogged = [], [], 0
        for context, arms, rewards in zip(rounds.contexts, rounds.arms, rounds.rewards.tolist(), strict=True):
            request = {"bandit": self.bandit, "context": context, "arms": arms}
            decision, seconds = self._call("POST", "/decide", request, _Decision)
            arm = list(map(arm_id, arms)).index(decision.arm)
            if decision.logged:
                self._call("POST", "/reward", {"decision_id": decision.decision_id, "reward": rewards[arm]}, dict)
            else:
                unlogged += 1
            chosen.append(arm)
            durations.append(seconds)
        return Played(np.array(chosen), np.array(durations), unlogged)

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
            problem = _Problem("unexpected_reply", "The reply is not one of banditd's. Check --url.")
        hint = " Set BANDITD_ADMIN_KEY to the server's admin key." if reply.status_code in (401, 403) else ""
        raise BanditdError(
            f"{self._server} answered {method} {path} with {reply.status_code} {problem.code}: "
            f"{' '.join(problem.message.split())}{hint}",
            problem.code,
        )

    @property
    def _server(self) -> str:
        return str(self._client.base_url.copy_with(userinfo=b"")).rstrip("/")
