"""Events as the service takes them, and its answers to a batch."""

import secrets
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

from banditd.client.errors import ServiceError, Unreachable

Recorded = Literal["accepted", "duplicate"]
EVENTS_A_CALL = 1000
_PASSING = ("store_unavailable", "store_full", "not_ready", "overloaded", "draining")


def event_fields(event: Mapping[str, Any], bandit: str) -> dict[str, Any]:
    """Unknown fields stay, so that the service refuses a misspelt one."""
    fields = {"bandit": bandit} | {name: value for name, value in event.items() if value is not None}
    sent: dict[str, Any] = fields | {"event_id": str(fields.get("event_id", secrets.token_hex(12)))}
    if "reward" in sent:
        sent["reward"] = float(sent["reward"])
    if "metrics" in sent:
        sent["metrics"] = {name: float(value) for name, value in sent["metrics"].items()}
    if isinstance(sent.get("time"), datetime):
        sent["time"] = sent["time"].isoformat()
    return sent


def statuses_in(reply: Mapping[str, Any]) -> list[Recorded | ServiceError]:
    """An outage is no fault of one event's, so it fails the call, which is then tried again."""
    results: list[Recorded | ServiceError] = []
    for result in reply["results"]:
        if (error := result.get("error")) and error["code"] in _PASSING:
            raise Unreachable(error["code"], error["message"], 503)
        results.append(ServiceError(error["code"], error["message"]) if error else result["status"])
    return results
