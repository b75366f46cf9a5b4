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
        summary="Stream the retained outcomes, as JSON lines",
        response_class=StreamingResponse,
        responses={200: {"content": {_LINES: {}}}, **error_responses(410)},
    )
    def export_outcomes(
        name: Name,
        after: Annotated[str | None, Query(description="The `cursor` of the last row that you have.")] = None,
        limit: Annotated[int | None, Query(ge=1, le=1 << 40)] = None,
        final: Annotated[bool, Query(description="Stop at the first that may still get another metric.")] = False,
        skip_gap: Annotated[bool, Query(description="Go on even if outcomes after the cursor are gone.")] = False,
    ) -> Response:
        pages = service.export_outcomes(name, Extent(after, limit, final, skip_gap))
        return StreamingResponse(pages, media_type=_LINES)

    @router.post("/history", summary="Learn from past outcomes", openapi_extra=body_of(History, _HISTORY_EXAMPLE))
    def post_history(name: Name, body: Annotated[bytes, body_within(settings, "max_batch_bytes")]) -> dict[str, int]:
        """A row whose key has been imported before is a duplicate, and is left out."""
        return service.import_outcomes(name, body)

    @router.get("/model", summary="Save the model and download it", response_class=Response, responses={200: _FILE})
    def download_model(name: Name) -> Response:
        return Response(service.download_model(name), media_type=_BYTES)

    @router.put("/model", summary="Replace the model with a downloaded one", openapi_extra={"requestBody": _FILE})
    def upload_model(name: Name, body: Annotated[bytes, body_within(settings, "max_model_bytes")]) -> BanditView:
        return service.upload_model(name, body)

    @router.get("/models", summary="List the saved models")
    def list_models(name: Name) -> SavedModels:
        return service.saved_models(name)

    @router.post("/rollback", summary="Go back to a saved model", openapi_extra=body_of(Rollback))
    def roll_back(name: Name, body: Annotated[bytes, body_within(settings, "max_body_bytes")]) -> BanditView:
        return service.roll_back(name, Rollback.from_json(body or b"{}").model_version)

    return router
