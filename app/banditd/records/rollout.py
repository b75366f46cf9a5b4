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
    """Limits on a metric's lift over the baseline, in the metric's own units for each outcome. Give one or both."""

    max_rise: float | None = Field(None, ge=0)
    """How far the metric may rise. For a rate, 0.005 is half a percentage point."""
    max_fall: float | None = Field(None, ge=0)
    """How far it may fall."""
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
    """Steps by which `rollout` rises. New steps start at the first."""

    steps: list[float] = Field(min_length=1, max_length=_MOST_STEPS)
    """The values that `rollout` takes in turn, such as `[0.05, 0.25, 0.9]`. They must rise, from above 0 to at most
    1."""
    min_seconds: float = Field(3600, ge=0, le=_LONGEST_STEP_SECONDS)
    """The least time at each step. The next step also waits until every guardrail is `safe`."""

    @field_validator("steps")
    @classmethod
    def _rising(cls, steps: list[float]) -> list[float]:
        if steps[-1] > 1 or any(earlier >= later for earlier, later in pairwise([0, *steps])):
            raise ValueError("Expected rising shares, above 0 and at most 1, such as [0.05, 0.25, 0.5, 0.9]")
        return steps


class Stop(Record):
    """A guardrail's stop of a bandit."""

    reason: str
    """Which guardrail was breached, and by how much."""
    time: str = Field(json_schema_extra={"format": "date-time"})
    """When the bandit was stopped."""


class Evidence(Record):
    """A metric's lift over the baseline, as a guardrail measures it."""

    value: float | None = None
    """The estimate. It is null until the lift can be measured."""
    low: float | None = None
    """The lower end of its 95% interval."""
    high: float | None = None
    """The upper end."""
    outcomes: int = 0
    """How many outcomes it rests on."""


class RolloutEvent(Record):
    """A change that a ramp, a guardrail or a resumption made to the rollout."""

    kind: Literal["step", "stop", "resume"]
    """What happened."""
    time: str = Field(json_schema_extra={"format": "date-time"})
    """When it happened."""
    rollout: float
    """The share that the policy decided from then on."""
    reason: str
    """Why, in words."""
    evidence: dict[str, Evidence] = {}
    """The lift of each guarded metric at that time."""
