"""The dashboard's files, which hold no data and take no key, and the route behind its form."""

from collections.abc import Callable
from importlib.resources import files
from importlib.resources.abc import Traversable

from fastapi import APIRouter, Request, Response

from banditd.api.access import Access, Rank
from banditd.api.bandits import Name
from banditd.api.body import read_body
from banditd.api.openapi import body_of, error_responses
from banditd.records.report import Preview
from banditd.records.requests import DecideRequest, PreviewRequest
from banditd.service.facade import Service

_STATIC = files(__package__) / "static"
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_PREVIEW_EXAMPLE = {"context": {"country": "FR"}, "arms": ["sale", "new"]}


def dashboard_routes(service: Service) -> APIRouter:
    router, settings = APIRouter(), service.settings
    for file in _STATIC.iterdir():
        if media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
            path = "/" if file.name == "index.html" else f"/dashboard/{file.name}"
            router.add_api_route(path, _sender(file, media_type), methods=["GET", "HEAD"], include_in_schema=False)

    @router.post(
        "/bandits/{name}/preview",
        tags=["bandits"],
        summary="Show what the policy would do with a context",
        responses=error_responses(400, 401, 403, 404, 413, 422, 503),
        openapi_extra=body_of(PreviewRequest, _PREVIEW_EXAMPLE, required=False),
    )
    async def preview(name: Name, request: Request) -> Preview:
        """Nothing is logged, counted or learned."""
        Access(settings).require(request.scope, Rank.CALLER, bandit=name)
        trial = PreviewRequest.from_json(await read_body(request.receive, settings.max_body_bytes) or b"{}")
        return await service.preview(DecideRequest.model_construct(bandit=name, explain=True, **dict(trial)))

    return router


def _sender(file: Traversable, media_type: str) -> Callable[[], Response]:
    def send() -> Response:
        return Response(file.read_bytes(), media_type=media_type, headers=_HEADERS)

    return send
