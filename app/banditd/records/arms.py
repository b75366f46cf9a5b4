"""A bandit's own arms, with the rules that they are shown under, and edits of them."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Discriminator, Field, Tag, model_validator

from banditd.records.errors import ID_BRANCH, OBJECT_BRANCH
from banditd.records.fields import ArmId, Condition, DescribedArm, Record, arm_form, unwritten
from banditd.records.objective import MetricName

IMPRESSIONS = "impressions"


def _checked_time(time: object) -> str:
    text = time.isoformat() if isinstance(time, datetime) else time
    try:
        if isinstance(text, str) and datetime.fromisoformat(text).tzinfo:
            return text
    except ValueError:
        pass
    raise ValueError("Expected a time with its zone, such as 2027-01-01T00:00:00Z")


Time = Annotated[str, BeforeValidator(_checked_time)]


def unix_ms(time: str) -> float:
    return 1000 * datetime.fromisoformat(time).timestamp()


class Budget(Record):
    limit: float = Field(ge=0)
    per: Literal["day", "total"] = "total"
    """A day's budget is paced over the day, in UTC."""
    of: MetricName = IMPRESSIONS
    """Impressions, or a metric that rewards report."""

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, fields: object) -> object:
        if not isinstance(fields, (dict, Budget)):
            raise ValueError('Expected an object, such as {"limit": 10000, "per": "day"}')
        of = str(fields.get("of", IMPRESSIONS)) if isinstance(fields, dict) else IMPRESSIONS
        if of != IMPRESSIONS and of.lower().rstrip("s") == "impression":  # As a metric, it would never be spent.
            raise ValueError(f'Write "{IMPRESSIONS}"')
        if isinstance(fields, dict):  # A null clears a part, which then has its default.
            return {name: part for name, part in fields.items() if part is not None or name not in ("per", "of")}
        return fields


class ListedArm(DescribedArm):
    min_share: float | None = unwritten(ge=0, le=1)
    max_share: float | None = unwritten(gt=0, le=1)
    """Both are shares of the decisions in which it is on offer."""
    budget: Budget | None = unwritten()
    starts: Time | None = unwritten()
    ends: Time | None = unwritten()
    enabled: bool | None = unwritten()
    when: Condition | None = unwritten()
    """It is on offer only where each of these features of the context has one of its values."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if (self.min_share or 0) > (self.max_share or 1):
            raise ValueError("Its min_share is above its max_share")
        if not all((self.when or {}).values()):
            raise ValueError('A list in "when" is empty, so it would never be shown. To pause it, set "enabled"')
        if self.starts and self.ends and unix_ms(self.starts) >= unix_ms(self.ends):
            raise ValueError("It ends before it starts")
        return self


Listed = Annotated[Annotated[ArmId, Tag(ID_BRANCH)] | Annotated[ListedArm, Tag(OBJECT_BRANCH)], Discriminator(arm_form)]


class ArmEdit(Record):
    model_config = ConfigDict(json_schema_extra={"examples": [{"upsert": [{"id": "sale", "value": 4}]}]})

    upsert: list[Any] = []
    """Arms as in a bandit's `arms`. One that exists changes only in the fields given, and null clears a field."""
    remove: list[ArmId] = []


class ArmCounts(Record):
    added: int
    changed: int
    removed: int
    arm_count: int
