"""The route that forgets a person."""

from typing import Annotated

from fastapi import APIRouter, Depends
from starlette.convertors import PathConvertor, register_url_convertor

from banditd.api.access import Rank, key_check
from banditd.api.keys.key import Key
from banditd.api.openapi import error_responses
from banditd.api.query import refuse_unknown_parameters
from banditd.service.facade import Service
from banditd.service.units import Forgotten


class _AnyText(PathConvertor):
    regex = "(?s:.*)"  # A unit may hold a line break, which Starlette's own pattern does not match.


register_url_convertor("text", _AnyText())


def unit_routes(service: Service) -> APIRouter:
    checked_key = key_check(service.settings, to_read=Rank.ADMIN)
    router = APIRouter(
        tags=["units"],
        responses=error_responses(401, 403, 422, 503),
        dependencies=[checked_key, Depends(refuse_unknown_parameters)],
    )

    @router.delete("/units/{unit:text}", summary="Forget a unit in every bandit that the key may use")
    def forget_unit(unit: str, key: Annotated[Key, checked_key]) -> Forgotten:
        """Its sticky decisions go, and its entries in the log lose its id and their contexts."""
        return service.forget_unit(unit, key.opens)

    return router
