"""A decision as the caller holds it, and the ids that stand for one."""

import re
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

ArmId = str | int
Arm = ArmId | Mapping[str, Any]

NO_ID = "~none"
"""Stands for a decision that the service must hear nothing of, in whichever process its id ends up."""

# The client's ids and the service's both begin with their bandit.
_NAMES_ITS_BANDIT = re.compile(r"([\w.-]+)(?:~[0-9a-f]{32}|\.[0-9a-f]{43})")


def new_id(bandit: str) -> str:
    """Its first 12 digits are the time, by which the service tells a late reward from one for an unknown decision."""
    return f"{bandit}~{time.time_ns() // 1_000_000:012x}{secrets.token_hex(10)}"


def bandit_in(decision_id: str) -> str | None:
    found = _NAMES_ITS_BANDIT.fullmatch(decision_id)
    return found[1] if found else None


class Slot(NamedTuple):
    arm: ArmId
    propensity: float | None
    """Given the slots before it. None for a fallback."""


@dataclass(frozen=True)
class Decision:
    id: str
    """All that `reward`, `activate` and `void` need."""
    bandit: str
    slate: tuple[Slot, ...]
    source: Literal["policy", "baseline", "fallback"]
    logged: bool = False
    model_version: int | None = None
    probabilities: Mapping[str, float] = field(default_factory=dict)
    """By arm, with `explain`; as are `scores`."""
    scores: Mapping[str, float] = field(default_factory=dict)
    repeat: bool = False
    """It is the unit's sticky decision, given again."""
    because: Mapping[str, Sequence[ArmId]] = field(default_factory=dict)
    """With `explain` and history: for a shown arm, the liked arms that led to it."""

    @property
    def arm(self) -> ArmId:
        return self.slate[0].arm

    @property
    def propensity(self) -> float | None:
        return self.slate[0].propensity

    @property
    def is_fallback(self) -> bool:
        return self.source == "fallback"

    @classmethod
    def _from_reply(cls, bandit: str, reply: Mapping[str, Any]) -> Self:
        slate = tuple(Slot(slot["arm"], slot["propensity"]) for slot in reply.get("slate") or [reply])
        explanation = reply.get("probabilities", {}), reply.get("scores", {}), reply.get("repeat", False)
        made = reply["source"], reply["logged"], reply["model_version"]
        return cls(reply["decision_id"], bandit, slate, *made, *explanation, reply.get("because", {}))

    @classmethod
    def _from_fallback(cls, bandit: str, fallback: Arm | Sequence[Arm], slots: int) -> Self:
        given = [fallback] if isinstance(fallback, str | int | Mapping) else fallback[:slots]
        if any(isinstance(arm, Mapping) and "id" not in arm for arm in given):
            raise ValueError('An arm of the fallback has no "id".')
        arms = [arm["id"] if isinstance(arm, Mapping) else arm for arm in given]
        if not arms:
            raise ValueError("The fallback needs at least one arm.")
        return cls(NO_ID, bandit, tuple(Slot(arm, None) for arm in arms), "fallback")
