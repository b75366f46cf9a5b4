"""What Personalizer's callers send."""

from typing import Any

from pydantic import ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from banditd.records.events import MAX_SLOTS
from banditd.records.fields import Record

FeatureList = list[dict[str, Any]] | None


class Body(Record):
    """Lenient, unlike the service's own: callers were written for another server. A null is an absent field."""

    model_config = ConfigDict(extra="ignore", strict=False, coerce_numbers_to_str=True, alias_generator=to_camel)

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, fields: object) -> object:
        if not isinstance(fields, dict):
            return fields
        spelling = {alias.lower(): alias for field in cls.model_fields.values() if (alias := field.alias)}
        return {spelling.get(name.lower(), name): value for name, value in fields.items() if value is not None}


class Action(Body):
    id: str
    features: FeatureList = None


class Event(Body):
    actions: list[Action] = Field(min_length=1)
    context_features: FeatureList = None
    event_id: str = ""
    defer_activation: bool = False


class Rank(Event):
    excluded_actions: list[str] = []


class Slot(Body):
    id: str
    baseline_action: str
    features: FeatureList = None
    excluded_actions: list[str] = []


class MultiSlotRank(Event):
    slots: list[Slot] = Field(min_length=1, max_length=MAX_SLOTS)


class Reward(Body):
    value: float


class SlotReward(Reward):
    slot_id: str


class MultiSlotReward(Body):
    reward: list[SlotReward] = Field(min_length=1, max_length=MAX_SLOTS)
