"""Puts the service behind HTTP."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from banditd.api.bandits import bandit_routes
from banditd.api.dashboard.routes import dashboard_routes
from banditd.api.errors import INTERNAL_ERROR, error_body, error_headers, http_status
from banditd.api.hosts import HostCheck
from banditd.api.lane import Lane
from banditd.api.metrics import Metrics
from banditd.api.ofrep import OfrepRoutes
from banditd.api.openapi import document
from banditd.api.personalizer.calls import Calls
from banditd.api.personalizer.routes import PersonalizerRoutes
from banditd.api.probes import Readiness, probe_routes
from banditd.api.resume import resume_routes
from banditd.api.traffic import TrafficRoutes
from banditd.api.transfers import transfer_routes
from banditd.api.units import unit_routes
from banditd.records.errors import BanditdError, Invalid, quoted
from banditd.service.facade import Service
from banditd.service.settings import Settings


def create_app(settings: Settings) -> ASGIApp:
    metrics = Metrics()
    service = Service(settings, metrics)
    metrics.watch(service)
    app: FastAPI = FastAPIOffline(
        title="banditd",
        version=version("banditd"),
        description="Post a context to `/decide` and get an arm. Post the outcome to `/reward`, and it learns.",
        redoc_url=None,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
        lifespan=lambda _: service.running(),
    )
    for router in (bandit_routes, resume_routes, transfer_routes, unit_routes, dashboard_routes):
        app.include_router(router(service))
    app.include_router(probe_routes(service.readiness, metrics))
    for kind in (BanditdError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _answer_error)
    app.openapi_schema = document(app)
    app.openapi = lambda: app.openapi_schema or {}  # type: ignore[method-assign]
    routes: ASGIApp = OfrepRoutes(PersonalizerRoutes(app, Calls(service, metrics)), service, metrics)
    routes = traffic = TrafficRoutes(routes, service, metrics)
    if origins := settings.listed_origins:
        routes = CORSMiddleware(
            routes, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["retry-after", "etag"]
        )
    return Lane(HostCheck(routes, settings), traffic, settings)


def create_probe_app(settings: Settings, readiness: Readiness) -> ASGIApp:
    """For a learner. Its service only reads the store for the metrics, and loads no model."""
    metrics = Metrics()
    metrics.watch(Service(settings, metrics))
    app = FastAPI(openapi_url=None, exception_handlers={BanditdError: _answer_error})
    app.include_router(probe_routes(readiness, metrics))
    return HostCheck(app, settings) if settings.allowed_hosts else app


async def _answer_error(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = Invalid(" ".join(f"{quoted(problem['loc'][-1])}: {problem['msg']}." for problem in error.errors()))
    if isinstance(error, BanditdError):
        status = http_status(error)
        return JSONResponse(error_body(error.code, str(error)), status, error_headers(status))
    if isinstance(error, HTTPException):
        code = "method_not_allowed" if error.status_code == 405 else "unknown_route"
        message = f"There is no route {request.method} {quoted(request.scope['path'])}. See /docs."
        return JSONResponse(error_body(code, message), error.status_code, error.headers)
    return JSONResponse(INTERNAL_ERROR, 500)
