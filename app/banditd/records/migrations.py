"""Everything that reads an earlier release's formats. tests/releases holds data that each release wrote."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _state_1_to_2(state: dict[str, Any]) -> None:
    if "bandit" in state:
        state["bandit"] |= {"clipped": 0, "interrupted": False}
        state["bandit"]["ready"] = [[*slot, None] for slot in state["bandit"]["ready"]]
    model = state.get("bandit", state).get("model", {})
    if {"networks", "ridge"} <= model.get("policy", {}).keys():
        if memory := model["policy"].get("memory"):
            model["memory"] = _memory_1_to_2(memory)
        model["policy"] = _auto_1_to_2(model["policy"])


def _memory_1_to_2(old: dict[str, Any]) -> dict[str, Any]:
    """The memory of `auto` becomes the model's. It held no propensities, and its rewards were already clipped."""
    rewards = old["target"]["items"]
    return old | {
        "key": {"items": np.zeros(len(rewards), np.int64)},
        "propensity": {"items": np.ones(len(rewards), np.float32)},
        "metrics": {"reward": rewards},
        "added": len(rewards),
    }


def _auto_1_to_2(old: dict[str, Any]) -> dict[str, Any]:
    """Its networks go on deciding alone. The logistic models are new, and learn from its memory."""

    def moved(*names: str) -> dict[str, Any]:
        return {name: old[name] for name in names if name in old}

    new = moved("detector", "changes") | {
        "reader": {"bins_short_vectors": True},
        "scale": moved("lowest", "highest"),
        "networks": moved("networks", "ridge", "blend", "record", "age", "steps"),
        "replay": moved("effort", "unreplayed"),
        "logistic": {"arm_keys": 4 + 2 * np.arange(len(old["record"]["tries"]), dtype=np.int64)},
    }
    if old["lowest"] != old["highest"]:
        new["handover"] = {"lead": 20.0, "blend": {"say": np.array([0.0, 1.0])}}
    return new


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
        "ALTER TABLE bandits ADD COLUMN unmatched INT DEFAULT 0",
        "ALTER TABLE entries ADD COLUMN unit TEXT",
        "CREATE INDEX units ON entries (unit) WHERE unit IS NOT NULL",
        "CREATE TABLE sticky (log INT, unit TEXT, made INT, receipt BLOB, PRIMARY KEY (log, unit)) WITHOUT ROWID",
        "CREATE INDEX unsticking ON sticky (log, made)",
        "ALTER TABLE bandits ADD COLUMN sticky_ms INT DEFAULT 0",
        "ALTER TABLE bandits ADD COLUMN edited INT DEFAULT 0",
        "CREATE TABLE arms (log INT, id BLOB, body BLOB, UNIQUE (log, id))",
        "CREATE TABLE spend (log INT, budget BLOB, day INT, amount REAL, position INT, PRIMARY KEY (log, budget))"
        " WITHOUT ROWID",
        "CREATE INDEX spending ON spend (log, position)",
    )
}
"""The statements that take the tables from a format to the next. A new store is made in format 1 and then upgraded.

Redis needs no steps: a bandit's hash gets the same fields when it is first read.
"""
