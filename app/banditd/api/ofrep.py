"""OpenFeature's Remote Evaluation Protocol: a flag is a bandit, its value an arm, and `targetingKey` the unit."""

import asyncio
import logging
import re
import time
from contextlib import suppress
from typing import Any

from pydantic import ConfigDict
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from banditd.api.access import Access, Rank
from banditd.api.body import read_body
from banditd.api.errors import INTERNAL_ERROR, error_headers, http_status
from banditd.api.metrics import Metrics
from banditd.records.errors import BanditdError, Invalid, only
from banditd.records.fields import Record
from banditd.records.requests import DecideReply, DecideRequest
from banditd.service.facade import Service

log = logging.getLogger(__name__)

# A base URL is often written with a slash at its end.
_PATH = re.compile(r"/+ofrep/v1/evaluate/flags(?:/(.*))?", re.DOTALL)
_BASELINE = "banditd_baseline"
_BOOLEANS: dict[str | int, bool] = {"true": True, "false": False}
_ERROR_CODES = {
    "malformed_json": "PARSE_ERROR",
    "targeting_key_missing": "TARGETING_KEY_MISSING",
    "unknown_bandit": "FLAG_NOT_FOUND",
    **dict.fromkeys(("invalid_request", "limit_exceeded", "body_too_large", "baseline_required"), "INVALID_CONTEXT"),
}
_NO_BULK = (
    "banditd does not evaluate flags in bulk, since that would log decisions that nobody saw. "
    "Use a server-side provider, which asks for one flag at a time."
)


class _Evaluation(Record):
    model_config = ConfigDict(extra="ignore")

    context: dict[str, Any] | None = None


class OfrepRoutes:
    """Answers the two evaluation routes, and passes other requests to `rest`."""

    def __init__(self, rest: ASGIApp, service: Service, metrics: Metrics) -> None:
        self._rest, self._service, self._metrics = rest, service, metrics
        self._access = Access(service.settings)
        self._checked: set[str] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        found = _PATH.fullmatch(scope["path"]) if scope["type"] == "http" else None
        if found is None:
            return await self._rest(scope, receive, send)
        if not (flag := found[1]):
            response: Response = JSONResponse({"errorCode": "GENERAL", "errorDetails": _NO_BULK}, 400)
        elif scope["method"] != "POST":
            response = _failure(flag, 405, "GENERAL", "This route takes POST, with a JSON body.")
            response.headers["allow"] = "POST"
        else:
            started = time.perf_counter()
            response = await self._answer(flag, scope, receive)
            self._metrics.answered("/ofrep/v1/evaluate/flags/{bandit}", time.perf_counter() - started)
        return await response(scope, receive, send)

    async def _answer(self, flag: str, scope: Scope, receive: Receive) -> Response:
        try:
            self._access.require(scope, Rank.CALLER, bandit=flag)
            body = await read_body(receive, self._service.settings.max_body_bytes)
            decision = only(await self._service.decide([_request(flag, body)]))
            if decision["logged"] and flag not in self._checked:
                self._checked.add(flag)
                asyncio.get_running_loop().run_in_executor(None, self._warn_unless_sticky, flag)
            return JSONResponse(_success(flag, decision))
        except BanditdError as error:
            self._metrics.refused(error.code)
            status = http_status(error)
            advice = f" Send it as the context's {_BASELINE}." if error.code == "baseline_required" else ""
            # Providers read the error's code only from a 400 or a 404.
            status = 400 if status in (413, 422) else status
            return _failure(flag, status, _ERROR_CODES.get(error.code, "GENERAL"), f"{error}{advice}")
        except Exception:
            log.exception("The evaluation of a flag failed.")
            return _failure(flag, 500, "GENERAL", INTERNAL_ERROR["error"]["message"])

    def _warn_unless_sticky(self, bandit: str) -> None:
        with suppress(BanditdError):
            if not self._service.show(bandit).sticky_seconds:
                log.warning(
                    "%s is evaluated as a flag but has no sticky_seconds, so each evaluation is a new decision and "
                    "one targetingKey may get different values. Set sticky_seconds with PATCH /bandits/%s.",
                    bandit,
                    bandit,
                )


def _request(flag: str, body: bytes) -> DecideRequest:
    context = _Evaluation.from_json(body or b"{}").context or {}
    unit, baseline = context.pop("targetingKey", None), context.pop(_BASELINE, None)
    if unit is None or unit == "":
        raise Invalid("Put the id of the user or session in the context's targetingKey.", "targeting_key_missing")
    if isinstance(baseline, bool):
        baseline = str(baseline).lower()
    return DecideRequest.from_fields({"bandit": flag, "context": context, "unit": unit, "baseline": baseline})


def _success(flag: str, decision: DecideReply) -> dict[str, Any]:
    arm = decision["arm"]
    metadata = {name: value for name, value in decision.items() if name != "arm"}
    return {"key": flag, "value": _BOOLEANS.get(arm, arm), "variant": str(arm), "reason": "SPLIT", "metadata": metadata}


def _failure(flag: str, status: int, code: str, details: str) -> Response:
    # Some releases of the .NET provider read a missing value as false or 0. A null makes them use the caller's default.
    body = {"key": flag, "value": None, "errorCode": code, "errorDetails": details}
    return JSONResponse(body, status, error_headers(status))
