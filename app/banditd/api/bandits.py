"""The routes that manage bandits."""

import re
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response
from pydantic import ConfigDict

from banditd.api.access import Rank, key_check
from banditd.api.body import body_within
from banditd.api.keys.key import Key
from banditd.api.openapi import body_of, error_responses
from banditd.api.query import refuse_unknown_parameters
from banditd.records.arms import ArmCounts, ArmEdit, CampaignCounts, CampaignEdit
from banditd.records.config import BanditConfig
from banditd.records.errors import Invalid
from banditd.records.fields import DEFAULT_BANDIT, Record
from banditd.records.report import MOST_ARMS, GroupQuestion, GroupReport, Question, Report
from banditd.records.spreadsheet import groups_as_csv
from banditd.service.admin.preconditions import Precondition
from banditd.service.facade import Service
from banditd.service.insight.arms import ArmPage, CampaignList
from banditd.service.insight.view import BanditList, BanditView

Name = Annotated[str, Path(openapi_examples={"home": {"value": "home"}, DEFAULT_BANDIT: {"value": DEFAULT_BANDIT}})]
Reset = Annotated[
    bool, Query(description="Discard the model, the counts, and open and sticky decisions, even if no setting changes.")
]
Retrain = Annotated[
    bool, Query(description="Allow a new `policy`, `reward_range` or `objective`, and keep what was learned.")
]
DryRun = Annotated[bool, Query(description="Check and count the edit, and change nothing.")]
T = TypeVar("T")
_SINCE = (
    "The start of the span. A time with no zone is in UTC. With `group`, a date alone is that day's start in the "
    "bandit's `timezone`."
)
_BY = "Split by this feature of the context, such as `device` or `user.age`. A number is cut at about its quartiles."
_METRIC = (
    "What to compare the arms on: a metric's name, or `worth` where arms have values or costs. The default is "
    "`objective`, which is clipped as for learning."
)
_GROUP = (
    "Give totals by `campaign`, `arm` or a feature of the arms, in place of the report. It cannot be combined with "
    "`by`, `metric`, `arm` or `limit`."
)
_IF_MATCH = (
    'Go ahead only if the bandit has this `ETag`, as in `"41-0"`, or any of a list. With `*`, only if it exists. '
    'A weak tag, as in `W/"41-0"`, never matches.'
)
_IF_NONE_MATCH = (
    "With `*`, go ahead only if the bandit does not exist, so a PUT can only create it. With tags, only if it has none "
    "of them. GET ignores this header."
)


def _precondition(
    if_match: Annotated[list[str] | None, Header(description=_IF_MATCH)] = None,
    if_none_match: Annotated[list[str] | None, Header(description=_IF_NONE_MATCH)] = None,
) -> Precondition:
    wanted, unwanted = (None if lines is None else ",".join(lines) for lines in (if_match, if_none_match))
    return Precondition(wanted, unwanted)


OnlyIf = Annotated[Precondition, Depends(_precondition)]


def _tagged(answer: T, only_if: Precondition, response: Response) -> T:
    # The tag does not follow the counts, so no cache may go by it.
    response.headers.update({"etag": only_if.tag, "cache-control": "no-store"})
    return answer


class Deleted(Record):
    deleted: str
    """The name of the bandit."""


class _Changes(Record):
    model_config = ConfigDict(extra="allow")


def _fields_in(body: bytes) -> dict[str, Any]:
    return _Changes.from_json(body or b"{}").model_extra or {}


def _settable(fields: dict[str, Any]) -> dict[str, Any]:
    """Without the fields that only GET has, so that its answer can be edited and sent back."""
    shown_only = {*BanditView.model_fields, *BanditView.model_computed_fields} - BanditConfig.model_fields.keys()
    return {name: value for name, value in fields.items() if name not in shown_only and (name, value) != ("arms", None)}


def _unix_ms(time: datetime | None) -> int | None:
    return None if time is None else round(1000 * time.replace(tzinfo=time.tzinfo or UTC).timestamp())


def _day_or_time(time: datetime | None, as_sent: str | None) -> int | date | None:
    return time.date() if time and re.fullmatch(r"\d{4}-\d\d-\d\d", as_sent or "") else _unix_ms(time)


def bandit_routes(service: Service) -> APIRouter:
    checked_key = key_check(service.settings, to_read=Rank.CALLER)
    router = APIRouter(
        prefix="/bandits",
        tags=["bandits"],
        responses=error_responses(401, 403, 503),
        dependencies=[checked_key, Depends(refuse_unknown_parameters)],
    )
    write_errors = error_responses(400, 404, 409, 412, 413, 422)
    body = body_within(service.settings, "max_body_bytes")

    @router.get("", summary="List the bandits")
    def list_bandits(key: Annotated[Key, checked_key]) -> BanditList:
        return service.list_bandits(key.opens)

    @router.put(
        "/{name}",
        summary="Create or replace a bandit",
        responses=write_errors,
        openapi_extra=body_of(BanditConfig),
    )
    def put_bandit(
        name: Name,
        fields: Annotated[bytes, body],
        only_if: OnlyIf,
        response: Response,
        reset: Reset = False,
        retrain: Retrain = False,
    ) -> BanditView:
        """A setting that you leave out returns to its default. But `campaigns` stay, and so do `metrics` unless you
        reset. `arms` stay if their latest change was through `PATCH /bandits/{name}/arms`. Read-only fields are
        ignored, so you can edit an answer and send it back. Once a bandit has decided or learned, a new `policy`,
        `reward_range` or `objective` needs `retrain` or `reset`."""
        sent = _fields_in(fields)
        only_if.omits_arms = sent.get("arms", []) is None and bool(sent.get("arm_count", "name" in sent))
        config = BanditConfig.from_fields(_settable(sent))
        return _tagged(service.put(name, config, reset=reset, retrain=retrain, only_if=only_if), only_if, response)

    @router.get("/{name}", summary="Show a bandit", responses=error_responses(404, 412, 422))
    def get_bandit(name: Name, only_if: OnlyIf, response: Response) -> BanditView:
        """The answer has an `ETag` header, as do those of PUT and of each PATCH. The tag changes with the settings,
        arms and campaigns, also by a ramp's step, a stop or a metric's first report. Counts and spend leave it as it
        is."""
        only_if.if_none_match = None  # The counts may have changed under the same tag.
        return _tagged(service.show(name, only_if), only_if, response)

    @router.patch(
        "/{name}",
        summary="Change some of a bandit's settings",
        responses=write_errors,
        openapi_extra=body_of(BanditConfig, example={"min_exploration": 0.01}),
    )
    def patch_bandit(
        name: Name,
        fields: Annotated[bytes, body],
        only_if: OnlyIf,
        response: Response,
        reset: Reset = False,
        retrain: Retrain = False,
    ) -> BanditView:
        """Only the fields given change, inside `feedback` and `policy` too. `arms` replaces the whole list."""
        changes = _settable(_fields_in(fields))
        return _tagged(service.patch(name, changes, reset=reset, retrain=retrain, only_if=only_if), only_if, response)

    @router.delete("/{name}", summary="Delete a bandit and its log", responses=error_responses(404, 412, 422))
    def delete_bandit(name: Name, only_if: OnlyIf) -> Deleted:
        """The bandit `default` comes back at once, empty."""
        service.delete(name, only_if)
        return Deleted(deleted=name)

    @router.get(
        "/{name}/report",
        summary="Show which arm wins and for whom, or totals by group",
        response_model=Report | GroupReport,
        responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}, **error_responses(404, 422)},
    )
    def get_report(
        request: Request,
        name: Name,
        by: Annotated[str | None, Query(description=_BY)] = None,
        since: Annotated[datetime | None, Query(description=_SINCE)] = None,
        metric: Annotated[str | None, Query(description=_METRIC)] = None,
        arm: Annotated[str | None, Query(description="Only this arm, and those that were on offer with it.")] = None,
        limit: Annotated[int, Query(ge=1, le=MOST_ARMS, description="The most arms and groups to list.")] = MOST_ARMS,
        group: Annotated[str | None, Query(description=_GROUP)] = None,
        until: Annotated[
            datetime | None,
            Query(description="With `group`: the end of the span, which is not included. It is read as `since` is."),
        ] = None,
        form: Annotated[Literal["json", "csv"], Query(alias="format", description="CSV needs `group`.")] = "json",
    ) -> Report | GroupReport | Response:
        if not group:
            if until or form == "csv":
                raise Invalid('"until" and "format=csv" are for a report by group. Add one, such as group=campaign.')
            return service.report(name, Question(by or None, _unix_ms(since), metric or None, arm, limit))
        sent = request.query_params
        if others := [each for each in ("by", "metric", "arm", "limit") if sent.get(each)]:
            raise Invalid(f'A report by group has every group and metric, so it takes no "{others[0]}".')
        question = GroupQuestion(group, _day_or_time(since, sent.get("since")), _day_or_time(until, sent.get("until")))
        report = service.report_by_group(name, question)
        return Response(groups_as_csv(report), media_type="text/csv") if form == "csv" else report

    @router.get("/{name}/arms", summary="List a bandit's arms, by id", responses=error_responses(404, 422))
    def list_arms(
        name: Name,
        after: Annotated[str, Query(description="The `next` of the page before.")] = "",
        limit: Annotated[int, Query(ge=1, le=10_000, description="The most arms to list.")] = 1000,
        search: Annotated[
            str, Query(description="Only the arms whose id contains this text, in upper or lower case.")
        ] = "",
    ) -> ArmPage:
        return service.list_arms(name, after, limit, search)

    @router.patch(
        "/{name}/arms", summary="Add, change and remove arms", responses=write_errors, openapi_extra=body_of(ArmEdit)
    )
    def edit_arms(
        name: Name,
        edit: Annotated[bytes, body_within(service.settings, "max_batch_bytes")],
        only_if: OnlyIf,
        response: Response,
        dry_run: DryRun = False,
    ) -> ArmCounts:
        """One bad item refuses the whole call. Every decider has the edit within a second."""
        counts = service.edit_arms(name, ArmEdit.from_json(edit), dry_run=dry_run, only_if=only_if)
        return _tagged(counts, only_if, response)

    @router.get("/{name}/campaigns", summary="List a bandit's campaigns", responses=error_responses(404, 422))
    def list_campaigns(name: Name) -> CampaignList:
        return service.list_campaigns(name)

    @router.patch(
        "/{name}/campaigns",
        summary="Add, change and remove campaigns",
        responses=write_errors,
        openapi_extra=body_of(CampaignEdit),
    )
    def edit_campaigns(
        name: Name, edit: Annotated[bytes, body], only_if: OnlyIf, response: Response, dry_run: DryRun = False
    ) -> CampaignCounts:
        counts = service.edit_campaigns(name, CampaignEdit.from_json(edit), dry_run=dry_run, only_if=only_if)
        return _tagged(counts, only_if, response)

    return router
