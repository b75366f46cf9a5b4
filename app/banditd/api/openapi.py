"""The OpenAPI document. Routes read their own bodies, so their schemas are supplied here."""

import json
from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import ConfigDict, TypeAdapter

from banditd.api.errors import ErrorReply
from banditd.records.arms import ArmEdit, CampaignEdit
from banditd.records.config import BanditConfig
from banditd.records.fields import Record
from banditd.records.requests import (
    ActivateRequest,
    DecideReply,
    DecideRequest,
    EventRequest,
    FeedbackReply,
    RewardRequest,
    VoidRequest,
)
from banditd.service.admin.imports import History
from banditd.service.units import Merge

_SCHEMAS = "#/components/schemas/"
_ERRORS = {
    400: "The body is not JSON.",
    401: "The key is missing or wrong.",
    403: "This takes an admin key, the key may not use this bandit, or the origin or host is not listed.",
    404: "The bandit or the decision is unknown.",
    409: "The request conflicts with what is stored.",
    410: "The decision's window has closed.",
    412: "The bandit is not as If-Match or If-None-Match asks.",
    413: "The body is too large.",
    422: "A field is unknown, wrong or over a limit.",
    503: "The store is unavailable; see Retry-After.",
}


class DecideBatch(Record):
    requests: list[DecideRequest]


class DecideResults(Record):
    results: list[DecideReply | ErrorReply]
    """In the order of the requests. A bad request fails alone."""


class RewardBatch(Record):
    requests: list[RewardRequest]


class EventBatch(Record):
    requests: list[EventRequest]


class RewardResults(Record):
    results: list[FeedbackReply | ErrorReply]


class Rollback(Record):
    model_config = ConfigDict(json_schema_extra={"examples": [{}]})

    model_version: int | None = None
    """One of the saved models. The newest, if absent."""


# Each path's summary, request, reply and errors.
_TRAFFIC: dict[str, tuple[str, Any, Any, tuple[int, ...]]] = {
    "/decide": ("Choose an arm", DecideRequest, DecideReply, (400, 404, 409, 413, 422, 503)),
    "/reward": ("Report an outcome", RewardRequest, FeedbackReply, (400, 404, 410, 413, 422, 503)),
    "/activate": (
        "Say that a deferred decision was shown",
        ActivateRequest,
        FeedbackReply,
        (400, 404, 410, 413, 422, 503),
    ),
    "/void": ("Say that a decision was never shown", VoidRequest, FeedbackReply, (400, 404, 410, 413, 422, 503)),
    "/decide/batch": ("Choose arms for many requests", DecideBatch, DecideResults, (400, 413, 422)),
    "/reward/batch": ("Report many outcomes", RewardBatch, RewardResults, (400, 413, 422)),
    "/events": ("Report what a unit did outside any decision", EventRequest, FeedbackReply, (400, 404, 413, 422, 503)),
    "/events/batch": ("Report many events", EventBatch, RewardResults, (400, 413, 422)),
}
# The examples are one flow, on one bandit.
_STEPS = {
    BanditConfig: "Step 1 of 3: create the bandit home. Then POST /decide",
    DecideRequest: "Step 2 of 3: decide. First create home, with PUT /bandits/{name} below",
    RewardRequest: "Step 3 of 3: reward that decision. GET /bandits/{name} then counts it",
}


def _json_of(shape: Any) -> dict[str, Any]:
    return {"application/json": {"schema": {"$ref": _SCHEMAS + shape.__name__}}}


def body_of(shape: Any, example: object = None) -> dict[str, Any]:
    content = _json_of(shape)
    if example is not None:
        content["application/json"]["example"] = example
    elif shape in _STEPS:
        (value,) = shape.model_config["json_schema_extra"]["examples"]
        content["application/json"]["examples"] = {"flow": {"summary": _STEPS[shape], "value": value}}
    return {"requestBody": {"required": True, "content": content}}


def error_responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {str(status): {"description": _ERRORS[status], "content": _json_of(ErrorReply)} for status in statuses}


def _move_defaults_to_descriptions(schema: dict[str, Any]) -> None:
    """Generators such as openapi-typescript take a field with a `default` to be always present, even in a request."""
    for field in schema.get("properties", {}).values():
        if (default := field.pop("default", None)) not in (None, ""):
            field["description"] = f"{field.get('description', '')} Default: `{json.dumps(default)}`.".lstrip()


def document(app: FastAPI) -> dict[str, Any]:
    described = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
    shapes: list[Any] = [ErrorReply, BanditConfig, ArmEdit, CampaignEdit, Rollback, Merge]
    paths = {}
    for path, (summary, request, reply, errors) in _TRAFFIC.items():
        shapes += [request, reply]
        responses = {"200": {"description": "Done.", "content": _json_of(reply)}, **error_responses(401, *errors)}
        operation = {"tags": ["traffic"], "summary": summary, "operationId": path[1:].replace("/", "_")}
        paths[path] = {"post": operation | body_of(request) | {"responses": responses}}
    adapters: list[Any] = [(shape, "validation", TypeAdapter(shape)) for shape in shapes]
    _, schemas = TypeAdapter.json_schemas(adapters, ref_template=_SCHEMAS + "{model}")
    described["paths"] = paths | described["paths"]
    bodies = schemas["$defs"] | msgspec.json.schema_components([History], ref_template=_SCHEMAS + "{name}")[1]
    for schema in bodies.values():
        _move_defaults_to_descriptions(schema)
    described["components"]["schemas"] |= bodies
    described["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    described["security"] = [{"key": []}, {}]
    return described
