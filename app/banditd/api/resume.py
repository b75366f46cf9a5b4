"""The route that lifts a guardrail's stop."""

from fastapi import APIRouter, Depends

from banditd.api.access import Rank, key_check
from banditd.api.bandits import Name
from banditd.api.openapi import error_responses
from banditd.api.query import refuse_any_unknown_parameter
from banditd.service.facade import Service
from banditd.service.insight.view import BanditView


def resume_routes(service: Service) -> APIRouter:
    router = APIRouter(
        tags=["bandits"],
        responses=error_responses(401, 403, 404, 422, 503),
        dependencies=[key_check(service.settings, to_read=Rank.ADMIN), Depends(refuse_any_unknown_parameter)],
    )

    @router.post("/bandits/{name}/resume", summary="Lift a guardrail's stop")
    def resume_bandit(name: Name) -> BanditView:
        """The guardrails then gather evidence afresh. A bandit that is not stopped stays as it is."""
        return service.resume(name)

    return router
