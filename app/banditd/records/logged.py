"""A decision joined with its reward: what export writes, and what evaluation and import read."""

from datetime import datetime
from typing import Any, Literal

import msgspec

from banditd.records.objective import PLAIN, value_of

FORMAT = 1


class LoggedArm(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    id: str | int
    features: dict[str, Any] | list[Any] | None = None


class LoggedOutcome(msgspec.Struct, omit_defaults=True, kw_only=True):
    """One slot of one decision. A log from elsewhere may lack every field that has a default."""

    format: int
    id: str | None = None
    """The decision's. The slots of a slate share it."""
    time: datetime | None = None
    context: dict[str, Any] | list[Any] | None = None
    arms: list[str | int | LoggedArm]
    """Those that could have filled this slot, given the slots before it."""
    arm: str | int
    propensity: float | None = None
    """Given the slots before this one."""
    reward: float
    """Before any clipping. With `metrics`, it is their weighted sum under the bandit's objective."""
    slot: int = 0
    model_version: int | None = None
    probabilities: list[float] | None = None
    """Of each of `arms`."""
    source: Literal["policy", "baseline"] | None = None
    baseline: str | int | None = None
    origin: str | None = None
    """Tells which bandit, and which generation of it, made the decision."""
    unit: str | int | None = None
    metrics: dict[str, float] | None = None
    """Those that came. Without them, `reward` is the one metric."""

    def worth(self, objective: dict[str, float], silence: float | None = None) -> float:
        return value_of({PLAIN: self.reward} if self.metrics is None else self.metrics, objective, silence)
