"""The routes that every page view calls, as bare ASGI: a framework's routing costs more than a decision."""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import msgspec
from starlette.types import ASGIApp, Receive, Scope, Send

from banditd.api.access import Access, Rank, missing_key
from banditd.api.body import read_body
from banditd.api.errors import INTERNAL_ERROR, error_body, error_headers, http_status
from banditd.api.metrics import Metrics
from banditd.engine.deciding.descriptions import RequestReader
from banditd.records.errors import BanditdError, Invalid
from banditd.records.fields import Record
from banditd.records.requests import (
    ActivateRequest,
    DecideReply,
    DecideRequest,
    FeedbackReply,
    FeedbackRequest,
    RewardRequest,
    VoidRequest,
)
from banditd.service.serving.decider import Decided, Decider
from banditd.service.serving.feedback import FeedbackLogger, FeedbackResult, bandit_of
from banditd.service.settings import Settings

log = logging.getLogger(__name__)

T = TypeVar("T")
_encode = msgspec.json.Encoder().encode
R = TypeVar("R", bound=Record)


class _Batch(Record):
    requests: list[Any]
    """Checked one by one, so that a bad one fails alone."""


class TrafficRoutes:
    """Answers its own paths, and passes every other request to `rest`."""

    def __init__(
        self, rest: ASGIApp, decider: Decider, feedback_logger: FeedbackLogger, metrics: Metrics, settings: Settings
    ) -> None:
        self._rest, self._decider, self._feedback_logger, self._metrics = rest, decider, feedback_logger, metrics
        self._settings, self._access = settings, Access(settings)
        self._read_request = RequestReader(settings)
        self._routes: dict[str, Callable[[Scope, Receive], Awaitable[Any]]] = {
            "/decide": self._decide,
            "/reward": partial(self._feedback, RewardRequest),
            "/activate": partial(self._feedback, ActivateRequest),
            "/void": partial(self._feedback, VoidRequest),
            "/decide/batch": partial(self._batch, DecideRequest, self._decide_all),
            "/reward/batch": partial(self._batch, RewardRequest, self._log_feedback),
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
            status, reply = 200, await route(scope, receive)
        except BanditdError as error:
            status, reply = http_status(error), self._refusal(error)
        except Exception:
            log.exception("%s failed.", scope["path"])
            status, reply = 500, INTERNAL_ERROR
        await _respond(send, status, reply, error_headers(status))
        return self._metrics.answered(scope["path"], time.perf_counter() - started)

    async def _decide(self, scope: Scope, receive: Receive) -> DecideReply:
        self._access.require(scope, Rank.CALLER)
        request = self._read_request(await read_body(receive, self._settings.max_body_bytes))
        return _only(await self._decide_all([request]))

    async def _feedback(self, shape: type[FeedbackRequest], scope: Scope, receive: Receive) -> FeedbackReply:
        request = shape.from_json(await read_body(receive, self._settings.max_body_bytes))
        allowed = request if self._access.rank_of(scope) else self._feedback_logger.as_public(request)
        if allowed is None:
            raise missing_key(
                " A page must hold no key: it may post the bandit's public_reward, or activate, "
                "with an id that the service made."
            )
        return _only(await self._log_feedback([allowed]))

    async def _batch(
        self, shape: type[R], handle: Callable[[list[R]], Awaitable[list[Any]]], scope: Scope, receive: Receive
    ) -> dict[str, list[Any]]:
        self._access.require(scope, Rank.CALLER)
        items = _Batch.from_json(await read_body(receive, self._settings.max_batch_bytes, "max_batch_bytes")).requests
        if len(items) > (most := self._settings.max_batch_items):
            raise Invalid(f"The batch has {len(items)} requests; max_batch_items is {most}.", "limit_exceeded")
        results: list[Any] = []
        for item in items:
            try:
                results.append(shape.from_fields(item))
            except BanditdError as error:
                results.append(error)
        rows = [row for row, result in enumerate(results) if type(result) is shape]
        for row, result in zip(rows, await handle([results[row] for row in rows]), strict=True):
            results[row] = result
        return {
            "results": [self._refusal(result) if isinstance(result, BanditdError) else result for result in results]
        }

    def _refusal(self, error: BanditdError) -> object:
        self._metrics.refused(error.code)
        return error_body(error.code, str(error))

    async def _decide_all(self, requests: list[DecideRequest]) -> list[Decided]:
        results = await self._decider.decide(requests)
        for request, result in zip(requests, results, strict=True):
            if not isinstance(result, BanditdError):
                self._metrics.decided(request.bandit, result)
        return results

    async def _log_feedback(self, requests: Sequence[FeedbackRequest]) -> list[FeedbackResult]:
        results = await self._feedback_logger.feedback(requests)
        for request, result in zip(requests, results, strict=True):
            if isinstance(request, RewardRequest) and not isinstance(result, BanditdError):
                self._metrics.rewarded(bandit_of(request) or "", result["status"], request.reward)
        return results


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
