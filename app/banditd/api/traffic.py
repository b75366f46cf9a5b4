"""The routes that every page view calls, as bare ASGI: a framework's routing costs more than a decision."""

import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec
from starlette.types import ASGIApp, Receive, Scope, Send

from banditd.api.body import read_body
from banditd.api.errors import INTERNAL_ERROR, error_body, error_headers, http_status
from banditd.api.metrics import Metrics
from banditd.records.errors import BanditdError
from banditd.records.requests import DecideReply, DecideRequest, RewardReply, RewardRequest
from banditd.service.decider import Decider
from banditd.service.rewarder import Rewarder, bandit_of
from banditd.service.settings import Settings

log = logging.getLogger(__name__)

T = TypeVar("T")
_encode = msgspec.json.Encoder().encode


class TrafficRoutes:
    """Answers its own paths, and passes every other request to `rest`."""

    def __init__(
        self, rest: ASGIApp, decider: Decider, rewarder: Rewarder, metrics: Metrics, settings: Settings
    ) -> None:
        self._rest, self._decider, self._rewarder, self._metrics = rest, decider, rewarder, metrics
        self._settings = settings
        self._routes: dict[str, Callable[[Receive], Awaitable[Any]]] = {
            "/decide": self._decide,
            "/reward": self._reward,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._routes.get(scope["path"]) if scope["type"] == "http" else None
        if route is None:
            return await self._rest(scope, receive, send)
        if scope["method"] != "POST":
            refusal = error_body("method_not_allowed", f"{scope['path']} takes POST, with a JSON body.")
            return await _respond(send, 405, refusal, {"allow": "POST"})
        started = time.perf_counter()
        try:
            status, reply = 200, await route(receive)
        except BanditdError as error:
            self._metrics.refused(error.code)
            status, reply = http_status(error), error_body(error.code, str(error))
        except Exception:
            log.exception("%s failed.", scope["path"])
            status, reply = 500, INTERNAL_ERROR
        await _respond(send, status, reply, error_headers(status))
        return self._metrics.answered(scope["path"], time.perf_counter() - started)

    async def _decide(self, receive: Receive) -> DecideReply:
        request = DecideRequest.from_json(await read_body(receive, self._settings.max_body_bytes))
        reply = _only(await self._decider.decide([request]))
        self._metrics.decided(request.bandit, reply)
        return reply

    async def _reward(self, receive: Receive) -> RewardReply:
        request = RewardRequest.from_json(await read_body(receive, self._settings.max_body_bytes))
        reply = _only(await self._rewarder.reward([request]))
        self._metrics.rewarded(bandit_of(request) or "", reply["status"], request.reward)
        return reply


def _only(results: list[T | BanditdError]) -> T:
    (result,) = results
    if isinstance(result, BanditdError):
        raise result
    return result


async def _respond(send: Send, status: int, reply: object, extra_headers: dict[str, str]) -> None:
    body = _encode(reply)
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    if extra_headers:
        headers += [(name.encode(), value.encode()) for name, value in extra_headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
