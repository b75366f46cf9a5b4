"""The dashboard's files, which hold no data and take no key, and the route behind its form."""

from collections.abc import Callable
from importlib.resources import files
from importlib.resources.abc import Traversable

from fastapi import APIRouter, Request, Response
from pydantic import Field

from banditd.api.access import Access, Rank
from banditd.api.bandits import Name
from banditd.api.body import read_body
from banditd.api.openapi import error_responses
from banditd.records.fields import Arm, ArmId, Context, Key, Record
from banditd.records.report import Preview
from banditd.records.requests import DecideRequest
from banditd.service.facade import Service

_STATIC = files(__package__) / "static"
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_LIST = {"type": "array", "items": {}}
_PREVIEW_BODY = {
    "content": {
        "application/json": {
            "schema": {"type": "object", "properties": {"context": {}, "arms": _LIST, "unit": {}, "similar_to": _LIST}},
            "example": {"context": {"country": "FR"}, "arms": ["sale", "new"]},
        }
    }
}


class _Trial(Record):
    context: Context | None = None
    arms: list[Arm] | None = None
    unit: Key | None = None
    similar_to: list[ArmId] | None = Field(None, max_length=200)


def dashboard_routes(service: Service) -> APIRouter:
    router, settings = APIRouter(), service.settings
    for file in _STATIC.iterdir():
        if media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
            path = "/" if file.name == "index.html" else f"/dashboard/{file.name}"
            router.add_api_route(path, _sender(file, media_type), methods=["GET", "HEAD"], include_in_schema=False)

    @router.post(
        "/bandits/{name}/preview",
        tags=["bandits"],
        summary="What the policy would do with a context",
        responses=error_responses(400, 401, 403, 404, 413, 422, 503),
        openapi_extra={"requestBody": _PREVIEW_BODY},
    )
    async def preview(name: Name, request: Request) -> Preview:
        """`context`, `arms`, `unit` and `similar_to` are as in /decide. Nothing is logged, counted or learned."""
        Access(settings).require(request.scope, Rank.CALLER, bandit=name)
        trial = _Trial.from_json(await read_body(request.receive, settings.max_body_bytes) or b"{}")
        return await service.preview(DecideRequest.model_construct(bandit=name, explain=True, **dict(trial)))

    return router


def _sender(file: Traversable, media_type: str) -> Callable[[], Response]:
    def send() -> Response:
        return Response(file.read_bytes(), media_type=media_type, headers=_HEADERS)

    return send
