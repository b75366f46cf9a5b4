"""Guardrails, the ramp, and the record of what they did to a bandit's rollout."""

from itertools import pairwise
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from banditd.records.fields import Record

MOST_EVENTS = 50
_MOST_STEPS = 20
_LONGEST_STEP_SECONDS = 365 * 86400

Direction = Literal["up", "down"]


class Guardrail(Record):
    """Limits on a metric's lift over the baseline, in the metric's own units for each outcome."""

    max_rise: float | None = Field(None, ge=0)
    max_fall: float | None = Field(None, ge=0)
    stop: bool = True
    """Whether a breach stops the bandit. If not, it only raises a finding and holds the ramp."""

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.max_rise is None and self.max_fall is None:
            raise ValueError('Expected "max_rise", "max_fall" or both, as in {"max_rise": 0.005}')
        return self

    @property
    def direction(self) -> Direction | None:
        return "up" if self.max_rise is None else "down" if self.max_fall is None else None


class Ramp(Record):
    steps: list[float] = Field(min_length=1, max_length=_MOST_STEPS)
    """The values that `rollout` takes in turn."""
    min_seconds: float = Field(3600, ge=0, le=_LONGEST_STEP_SECONDS)
    """The least time at each."""

    @field_validator("steps")
    @classmethod
    def _rising(cls, steps: list[float]) -> list[float]:
        if steps[-1] > 1 or any(earlier >= later for earlier, later in pairwise([0, *steps])):
            raise ValueError("Expected rising shares, above 0 and at most 1, such as [0.05, 0.25, 0.5, 0.9]")
        return steps


class Stop(Record):
    reason: str
    time: str = Field(json_schema_extra={"format": "date-time"})


class Evidence(Record):
    """A metric's lift over the baseline, and its interval."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    outcomes: int = 0


class RolloutEvent(Record):
    kind: Literal["step", "stop", "resume"]
    time: str = Field(json_schema_extra={"format": "date-time"})
    rollout: float
    """The share that the policy decided from then on."""
    reason: str
    evidence: dict[str, Evidence] = {}
