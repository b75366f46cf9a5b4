"""Reads earlier releases' states and entries. service/upgrades has their stores, and tests/releases data of each."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, logit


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
    """Its networks go on deciding alone. The logistic models are new, and start from its mean reward."""

    def moved(*names: str) -> dict[str, Any]:
        return {name: old[name] for name in names if name in old}

    scale = moved("lowest", "highest")
    if len(rewards := old.get("memory", {}).get("target", {}).get("items", ())) or old["lowest"] != old["highest"]:
        ranked = np.sort(np.append(rewards, [old["lowest"], old["highest"]]))
        scale |= {"smallest": ranked[:16].copy(), "largest": ranked[::-1][:16].copy(), "count": len(rewards)}
    new = moved("detector", "changes") | {
        "reader": {"bins_short_vectors": True},
        "scale": scale,
        "networks": moved("networks", "ridge", "blend", "record", "age", "steps"),
        "replay": moved("effort", "unreplayed"),
        "logistic": {"arm_keys": 4 + 2 * np.arange(len(old["record"]["tries"]), dtype=np.int64)},
    }
    if old["lowest"] != old["highest"]:
        new["handover"] = {"lead": 20.0, "blend": {"say": np.array([0.0, 1.0])}}
        earned = np.sum(np.subtract(rewards, old["lowest"])) / (old["highest"] - old["lowest"])
        new["logistic"]["offset"] = float(logit(np.clip((earned + 0.5) / (len(rewards) + 1), 1e-6, 1 - 1e-6)))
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
    for holder in (state.get("bandit", state), state.get("retraining") or {}):
        if {"networks", "logistic"} <= (policy := holder.get("model", {}).get("policy", {})).keys():
            _networks_3_to_4(policy)
            _handover_3_to_4(policy)
            if "table" in policy["logistic"]:
                policy["logistic"]["models"] = _LOGISTIC_MODELS_3


_LOGISTIC_MODELS_3 = [
    ["steady", 1],
    ["steady, no context", 0],
    ["steady, much context", 2.5, 0, 0, 0, -1],
    ["slow swings", 1, 3e-5, 0, 0, -1],
    ["slow swings, no context", 0, 3e-5, 0, 0, -1],
    ["fast swings", 1, 1e-3, 0, 0, -1.5],
    ["fast swings, no context", 0, 1e-3, 0, 0, -1.5],
    ["jumps", 1, 3e-2, 0, 0, -3],
    ["slow drift", 1, 1e-6, 3e-6, 0.3, -1],
    ["slow drift, no context", 0, 1e-6, 3e-6, 0.3, -1],
    ["drift", 1, 1e-5, 3e-5, 0.5, -1.5],
    ["drift, no context", 0, 1e-5, 3e-5, 0.5, -1.5],
    ["fast drift", 1, 1e-4, 3e-4, 0.7, -2.5],
    ["fast drift, no context", 0, 1e-4, 3e-4, 0.7, -2.5],
    ["runs", 1, 1e-3, 1e-2, 2, -5],
    ["short runs", 1, 1e-2, 1e-1, 3, -5],
]


def _networks_3_to_4(policy: dict[str, Any]) -> None:
    """They keep their three members, and their ridge until they next learn."""
    networks = policy["networks"]
    ridge, record, shares = networks.pop("ridge"), networks.pop("record"), networks.pop("blend")["say"]
    networks |= record | {"shares": shares[:3].copy()}
    networks["members"] = [
        {"name": "linear", "hidden": [], "rate": 0.01, "settling": 0.005, "averaged_share": 0.1, "prior": 25},
        {"name": "small", "hidden": [32], "rate": 0.005, "settling": 0.001, "averaged_share": 0.1, "prior": 5},
        {"name": "deep", "hidden": [256, 128], "rate": 0.004, "settling": 0, "averaged_share": 0.03, "decay": 0.03},
    ]
    if not policy["logistic"].get("outcomes"):  # It has learned nothing since format 1, and explores as that did.
        networks |= {"greed": 10, "untried_bonus": 0}
    lowest, span = policy["scale"]["lowest"], policy["scale"]["highest"] - policy["scale"]["lowest"]
    networks["ridge"] = {"share": shares[3:].copy()}
    if ridge["weights"].size and span:
        weights = (ridge["weights"] - lowest * np.eye(1, ridge["weights"].shape[1])) / span
        noise = np.sqrt((0.01 + record["squared_error"]) / (1 + record["tries"])).clip(max=0.1)
        networks["ridge"] |= ridge | {"weights": weights, "bonus": 3 * noise}
    if replay := policy.get("replay"):
        policy["replay"] = replay["effort"] | {"unreplayed": replay["unreplayed"]}


def _handover_3_to_4(policy: dict[str, Any]) -> None:
    """The networks' weight is stored as it stood. One new blend of all members takes the place of two."""
    old = policy.get("handover", {"lead": -4.0, "blend": {"say": [0.5, 0.5]}})
    is_clear, say = old.get("is_on_trial") or old.get("is_predictable"), float(old["blend"]["say"][1])
    weight = max(say if is_clear else float(expit(old["lead"])) * say, 0.02 if old.get("is_on_trial") else 0)
    weight = 0.0 if weight < 0.02 else 1.0 if weight > 0.98 else weight
    policy["handover"] = {name: old[name] for name in ("lead", "is_predictable", "sums") if name in old} | {
        "weight": weight,
        "exploring_weight": 1.0 if is_clear and weight else weight,
        "blend": {"weights": np.array([1 - say, *[say / 3] * 3]), "products": np.zeros((4, 4))},
    }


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
