"""The OpenAPI document. Routes read their own bodies, so their schemas are supplied here."""

import json
from typing import Any, Literal

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import ConfigDict, TypeAdapter

from banditd.api.error_codes import codes_of
from banditd.api.errors import ErrorReply
from banditd.api.field_docs import describe_fields
from banditd.records import logged, report, requests
from banditd.records.arms import ArmEdit, CampaignEdit
from banditd.records.config import BanditConfig
from banditd.records.fields import Record
from banditd.records.requests import (
    ActivateRequest,
    DecideReply,
    DecideRequest,
    EventRequest,
    FeedbackReply,
    PreviewRequest,
    RewardRequest,
    VoidRequest,
)
from banditd.service.admin import imports
from banditd.service.units import Merge

_SCHEMAS = "#/components/schemas/"
_ABOUT_KEYS = {
    "none": "Anyone may call it.",
    "teams": "Anyone may call it, unless the server has a keys file.",
    "caller": "It takes a caller's or an admin's key.",
    "public": "It takes a caller's or an admin's key, unless the bandit's `public_reward` allows the call.",
    "admin": "It takes an admin's key.",
}


class DecideBatch(Record):
    requests: list[DecideRequest]
    """Up to `max_batch_items` requests."""


class DecideResults(Record):
    results: list[DecideReply | ErrorReply]
    """One for each request, in order. A bad request fails alone, and the call is still a 200."""


class RewardBatch(Record):
    requests: list[RewardRequest]
    """Up to `max_batch_items` rewards."""


class EventBatch(Record):
    requests: list[EventRequest]
    """Up to `max_batch_items` events. Keep each unit's events together, which costs far less."""


class RewardResults(Record):
    results: list[FeedbackReply | ErrorReply]
    """One for each request, in order. A bad request fails alone, and the call is still a 200."""


class Imported(Record):
    accepted: int
    """How many rows were new."""
    duplicate: int
    """How many were left out, because the bandit already had them."""


class Health(Record):
    status: Literal["ok"]
    """The process is alive."""


class Readiness(Record):
    status: Literal["ready"]
    """The models are loaded."""
    store: str
    """`sqlite` or `redis`."""
    store_status: str
    """`up` or `down`. The answer is a 200 in both cases."""


class Rollback(Record):
    model_config = ConfigDict(json_schema_extra={"examples": [{}]})

    model_version: int | None = None
    """Which saved model to go back to. The default is the newest."""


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
_TRAFFIC_NOTES = {
    "/reward": "After a 503 the reward may or may not have been committed, so send a `reward_id` if you retry.",
    "/void": "Any decision can be voided. Its slots that have no reward then teach nothing and spend no budget.",
    "/events": "An event, such as a purchase, feeds the unit's history and counts under caps. It spends no budget.",
}
# The answers that their routes give as plain dictionaries or lines.
_PLAIN_ANSWERS: dict[tuple[str, str], type] = {
    ("get", "/bandits/{name}/outcomes"): logged.LoggedOutcome,
    ("post", "/bandits/{name}/history"): Imported,
    ("get", "/healthz"): Health,
    ("get", "/readyz"): Readiness,
}
# The examples are one flow, on one bandit.
_STEPS = {
    BanditConfig: "Step 1 of 3: create the bandit home. Then POST /decide",
    DecideRequest: "Step 2 of 3: decide. First create home, with PUT /bandits/{name} below",
    RewardRequest: "Step 3 of 3: reward that decision. GET /bandits/{name} then counts it",
}


def _json_of(shape: Any) -> dict[str, Any]:
    return {"application/json": {"schema": {"$ref": _SCHEMAS + shape.__name__}}}


def body_of(shape: Any, example: object = None, *, required: bool = True) -> dict[str, Any]:
    content = _json_of(shape)
    if example is not None:
        content["application/json"]["example"] = example
    elif shape in _STEPS:
        (value,) = shape.model_config["json_schema_extra"]["examples"]
        content["application/json"]["examples"] = {"flow": {"summary": _STEPS[shape], "value": value}}
    return {"requestBody": {"required": required, "content": content}}


def error_responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    def describe(status: int) -> str:
        return f"The codes of this status: {', '.join(f'`{code}`' for code in codes_of(status))}."

    return {str(status): {"description": describe(status), "content": _json_of(ErrorReply)} for status in statuses}


def _key_for(method: str, path: str, tag: str) -> str:
    """Which of `_ABOUT_KEYS` holds, on a server that has keys."""
    if tag == "operations":
        return "teams" if path == "/metrics" else "none"
    if path in ("/reward", "/activate"):
        return "public"
    is_open = tag == "traffic" or (tag, method) == ("bandits", "get") or path.endswith(("/preview", "/merge"))
    return "caller" if is_open else "admin"


def _complete(method: str, path: str, operation: dict[str, Any]) -> None:
    key = operation["x-key"] = _key_for(method, path, operation["tags"][0])
    notes = _TRAFFIC_NOTES.get(path) or operation.get("description", "")
    operation["description"] = f"{_ABOUT_KEYS[key]}\n\n{notes}".rstrip()
    if shape := _PLAIN_ANSWERS.get((method, path)):
        for content in operation["responses"]["200"]["content"].values():
            content["schema"] = {"$ref": _SCHEMAS + shape.__name__}


def _move_defaults_to_descriptions(schema: dict[str, Any]) -> None:
    """Generators such as openapi-typescript take a field with a `default` to be always present, even in a request."""
    for field in schema.get("properties", {}).values():
        if (default := field.pop("default", None)) not in (None, ""):
            field["description"] = f"{field.get('description', '')} Default: `{json.dumps(default)}`.".lstrip()


def document(app: FastAPI) -> dict[str, Any]:
    described = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
    shapes: list[Any] = [ErrorReply, BanditConfig, ArmEdit, CampaignEdit, Rollback, Merge, PreviewRequest]
    shapes += [Imported, Health, Readiness]
    paths = {}
    for path, (summary, request, reply, errors) in _TRAFFIC.items():
        shapes += [request, reply]
        responses = {"200": {"description": "Done.", "content": _json_of(reply)}, **error_responses(401, *errors)}
        operation = {"tags": ["traffic"], "summary": summary, "operationId": path[1:].replace("/", "_")}
        paths[path] = {"post": operation | body_of(request) | {"responses": responses}}
    adapters: list[Any] = [(shape, "validation", TypeAdapter(shape)) for shape in shapes]
    _, schemas = TypeAdapter.json_schemas(adapters, ref_template=_SCHEMAS + "{model}")
    described["paths"] = paths | described["paths"]
    bodies = schemas["$defs"] | msgspec.json.schema_components([imports.History], ref_template=_SCHEMAS + "{name}")[1]
    described["components"]["schemas"] |= bodies
    for module in (requests, report, logged, imports):
        describe_fields(described["components"]["schemas"], module)
    for schema in bodies.values():
        _move_defaults_to_descriptions(schema)
    for path, operations in described["paths"].items():
        for method, operation in operations.items():
            _complete(method, path, operation)
    described["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    described["security"] = [{"key": []}, {}]
    return described
