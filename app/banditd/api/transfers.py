"""The routes that move outcomes and models in and out. Both hold users' contexts, so all take the admin key."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import StreamingResponse

from banditd.api.access import Rank, key_check
from banditd.api.bandits import Name
from banditd.api.body import body_within
from banditd.api.openapi import Rollback, body_of, error_responses
from banditd.api.query import refuse_any_unknown_parameter
from banditd.service.admin.exports import Extent
from banditd.service.admin.imports import History
from banditd.service.admin.models import SavedModels
from banditd.service.facade import Service
from banditd.service.insight.view import BanditView

_BYTES, _LINES = "application/octet-stream", "application/x-ndjson"
_FILE = {"content": {_BYTES: {"schema": {"type": "string", "format": "binary"}}}}
_FINAL = "Stop at the first outcome that may still get another metric. Otherwise a row has the metrics so far."
_HISTORY_EXAMPLE = {
    "rows": [{"key": "row-1", "outcome": {"format": 1, "arms": ["sale", "new"], "arm": "new", "reward": 1}}]
}


def transfer_routes(service: Service) -> APIRouter:
    settings = service.settings
    router = APIRouter(
        prefix="/bandits/{name}",
        tags=["logs and models"],
        responses=error_responses(400, 401, 403, 404, 409, 413, 422, 503),
        dependencies=[key_check(settings, to_read=Rank.ADMIN), Depends(refuse_any_unknown_parameter)],
    )

    @router.get(
        "/outcomes",
        summary="Export outcomes, as JSON lines",
        response_class=StreamingResponse,
        responses={200: {"content": {_LINES: {}}}, **error_responses(410)},
    )
    def export_outcomes(
        name: Name,
        after: Annotated[
            str | None, Query(description="The `cursor` of the last row that you have. Any decider takes it.")
        ] = None,
        limit: Annotated[
            int | None,
            Query(ge=1, le=1 << 40, description="The most rows to send. An empty answer means that you have them all."),
        ] = None,
        final: Annotated[bool, Query(description=_FINAL)] = False,
        skip_gap: Annotated[bool, Query(description="Go on after a `cursor_expired`, without the lost rows.")] = False,
    ) -> Response:
        """There is one row for each slot, in the order that they settled. It reaches back `retention_seconds`. Imported
        rows are left out."""
        pages = service.export_outcomes(name, Extent(after, limit, final, skip_gap))
        return StreamingResponse(pages, media_type=_LINES)

    @router.post("/history", summary="Learn from past outcomes", openapi_extra=body_of(History, _HISTORY_EXAMPLE))
    def post_history(name: Name, body: Annotated[bytes, body_within(settings, "max_batch_bytes")]) -> dict[str, int]:
        """One bad row refuses the whole call. A row that this bandit itself exported is a duplicate."""
        return service.import_outcomes(name, body)

    @router.get("/model", summary="Save the model and download it", response_class=Response, responses={200: _FILE})
    def download_model(name: Name) -> Response:
        """Keep the file private: it holds past outcomes, and so users' features. What `history` has learned is not in
        it."""
        return Response(service.download_model(name), media_type=_BYTES)

    @router.put("/model", summary="Replace the model with a downloaded one", openapi_extra={"requestBody": _FILE})
    def upload_model(name: Name, body: Annotated[bytes, body_within(settings, "max_model_bytes")]) -> BanditView:
        """The present model is saved first. `policy`, `reward_range` and `objective` must match. Upload only files that
        you trust. The call answers once the learner has published the model, or after 30 seconds; the change then waits
        in the log."""
        return service.upload_model(name, body)

    @router.get("/models", summary="List the saved models")
    def list_models(name: Name) -> SavedModels:
        """A bandit saves a model every `save_model_seconds` while it learns, and keeps the latest `saved_models`. It
        keeps as many downloaded ones besides."""
        return service.saved_models(name)

    @router.post("/rollback", summary="Go back to a saved model", openapi_extra=body_of(Rollback))
    def roll_back(name: Name, body: Annotated[bytes, body_within(settings, "max_body_bytes")]) -> BanditView:
        """The saved model comes back under a new, higher `model_version`. The present model is not kept. The log, the
        counts and open decisions stay. The call waits as an upload does."""
        return service.roll_back(name, Rollback.from_json(body or b"{}").model_version)

    return router
