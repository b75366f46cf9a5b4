"""The routes that every page view calls, as bare ASGI: a framework's routing costs more than a decision."""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import msgspec
import pydantic_core
from starlette.types import ASGIApp, Receive, Scope, Send

from banditd.api.access import Access, Rank, missing_key
from banditd.api.body import BYTE_ORDER_MARK, read_body
from banditd.api.errors import INTERNAL_ERROR, error_body, error_headers, http_status
from banditd.api.keys.key import Key
from banditd.api.metrics import Metrics
from banditd.records.errors import BanditdError, Invalid, only
from banditd.records.fields import Record, without_cut_characters
from banditd.records.requests import (
    ActivateRequest,
    DecideRequest,
    EventRequest,
    FeedbackRequest,
    RewardRequest,
    VoidRequest,
)
from banditd.service.facade import Answer, Service, gathering

log = logging.getLogger(__name__)

_encode = msgspec.json.Encoder().encode
Respond = Callable[[int, bytes], None]
"""Takes a status and a JSON body."""
R = TypeVar("R", bound=DecideRequest | RewardRequest | EventRequest)


class _Batch(Record):
    requests: list[Any]
    """Checked one by one, so that a bad one fails alone."""


class _BatchOfTexts(msgspec.Struct, forbid_unknown_fields=True):
    requests: list[msgspec.Raw]


def _split_batch(body: bytes) -> list[msgspec.Raw]:
    """Finding where each request ends is far quicker than parsing it, which can then be done in slices."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(body, type=_BatchOfTexts).requests
    if (mended := without_cut_characters(body)) is not body:
        return _split_batch(mended)
    # pydantic words the error. It also reads NaN, for which only the request that holds it is refused.
    return [msgspec.Raw(pydantic_core.to_json(item)) for item in _Batch.from_json(body).requests]


def _work_to_encode(result: Any) -> int:
    """In the slicer's units, of about a microsecond."""
    return 1 + len(result.get("slate", ())) + len(result.get("probabilities", ())) // 2


class TrafficRoutes:
    """Answers its own paths, and passes every other request to `rest`."""

    def __init__(self, rest: ASGIApp, service: Service, metrics: Metrics) -> None:
        self._rest, self._service, self._metrics = rest, service, metrics
        self._settings, self._access = service.settings, Access(service.settings)
        self.singles: dict[str, Callable[[Scope, bytes, Answer], None]] = {
            "/decide": self._decide,
            "/reward": partial(self._feedback, RewardRequest),
            "/activate": partial(self._feedback, ActivateRequest),
            "/void": partial(self._feedback, VoidRequest),
            "/events": self._event,
        }
        self._batches = {
            "/decide/batch": partial(self._batch, service.read_request, service.decide),
            "/reward/batch": partial(self._batch, RewardRequest.from_json, service.take_feedback),
            "/events/batch": partial(self._batch, EventRequest.from_json, service.take_feedback),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not ((path := scope["path"]) in self.singles or path in self._batches):
            return await self._rest(scope, receive, send)
        if scope["method"] != "POST":
            refusal = error_body("method_not_allowed", f"{path} takes POST, with a JSON body.")
            return await _respond(send, 405, _encode(refusal), {"allow": "POST"})
        started = time.perf_counter()
        try:
            result = await (self._single if path in self.singles else self._batches[path])(scope, receive)
        except Exception as error:
            result = error
        status, body = self._response(path, started, result)
        return await _respond(send, status, body, error_headers(status))

    async def _single(self, scope: Scope, receive: Receive) -> Any:
        if scope["path"] in ("/decide", "/events"):  # A stranger's body is not even read.
            self._access.require(scope, Rank.CALLER)
        body = await read_body(receive, self._settings.max_body_bytes)
        results, (answer,) = gathering(1)
        self.singles[scope["path"]](scope, body, answer)
        return only(await results)

    def begin(self, scope: Scope, body: bytes, respond: Respond) -> None:
        """Takes a whole POST to one of `singles`, with no task. The scope needs only its path and headers."""

        def answer(result: Any) -> None:
            respond(*self._response(path, started, result))

        path, started = scope["path"], time.perf_counter()
        try:
            self.singles[path](scope, body.removeprefix(BYTE_ORDER_MARK), answer)
        except Exception as error:
            answer(error)

    def _response(self, path: str, started: float, result: Any) -> tuple[int, bytes]:
        status = 200
        if isinstance(result, BanditdError):
            status, result = http_status(result), self._refusal(result)
        elif isinstance(result, Exception):
            log.error("%s failed.", path, exc_info=result)
            status, result = 500, INTERNAL_ERROR
        self._metrics.answered(path, time.perf_counter() - started)
        return status, _encode(result)

    def _decide(self, scope: Scope, body: bytes, answer: Answer) -> None:
        key = self._access.require(scope, Rank.CALLER)
        self._service.queues.decisions.check_room()  # Before the parsing, so that a refusal costs little.
        request = self._service.read_request(body)
        if key.pattern:
            key.check(request.bandit)
        self._service.begin_decision(request, answer)

    def _event(self, scope: Scope, body: bytes, answer: Answer) -> None:
        key = self._access.require(scope, Rank.CALLER)
        self._service.begin_feedback(self._read_within(key, EventRequest.from_json, body), answer)

    def _feedback(self, shape: type[FeedbackRequest], scope: Scope, body: bytes, answer: Answer) -> None:
        request, key = shape.from_json(body), self._access.key_of(scope)
        if key and key.pattern:
            key.check(self._service.bandit_of(request))
        allowed = request if key else self._service.as_public(request)
        if allowed is None:
            raise missing_key(
                " A page must hold no key: it may post the bandit's public_reward, or activate, "
                "with an id that the service made."
            )
        self._service.begin_feedback(allowed, answer)

    async def _batch(
        self,
        read: Callable[[bytes], R],
        handle: Callable[[list[R]], Awaitable[list[Any]]],
        scope: Scope,
        receive: Receive,
    ) -> dict[str, list[msgspec.Raw]]:
        key = self._access.require(scope, Rank.CALLER)
        if key.pattern:
            read = partial(self._read_within, key, read)
        texts = _split_batch(await read_body(receive, self._settings.max_batch_bytes, "max_batch_bytes"))
        if len(texts) > (most := self._settings.max_batch_items):
            raise Invalid(f"The batch has {len(texts)} requests; max_batch_items is {most}.", "limit_exceeded")
        results: list[Any] = await self._service.read_each(texts, read)
        rows = [row for row, result in enumerate(results) if not isinstance(result, BanditdError)]
        for row, result in zip(rows, await handle([results[row] for row in rows]), strict=True):
            results[row] = result
        replies = [self._refusal(result) if isinstance(result, BanditdError) else result for result in results]
        parts = self._service.slicer.slices(replies, _work_to_encode)
        return {"results": [msgspec.Raw(_encode(reply)) async for part in parts for reply in part]}

    def _read_within(self, key: Key, read: Callable[[bytes], R], text: bytes) -> R:
        request = read(text)
        key.check(request.bandit if isinstance(request, DecideRequest) else self._service.bandit_of(request))
        return request

    def _refusal(self, error: BanditdError) -> object:
        self._metrics.refused(error.code)
        return error_body(error.code, str(error))


async def _respond(send: Send, status: int, body: bytes, extra_headers: dict[str, str]) -> None:
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    if extra_headers:
        headers += [(name.encode(), value.encode()) for name, value in extra_headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
