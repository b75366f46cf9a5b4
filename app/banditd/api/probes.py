"""The routes that an orchestrator and Prometheus call. A learner's port has these alone."""

from collections.abc import Callable

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from banditd.api.access import Access, Rank
from banditd.api.keys.key import ANYONE
from banditd.api.metrics import Metrics
from banditd.api.openapi import error_responses
from banditd.records.errors import Unavailable

Readiness = Callable[[], dict[str, str]]


def draining() -> Unavailable:
    return Unavailable("This process is stopping. Send requests to another.", "draining")


def probe_routes(check_readiness: Readiness, metrics: Metrics) -> APIRouter:
    router = APIRouter(tags=["operations"])
    # If /metrics took no key, a team could leave its own out and read of the others' bandits.
    access = Access(metrics.settings) if metrics.settings.keys_file else None

    @router.head("/healthz", include_in_schema=False)
    @router.get("/healthz", summary="Say whether the process is alive")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @router.head("/readyz", include_in_schema=False)
    @router.get("/readyz", summary="Say whether it can decide", responses=error_responses(503))
    async def readiness(request: Request) -> dict[str, str]:
        """It is a 200 once the models are loaded, even while the store is down. It is a 503 once it is stopping."""
        # The server's HTTP protocol sets this, since ASGI has no event for the start of a drain.
        if getattr(request.state, "draining", False):
            raise draining()
        return check_readiness()

    @router.get(
        "/metrics",
        summary="Give the Prometheus metrics",
        response_class=PlainTextResponse,
        responses=error_responses(401),
    )
    def prometheus_metrics(request: Request) -> Response:
        """With a keys file, it shows only the bandits that the key may use."""
        key = access.require(request.scope, Rank.CALLER) if access else ANYONE
        return Response(metrics.render(key), media_type=CONTENT_TYPE_LATEST)

    return router
