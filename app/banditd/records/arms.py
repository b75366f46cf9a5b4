"""A bandit's own arms, with the rules that they are shown under, and edits of them."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Discriminator, Field, Tag, model_validator

from banditd.records.errors import ID_BRANCH, OBJECT_BRANCH
from banditd.records.fields import ArmId, Condition, DescribedArm, Record, arm_form, unwritten
from banditd.records.objective import MetricName

IMPRESSIONS, SHOWINGS = "impressions", "showings"
BY_ARM, BY_CAMPAIGN = "arm", "campaign"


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


def is_spelling_of(name: str, count: str) -> bool:
    """Taken for a metric, such a name would never be counted."""
    return name.lower().rstrip("s") == count.rstrip("s")


class Budget(Record):
    limit: float = Field(ge=0)
    per: Literal["day", "month", "total"] = "total"
    """Days and months are those of the bandit's `timezone`."""
    of: MetricName = IMPRESSIONS
    """`impressions`; `showings`, which counts sticky repeats too; or a metric that rewards report."""
    pace: bool | None = unwritten()
    """Spread it evenly up to its end. A daily one is always paced."""

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, fields: object) -> object:
        if not isinstance(fields, (dict, Budget)):
            raise ValueError('Expected an object, such as {"limit": 10000, "per": "day"}')
        of = str(fields.get("of", IMPRESSIONS)) if isinstance(fields, dict) else IMPRESSIONS
        for count in IMPRESSIONS, SHOWINGS:
            if of != count and is_spelling_of(of, count):
                raise ValueError(f'Write "{count}"')
        if isinstance(fields, dict):  # A null clears a part, which then has its default.
            return {name: part for name, part in fields.items() if part is not None or name not in ("per", "of")}
        return fields


def _check_flight(budget: Budget | None, starts: str | None, ends: str | None) -> None:
    if starts and ends and unix_ms(starts) >= unix_ms(ends):
        raise ValueError("It ends before it starts")
    if budget and budget.pace and budget.per == "total" and not ends:
        raise ValueError('A total budget is paced up to its end, so give it "ends"')


class Campaign(Record):
    """Rules that its arms share."""

    id: ArmId
    budget: Budget | None = unwritten()
    starts: Time | None = unwritten()
    ends: Time | None = unwritten()
    enabled: bool | None = unwritten()

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        _check_flight(self.budget, self.starts, self.ends)
        return self


class Cap(Record):
    """Takes arms off the offer for one unit."""

    limit: int = Field(ge=1, le=1000)
    seconds: float | None = unwritten(gt=0, le=3650 * 86400)
    """Within any span of this length. Without it, the cap holds for as long as the unit's record does."""
    by: str = Field(BY_ARM, min_length=1)
    """`arm`, `campaign` or a feature of the arms. An arm that lacks it is not capped."""
    of: MetricName = SHOWINGS
    """`showings`, or a metric, which counts each time that it comes above 0."""

    @model_validator(mode="after")
    def _as_meant(self) -> Self:
        if self.of != SHOWINGS and (is_spelling_of(self.of, SHOWINGS) or is_spelling_of(self.of, IMPRESSIONS)):
            raise ValueError(f'Write "{SHOWINGS}", or leave "of" out')
        return self


class ListedArm(DescribedArm):
    campaign: ArmId | None = unwritten()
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
        if self.campaign == "":
            raise ValueError("Its campaign is empty. Use null for none")
        _check_flight(self.budget, self.starts, self.ends)
        return self


Listed = Annotated[Annotated[ArmId, Tag(ID_BRANCH)] | Annotated[ListedArm, Tag(OBJECT_BRANCH)], Discriminator(arm_form)]


class ArmEdit(Record):
    model_config = ConfigDict(json_schema_extra={"examples": [{"upsert": [{"id": "sale", "value": 4}]}]})

    upsert: list[Any] = []
    """Arms as in a bandit's `arms`. One that exists changes only in the fields given, and null clears a field.
    `set_spent` corrects what its budget has spent."""
    update: list[Any] = []
    """As `upsert`, but an arm that is not listed is an error, and is not added."""
    remove: list[ArmId] = []


class CampaignEdit(Record):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"upsert": [{"id": "spring", "budget": {"limit": 300}}]}]}
    )

    upsert: list[Any] = []
    """Each has an `id`, and any of `budget`, `starts`, `ends`, `enabled` and `set_spent`. They merge as arms do."""
    remove: list[ArmId] = []


class CampaignCounts(Record):
    added: int
    changed: int
    removed: int
    campaign_count: int


class ArmCounts(Record):
    added: int
    changed: int
    removed: int
    arm_count: int
