"""Plays a scenario against a server, no faster than the server learns."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import httpx

_BATCH = 100
_BATCHES_A_SECOND = 4
_MOST_LAG_SECONDS = 2


class Visit(NamedTuple):
    context: dict[str, Any]
    feedback: Mapping[str, dict[str, Any]]
    """For each arm, the fields to send to /reward if it is shown."""


class Scenario(NamedTuple):
    bandit: str
    config: dict[str, Any]
    baseline: str
    story: str
    visits: Callable[[int], list[Visit]]


def play_a_second(http: httpx.Client, scenario: Scenario, sleep: Callable[[float], None] = time.sleep) -> bool:
    """Sends a second's traffic, or only waits if the learner is behind. Returns whether it sent any."""
    activity = http.get(f"/bandits/{scenario.bandit}").raise_for_status().json()["activity"]
    if activity["learner_lag_seconds"] > _MOST_LAG_SECONDS:
        sleep(1)
        return False
    for _ in range(_BATCHES_A_SECOND):
        due = time.monotonic() + 1 / _BATCHES_A_SECOND
        _play_batch(http, scenario)
        sleep(max(due - time.monotonic(), 0))
    return True


def _play_batch(http: httpx.Client, scenario: Scenario) -> None:
    def post(path: str, requests: list[dict[str, Any]]) -> Any:
        return http.post(path, json={"requests": requests}).raise_for_status().json()["results"]

    visits = scenario.visits(_BATCH)
    requests = [{"bandit": scenario.bandit, "context": each.context, "baseline": scenario.baseline} for each in visits]
    rewards = [
        {"decision_id": decision["decision_id"], **visit.feedback[decision["arm"]]}
        for decision, visit in zip(post("/decide/batch", requests), visits, strict=True)
        # The dashboard's user may have added an arm that the scenario does not know.
        if decision.get("logged") and decision["arm"] in visit.feedback
    ]
    if rewards:
        post("/reward/batch", rewards)
