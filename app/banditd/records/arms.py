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
    """The most that an arm or a campaign may spend. Once that is spent, it is off the offer."""

    limit: float = Field(ge=0)
    """The most that may be spent in each period."""
    per: Literal["day", "month", "total"] = "total"
    """The period. Days and months begin at midnight in the bandit's `timezone`."""
    of: MetricName = IMPRESSIONS
    """What is counted: `impressions`; `showings`, which counts sticky repeats too; or a metric that rewards report,
    such as `usd`. Case matters."""
    pace: bool | None = unwritten()
    """`true` spreads it evenly over its period. A daily budget is always paced, and a paced total needs `ends`."""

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
    """Rules that several arms share. An arm is on offer only while its own rules and its campaign's allow it."""

    id: ArmId
    """The name that its arms give as their `campaign`."""
    budget: Budget | None = unwritten()
    """The most that its arms may spend together."""
    starts: Time | None = unwritten()
    """Its arms are off the offer before this time. Give a zone, as in `2027-01-01T00:00:00Z`."""
    ends: Time | None = unwritten()
    """Its arms are off the offer from this time on."""
    enabled: bool | None = unwritten()
    """`false` pauses all its arms."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        _check_flight(self.budget, self.starts, self.ends)
        return self


class Cap(Record):
    """A limit on what one unit is shown. A request with no `unit` is not capped."""

    limit: int = Field(ge=1, le=1000)
    """The count at which arms go off the offer for the unit."""
    seconds: float | None = unwritten(gt=0, le=3650 * 86400)
    """The count covers any span of this length. Without it, the cap holds until 365 days after the unit's last
    count."""
    by: str = Field(BY_ARM, min_length=1)
    """What has a count of its own: each `arm`, each `campaign`, or each value of the arm feature named here. An arm
    that lacks it is not capped."""
    of: MetricName = SHOWINGS
    """What is counted: `showings`, or a metric, which counts each time that it comes above 0."""

    @model_validator(mode="after")
    def _as_meant(self) -> Self:
        if self.of != SHOWINGS and (is_spelling_of(self.of, SHOWINGS) or is_spelling_of(self.of, IMPRESSIONS)):
            raise ValueError(f'Write "{SHOWINGS}", or leave "of" out')
        return self


class ListedArm(DescribedArm):
    """An arm in a bandit's own list, which may have rules."""

    campaign: ArmId | None = unwritten()
    """The id of its campaign. A campaign that is not listed is only a label."""
    min_share: float | None = unwritten(ge=0, le=1)
    """The least share that it gets of the decisions in which it is on offer."""
    max_share: float | None = unwritten(gt=0, le=1)
    """The greatest share that it gets of those decisions."""
    budget: Budget | None = unwritten()
    """The most that it may spend."""
    starts: Time | None = unwritten()
    """It is off the offer before this time. Give a zone, as in `2027-01-01T00:00:00Z`."""
    ends: Time | None = unwritten()
    """It is off the offer from this time on."""
    enabled: bool | None = unwritten()
    """`false` pauses it."""
    when: Condition | None = unwritten()
    """With `{"country": ["FR", "BE"]}`, it is on offer only where the context's `country` is one of these. Every
    feature named must match. Name a nested one with dots."""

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
    """Arms to add or change, as in a bandit's `arms`. An existing arm changes only in the fields given, also inside
    `budget`; `features` is replaced whole, and `null` clears a field. Add `"set_spent": 120` to correct what its budget
    has spent in this period."""
    update: list[Any] = []
    """As `upsert`, but an arm that is not listed gets `unknown_arm`, and is not added."""
    remove: list[ArmId] = []
    """The ids of arms to remove."""


class CampaignEdit(Record):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"upsert": [{"id": "spring", "budget": {"limit": 300}}]}]}
    )

    upsert: list[Any] = []
    """Campaigns to add or change, as in a bandit's `campaigns`. An existing one changes only in the fields given, and
    `null` clears a field. `set_spent` corrects what its budget has spent in this period."""
    remove: list[ArmId] = []
    """The ids of campaigns to remove. Their arms stay on offer, free of the campaign's budget and dates."""


class CampaignCounts(Record):
    added: int
    """How many campaigns are new."""
    changed: int
    """How many were changed."""
    removed: int
    """How many were removed."""
    campaign_count: int
    """How many the bandit lists after the edit."""


class ArmCounts(Record):
    added: int
    """How many arms are new."""
    changed: int
    """How many were changed."""
    removed: int
    """How many were removed."""
    arm_count: int
    """How many the bandit lists after the edit."""
