"""The dashboard's files, which hold no data and take no key, and the route behind its form."""

from collections.abc import Callable
from importlib.resources import files
from importlib.resources.abc import Traversable

from fastapi import APIRouter, Request, Response

from banditd.api.access import Access, Rank
from banditd.api.bandits import Name
from banditd.api.body import read_body
from banditd.api.openapi import error_responses
from banditd.records.fields import Arm, Context, Record
from banditd.records.requests import DecideRequest
from banditd.service.facade import Service

_OWN = files(__package__) / "static"
_FILES = {
    "/": (_OWN / "index.html", "text/html"),
    "/dashboard/style.css": (_OWN / "style.css", "text/css"),
    "/dashboard/icon.svg": (_OWN / "icon.svg", "image/svg+xml"),
    "/dashboard/main.js": (_OWN / "main.js", "text/javascript"),
    "/dashboard/charts.js": (_OWN / "charts.js", "text/javascript"),
}
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_PREVIEW_BODY = {
    "content": {
        "application/json": {
            "schema": {"type": "object", "properties": {"context": {}, "arms": {"type": "array", "items": {}}}},
            "example": {"context": {"country": "FR"}, "arms": ["sale", "new"]},
        }
    }
}


class _Trial(Record):
    context: Context | None = None
    arms: list[Arm] | None = None


class Preview(Record):
    model_version: int
    probabilities: dict[str, float]
    """The policy's own, whatever the rollout."""
    scores: dict[str, float]


def dashboard_routes(service: Service) -> APIRouter:
    router, settings = APIRouter(), service.settings
    for path, (file, media_type) in _FILES.items():
        router.add_api_route(path, _sender(file, media_type), methods=["GET", "HEAD"], include_in_schema=False)

    @router.post(
        "/bandits/{name}/preview",
        tags=["bandits"],
        summary="What the policy would do with a context",
        responses=error_responses(400, 401, 404, 413, 422, 503),
        openapi_extra={"requestBody": _PREVIEW_BODY},
    )
    async def preview(name: Name, request: Request) -> Preview:
        """`context` and `arms` are as in /decide. Nothing is logged, counted or learned."""
        Access(settings).require(request.scope, Rank.CALLER)
        trial = _Trial.from_json(await read_body(request.receive, settings.max_body_bytes) or b"{}")
        reply = await service.preview(DecideRequest.model_construct(bandit=name, explain=True, **dict(trial)))
        return Preview.model_validate(reply, extra="ignore")

    return router


def _sender(file: Traversable, media_type: str) -> Callable[[], Response]:
    def send() -> Response:
        return Response(file.read_bytes(), media_type=media_type, headers=_HEADERS)

    return send
