"""Personalizer's paths, keys and errors."""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from banditd.api.access import Access, Rank
from banditd.api.audit import audited
from banditd.api.body import read_body
from banditd.api.errors import INTERNAL_ERROR, error_body, error_headers, http_status
from banditd.api.keys.key import Key
from banditd.api.personalizer.calls import Call, Calls
from banditd.api.personalizer.configuration import BANDIT, STARTING_CONFIG
from banditd.records.errors import BanditdError, NotFound, Unauthorized, quoted

log = logging.getLogger(__name__)

_KEY_HEADER = "Ocp-Apim-Subscription-Key"
# An endpoint is often written with a slash at its end, and an event id may hold slashes.
_PATH = re.compile(r"(?:/bandits/([^/]+))?/+personalizer(?:/v\d[^/]*)?(/.*)?", re.DOTALL)
_EVENT = re.compile(r"((?:/multislot)?/events)/(.+)/(reward|activate)", re.DOTALL)


class _Route(NamedTuple):
    handle: Callable[[Calls, Call], Awaitable[object]]
    status: int
    invalid: str = "BadRequest"
    """Personalizer's code for a bad request to it."""
    needs: Rank = Rank.CALLER


_ROUTES = {
    "/rank": {"POST": _Route(Calls.rank, 201, "InvalidRankRequest")},
    "/events/{id}/reward": {"POST": _Route(Calls.reward, 204, "InvalidRewardRequest")},
    "/events/{id}/activate": {"POST": _Route(Calls.activate, 204, "InvalidEventIdToActivate")},
    "/multislot/rank": {"POST": _Route(Calls.rank_slots, 201, "InvalidRankRequest")},
    "/multislot/events/{id}/reward": {"POST": _Route(Calls.reward_slots, 204, "InvalidRewardRequest")},
    "/multislot/events/{id}/activate": {"POST": _Route(Calls.activate, 204, "InvalidEventIdToActivate")},
    "/configurations/service": {
        "GET": _Route(Calls.show_configuration, 200),
        "PUT": _Route(Calls.configure, 200, "InvalidServiceConfiguration", Rank.ADMIN),
    },
}
_INSTEAD = {
    "/configurations/policy": "Choose a policy with PATCH /bandits/NAME.",
    "/configurations/applyFromEvaluation": "Choose a policy with PATCH /bandits/NAME.",
    "/evaluations": "Run `banditd export NAME`, and `banditd evaluate` on its file.",
    "/featureImportances": "Analyse the file that `banditd export NAME` writes.",
    "/logs": "`banditd export NAME` saves the log, and DELETE /bandits/NAME deletes it with the bandit.",
    "/model": "Use GET and PUT /bandits/NAME/model, or PATCH /bandits/NAME?reset=true to start afresh.",
    "/status": "Use GET /readyz.",
    "": "It has /rank, /events, /multislot and /configurations/service.",
}
_CODES = {
    401: "Unauthorized",
    403: "OperationNotAllowed",
    404: "ResourceNotFound",
    413: "RequestEntityTooLarge",
    500: "InternalServerError",
    503: "ServiceUnavailable",
}


class PersonalizerRoutes:
    """Answers every path under its prefixes, and passes other requests to `rest`."""

    def __init__(self, rest: ASGIApp, calls: Calls) -> None:
        self._rest, self._calls, self._access = rest, calls, Access(calls.service.settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        found = _PATH.fullmatch(scope["path"]) if scope["type"] == "http" else None
        if found is None:
            return await self._rest(scope, receive, send)
        bandit, path, event_id = found[1] or BANDIT, (found[2] or "").rstrip("/"), ""
        if event := _EVENT.fullmatch(path):
            path, event_id = f"{event[1]}/{{id}}/{event[3]}", event[2]
        if (methods := _ROUTES.get(path)) is None:
            instead = next(advice for start, advice in _INSTEAD.items() if path.startswith(start))
            message = f"banditd does not serve Personalizer's {quoted(path)}. {instead.replace('NAME', bandit)}"
            response = _error(404, _CODES[404], message)
        elif (route := methods.get(scope["method"])) is None:
            response = _error(405, "BadRequest", f"{path} takes {' or '.join(methods)}.")
            response.headers["allow"] = ", ".join(methods)
        else:
            started = time.perf_counter()
            response = await self._answer(route, bandit, event_id, scope, receive)
            self._calls.metrics.answered(f"/personalizer{path}", time.perf_counter() - started)
        return await response(scope, receive, send)

    async def _answer(self, route: _Route, bandit: str, event_id: str, scope: Scope, receive: Receive) -> Response:
        try:
            key = self._check_key(scope, route.needs, bandit)
            body = await read_body(receive, self._calls.service.settings.max_body_bytes)
            is_change = route.needs == Rank.ADMIN
            with (
                audited(key, f"PUT /bandits/{bandit}/personalizer/configurations/service")
                if is_change
                else nullcontext()
            ):
                reply = await self._handle(route, Call(bandit, event_id, body), key)
            return Response(status_code=route.status) if reply is None else JSONResponse(reply, route.status)
        except BanditdError as error:
            self._calls.metrics.refused(error.code)
            status = http_status(error)
            return _error(400 if status == 422 else status, _CODES.get(status, route.invalid), str(error))
        except Exception:
            log.exception("Personalizer's %s failed.", route.handle.__name__)
            return _error(500, _CODES[500], INTERNAL_ERROR["error"]["message"])

    async def _handle(self, route: _Route, call: Call, key: Key) -> object:
        try:
            return await route.handle(self._calls, call)
        except NotFound as error:
            if (error.code, call.bandit) != ("unknown_bandit", BANDIT):
                raise
        with audited(key, f"create /bandits/{BANDIT}"):
            await asyncio.to_thread(self._calls.service.create_if_missing, BANDIT, STARTING_CONFIG)
        return await route.handle(self._calls, call)

    def _check_key(self, scope: Scope, needed: Rank, bandit: str) -> Key:
        if key := Headers(scope=scope).get(_KEY_HEADER):
            scope = {"headers": [(b"authorization", f"Bearer {key}".encode("latin-1")), *scope["headers"]]}
        if not self._access.key_of(scope):
            raise Unauthorized(f"The key is missing or wrong. Send one of this server's keys in {_KEY_HEADER}.")
        return self._access.require(scope, needed, bandit=bandit)


def _error(status: int, code: str, message: str) -> Response:
    return JSONResponse(error_body(code, message), status, error_headers(status))
