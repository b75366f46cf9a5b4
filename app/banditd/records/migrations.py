"""Reads earlier releases' states and entries. service/upgrades has their stores, and tests/releases data of each."""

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


def _state_2_to_3(state: dict[str, Any]) -> None:
    if "bandit" in state:
        state["bandit"]["earlier_window"] = 0, 0


def _state_3_to_4(state: dict[str, Any]) -> None:
    """A report's sums gain a column for units that repeat, and one more for each metric. So far none has repeated."""
    tally = state.get("bandit", {}).get("tally", state)
    for history in ("totals", "segments"):
        for period in tally.get(history, {}).get("periods", ()):
            period["sums"] = np.insert(period["sums"], range(6, period["sums"].shape[1] + 1, 8), 0.0, axis=1)


STATE_STEPS: dict[int, Callable[[dict[str, Any]], None]] = {1: _state_1_to_2, 2: _state_2_to_3, 3: _state_3_to_4}
"""Each step changes a checkpoint, a serving model or a model file in place, from its format to the next."""


def upgraded_state(state: dict[str, Any], found: int, wanted: int) -> dict[str, Any]:
    for version in range(found, wanted):
        STATE_STEPS[version](state)
    return state


UNPREFIXED_CHECKPOINTS = "0"
"""Manifests of format 1 named a checkpoint's blobs by its zero-padded number alone, so they all begin with this."""

RENAMED_KINDS = {"decision.1": "decision.2"}
"""Kinds of entry whose bodies read as those of a later kind, which only added fields."""

FORMER_OBJECTIVE = "tformer objective"
"""The key of a record that an upgrade from format 2 leaves. Decisions of that format do not carry the objective, so it
has the log's position at the upgrade, and the objective that exports then went by. It is a timed record
that never falls due: on another shelf it would keep Redis from ever expiring that shelf."""
