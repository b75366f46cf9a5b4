"""Everything that reads an earlier release's formats. tests/releases holds data that each release wrote."""

from collections.abc import Callable
from typing import Any


def _state_1_to_2(state: dict[str, Any]) -> None:
    if "bandit" in state:
        state["bandit"] |= {"clipped": 0, "interrupted": False}


STATE_STEPS: dict[int, Callable[[dict[str, Any]], None]] = {1: _state_1_to_2}
"""Each step changes a checkpoint, a serving model or a model file in place, from its format to the next."""


def upgraded_state(state: dict[str, Any], found: int, wanted: int) -> dict[str, Any]:
    for version in range(found, wanted):
        STATE_STEPS[version](state)
    return state


UNPREFIXED_CHECKPOINTS = "0"
"""Manifests of format 1 named a checkpoint's blobs by its zero-padded number alone, so they all begin with this."""

SQLITE_STEPS = {
    1: (
        "ALTER TABLE bandits ADD COLUMN lead INT DEFAULT 0",
        "ALTER TABLE bandits ADD COLUMN steps TEXT DEFAULT ''",
        "ALTER TABLE bandits ADD COLUMN origin TEXT",
        "UPDATE bandits SET origin = lower(hex(randomblob(6)))",
        "ALTER TABLE decisions ADD COLUMN lead INT DEFAULT 0",
    )
}
"""The statements that take the tables from a format to the next. A new store is made in format 1 and then upgraded.

Redis needs no steps: a bandit's hash gets the same fields when it is first read.
"""
