"""The routes for one person's data: a unit, or one decision."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query
from starlette.convertors import PathConvertor, register_url_convertor

from banditd.api.access import Rank, key_check
from banditd.api.body import body_within
from banditd.api.keys.key import Key
from banditd.api.openapi import body_of, error_responses
from banditd.api.query import refuse_any_unknown_parameter
from banditd.service.facade import Service
from banditd.service.insight.decisions import DecisionView
from banditd.service.insight.units import UnitView
from banditd.service.units import Forgotten, Merge, Merged


class _AnyText(PathConvertor):
    regex = "(?s:.*)"  # A unit may hold a line break, which Starlette's own pattern does not match.


class _SomeText(PathConvertor):
    regex = "(?s:.+)"


register_url_convertor("text", _AnyText())
register_url_convertor("id", _SomeText())


def unit_routes(service: Service) -> APIRouter:
    admin_key = key_check(service.settings, to_read=Rank.ADMIN)
    caller_key = key_check(service.settings, to_read=Rank.CALLER, to_change=Rank.CALLER)
    body, strict = body_within(service.settings, "max_body_bytes"), Depends(refuse_any_unknown_parameter)
    router = APIRouter(tags=["units"], responses=error_responses(401, 403, 422, 503))

    @router.post(
        "/units/{unit:text}/merge",
        summary="Merge another unit into this one, as at a login",
        dependencies=[caller_key, strict],
        responses=error_responses(400, 413),
        openapi_extra=body_of(Merge, {"from": "cookie-17"}),
    )
    def merge_unit(unit: str, key: Annotated[Key, caller_key], text: Annotated[bytes, body]) -> Merged:
        """The unit in the path takes over the other's open decisions, reward ids, counts under caps and history. It
        takes the other's sticky arm too, unless it has its own. This covers every bandit that the key may use, and is
        safe to send again."""
        return service.merge_unit(unit, Merge.from_json(text), key.opens)

    @router.get("/units/{unit:text}", summary="Show all that is held about a unit", dependencies=[admin_key, strict])
    def show_unit(unit: str, key: Annotated[Key, admin_key]) -> UnitView:
        """This covers every bandit that the key may use."""
        return service.show_unit(unit, key.opens)

    @router.delete(
        "/units/{unit:text}",
        summary="Forget a unit in every bandit that the key may use",
        dependencies=[admin_key, strict],
    )
    def forget_unit(unit: str, key: Annotated[Key, admin_key]) -> Forgotten:
        """Its sticky arms, counts under caps and history go, with those of units merged into it. Its decisions stay in
        the log, without its id and their contexts."""
        return service.forget_unit(unit, key.opens)

    @router.get(
        "/decisions/{decision_id:id}",
        summary="Show a decision, and what became of it",
        dependencies=[admin_key, strict],
        responses=error_responses(404),
    )
    def show_decision(
        decision_id: str,
        key: Annotated[Key, admin_key],
        bandit: Annotated[
            str | None, Query(description="The bandit's name. A decision id of your own needs it.")
        ] = None,
    ) -> DecisionView:
        """This works for as long as the log has the decision."""
        return service.show_decision(decision_id, bandit, key.check)

    return router
