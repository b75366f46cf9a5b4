"""The routes that manage bandits."""

from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query
from pydantic import ConfigDict

from banditd.api.access import Rank, key_check
from banditd.api.body import body_within
from banditd.api.keys.key import Key
from banditd.api.openapi import body_of, error_responses
from banditd.api.query import refuse_unknown_parameters
from banditd.records.arms import ArmCounts, ArmEdit, CampaignCounts, CampaignEdit
from banditd.records.config import BanditConfig
from banditd.records.fields import DEFAULT_BANDIT, Record
from banditd.records.report import MOST_ARMS, Question, Report
from banditd.service.facade import Service
from banditd.service.insight.arms import ArmPage, CampaignList
from banditd.service.insight.view import BanditList, BanditView

Name = Annotated[str, Path(openapi_examples={"home": {"value": "home"}, DEFAULT_BANDIT: {"value": DEFAULT_BANDIT}})]
Reset = Annotated[bool, Query(description="Discard what the bandit has learned, and its open decisions.")]
Retrain = Annotated[
    bool, Query(description="Allow a new objective, policy or reward_range, and keep what was learned.")
]
DryRun = Annotated[bool, Query(description="Check and count the edit, and change nothing.")]


class Deleted(Record):
    deleted: str


class _Changes(Record):
    model_config = ConfigDict(extra="allow")


def _settable(body: bytes) -> dict[str, Any]:
    """Without the fields that only GET has, so that its answer can be edited and sent back."""
    shown_only = BanditView.model_fields.keys() - BanditConfig.model_fields.keys()
    fields = _Changes.from_json(body or b"{}").model_extra or {}
    return {name: value for name, value in fields.items() if name not in shown_only and (name, value) != ("arms", None)}


def bandit_routes(service: Service) -> APIRouter:
    checked_key = key_check(service.settings, to_read=Rank.CALLER)
    router = APIRouter(
        prefix="/bandits",
        tags=["bandits"],
        responses=error_responses(401, 403, 503),
        dependencies=[checked_key, Depends(refuse_unknown_parameters)],
    )
    write_errors = error_responses(400, 404, 409, 413, 422)
    body = body_within(service.settings, "max_body_bytes")

    @router.get("", summary="List the bandits")
    def list_bandits(key: Annotated[Key, checked_key]) -> BanditList:
        """Those that the key may use."""
        return service.list_bandits(key.opens)

    @router.put(
        "/{name}",
        summary="Create or replace a bandit",
        responses=write_errors,
        openapi_extra=body_of(BanditConfig),
    )
    def put_bandit(
        name: Name, fields: Annotated[bytes, body], reset: Reset = False, retrain: Retrain = False
    ) -> BanditView:
        return service.put(name, BanditConfig.from_fields(_settable(fields)), reset=reset, retrain=retrain)

    @router.get("/{name}", summary="Show a bandit", responses=error_responses(404, 422))
    def get_bandit(name: Name) -> BanditView:
        return service.show(name)

    @router.patch(
        "/{name}",
        summary="Change only the fields given",
        responses=write_errors,
        openapi_extra=body_of(BanditConfig, example={"min_exploration": 0.01}),
    )
    def patch_bandit(
        name: Name, fields: Annotated[bytes, body], reset: Reset = False, retrain: Retrain = False
    ) -> BanditView:
        return service.patch(name, _settable(fields), reset=reset, retrain=retrain)

    @router.delete("/{name}", summary="Delete a bandit and its log", responses=error_responses(404, 422))
    def delete_bandit(name: Name) -> Deleted:
        """`default` comes back at once, empty."""
        service.delete(name)
        return Deleted(deleted=name)

    @router.get("/{name}/report", summary="Which arm wins, for whom and why", responses=error_responses(404, 422))
    def get_report(
        name: Name,
        by: Annotated[str | None, Query(description="A feature of the context, to split by.")] = None,
        since: Annotated[datetime | None, Query(description="In UTC, unless it has a zone.")] = None,
        metric: Annotated[str | None, Query(description="The objective, by default.")] = None,
        arm: Annotated[str | None, Query(description="Only this arm, and those on offer with it.")] = None,
        limit: Annotated[int, Query(ge=1, le=MOST_ARMS, description="Of the arms, and of the groups.")] = MOST_ARMS,
    ) -> Report:
        start = None if since is None else round(1000 * since.replace(tzinfo=since.tzinfo or UTC).timestamp())
        return service.report(name, Question(by or None, start, metric or None, arm, limit))

    @router.get("/{name}/arms", summary="List a bandit's arms, by id", responses=error_responses(404, 422))
    def list_arms(name: Name, after: str = "", limit: Annotated[int, Query(ge=1, le=10_000)] = 1000) -> ArmPage:
        return service.list_arms(name, after, limit)

    @router.patch(
        "/{name}/arms", summary="Add, change and remove arms", responses=write_errors, openapi_extra=body_of(ArmEdit)
    )
    def edit_arms(
        name: Name,
        edit: Annotated[bytes, body_within(service.settings, "max_batch_bytes")],
        dry_run: DryRun = False,
    ) -> ArmCounts:
        return service.edit_arms(name, ArmEdit.from_json(edit), dry_run=dry_run)

    @router.get("/{name}/campaigns", summary="List a bandit's campaigns", responses=error_responses(404, 422))
    def list_campaigns(name: Name) -> CampaignList:
        return service.list_campaigns(name)

    @router.patch(
        "/{name}/campaigns",
        summary="Add, change and remove campaigns",
        responses=write_errors,
        openapi_extra=body_of(CampaignEdit),
    )
    def edit_campaigns(name: Name, edit: Annotated[bytes, body], dry_run: DryRun = False) -> CampaignCounts:
        return service.edit_campaigns(name, CampaignEdit.from_json(edit), dry_run=dry_run)

    return router
