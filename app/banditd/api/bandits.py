"""The routes that manage bandits."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request
from pydantic import ConfigDict

from banditd.api.access import Access, Rank
from banditd.api.body import read_body
from banditd.api.openapi import body_of, error_responses
from banditd.records.config import BanditConfig
from banditd.records.fields import DEFAULT_BANDIT, Record
from banditd.service.bandits import Bandits
from banditd.service.served import ServedBandits
from banditd.service.settings import Settings
from banditd.service.view import BanditView, describe

Name = Annotated[str, Path(openapi_examples={"home": {"value": "home"}, DEFAULT_BANDIT: {"value": DEFAULT_BANDIT}})]
Reset = Annotated[bool, Query(description="Discard what the bandit has learned, and its open decisions.")]


class BanditList(Record):
    bandits: list[BanditView]


class Deleted(Record):
    deleted: str


class _Changes(Record):
    model_config = ConfigDict(extra="allow")


def _settable(body: bytes) -> dict[str, Any]:
    """Without the fields that only GET has, so that its answer can be edited and sent back."""
    shown_only = BanditView.model_fields.keys() - BanditConfig.model_fields.keys()
    fields = _Changes.from_json(body).model_extra or {}
    return {name: value for name, value in fields.items() if name not in shown_only}


def bandit_routes(bandits: Bandits, served: ServedBandits, settings: Settings) -> APIRouter:
    access = Access(settings)

    async def check_key(request: Request) -> None:
        access.require(request.scope, Rank.CALLER if request.method == "GET" else Rank.ADMIN)

    router = APIRouter(
        prefix="/bandits", tags=["bandits"], responses=error_responses(401, 403, 503), dependencies=[Depends(check_key)]
    )
    write_errors = error_responses(400, 404, 409, 413, 422)

    async def body(request: Request) -> bytes:
        return await read_body(request.receive, settings.max_body_bytes) or b"{}"

    def changed(name: str) -> BanditView:
        served.refresh([name])
        return describe(bandits.state(name))

    @router.get("", summary="List the bandits")
    def list_bandits() -> BanditList:
        return BanditList(bandits=[describe(state) for state in bandits.states()])

    @router.put(
        "/{name}",
        summary="Create or replace a bandit",
        responses=write_errors,
        openapi_extra=body_of(BanditConfig),
    )
    def put_bandit(name: Name, fields: Annotated[bytes, Depends(body)], reset: Reset = False) -> BanditView:
        bandits.put(name, BanditConfig.from_fields(_settable(fields)), reset=reset)
        return changed(name)

    @router.get("/{name}", summary="Show a bandit", responses=error_responses(404, 422))
    def get_bandit(name: Name) -> BanditView:
        return describe(bandits.state(name))

    @router.patch(
        "/{name}",
        summary="Change only the fields given",
        responses=write_errors,
        openapi_extra=body_of(BanditConfig, example={"min_exploration": 0.01}),
    )
    def patch_bandit(name: Name, fields: Annotated[bytes, Depends(body)], reset: Reset = False) -> BanditView:
        bandits.patch(name, _settable(fields), reset=reset)
        return changed(name)

    @router.delete("/{name}", summary="Delete a bandit and its log", responses=error_responses(404, 422))
    def delete_bandit(name: Name) -> Deleted:
        """`default` comes back at once, empty."""
        bandits.delete(name)
        served.refresh([name])
        return Deleted(deleted=name)

    return router
