"""The bodies of /decide, /reward, /activate and /void, and their answers."""

from typing import Annotated, Literal, NotRequired, Self

from pydantic import ConfigDict, Field, model_validator
from typing_extensions import TypedDict

from banditd.records.arms import Time, unix_ms
from banditd.records.fields import DEFAULT_BANDIT, Arm, ArmId, Context, Filter, Key, Record, one_error
from banditd.records.objective import MAX_METRICS, PLAIN, MetricName, Metrics


class DecideRequest(Record):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"bandit": "home", "context": {"country": "FR", "age": 31}}]}
    )

    bandit: str = DEFAULT_BANDIT
    context: Context | None = None
    """What you know of the visitor. Strings are categories and numbers are magnitudes; scale nothing."""
    arms: list[Arm] | None = None
    """The arms on offer. They replace the bandit's list for this request."""
    decision_id: str | None = Field(None, min_length=1)
    """An id of your own. A retry under it gets the first answer."""
    explain: bool = False
    """Add each arm's probability and score to the answer."""
    slots: int | None = Field(None, ge=1)
    """How many places to fill with different arms. The answer then has a `slate`."""
    exclude: list[list[ArmId]] | None = None
    """For each slot, the arms that may not fill it."""
    slot_names: list[str] | None = None
    """Names by which a reward may refer to the slots."""
    deferred: bool = False
    """It may never be shown, so it counts only after /activate or a reward."""
    baseline: Annotated[ArmId | list[ArmId], one_error("Expected an arm id, or a list of them")] | None = None
    """What your present logic would show. Required while the bandit's `rollout` is below 1."""
    rollout_key: Key | None = None
    """Such as a user's id. Requests with the same key fall on the same side of a rollout."""
    unit: Key | None = None
    """Whom the decision is for, such as a user's id. Rewards may name it, and it stands in for `rollout_key`."""
    where: Filter | None = None
    """Only arms in which each of these features has one of its values, is within its range, or has `all`."""
    without: list[ArmId] | None = None
    """Arms that are not on offer this time."""
    max_per: dict[str, Annotated[int, Field(ge=1)]] | None = Field(None, max_length=16)
    """The most slots that may share a `campaign`, or a value of a feature."""
    similar_to: list[ArmId] | None = Field(None, max_length=200)
    """With `history`: arms to recommend from, such as the product on the page. They are not on offer themselves."""

    @property
    def left_out(self) -> list[ArmId]:
        return [*(self.without or ()), *(self.similar_to or ())]

    @property
    def baseline_ids(self) -> list[str]:
        arms = self.baseline if isinstance(self.baseline, list) else [self.baseline]
        return [str(arm) for arm in arms if arm is not None][: self.slots or 1]


class Placed(TypedDict):
    arm: str | int
    propensity: float


class DecideReply(TypedDict):
    decision_id: str
    arm: str | int
    propensity: float
    model_version: int
    logged: bool
    source: Literal["policy", "baseline"]
    repeat: NotRequired[bool]
    slate: NotRequired[list[Placed]]
    probabilities: NotRequired[dict[str, float]]
    scores: NotRequired[dict[str, float]]
    because: NotRequired[dict[str, list[str]]]


class FeedbackRequest(Record):
    """Something that became of a decision."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"decision_id": "paste the id from /decide"}]})

    decision_id: str = Field(min_length=1)
    bandit: str | None = None
    """Needed only, and always, with a decision id of your own."""


class RewardRequest(FeedbackRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"decision_id": "paste the id from /decide", "reward": 1}]}
    )

    decision_id: str = Field("", min_length=1)
    unit: Key | None = None
    """In place of `decision_id`: the reward goes to this unit's latest open decision in `bandit`."""
    reward: float | None = None
    metrics: dict[MetricName, float] | None = Field(None, min_length=1)
    """In place of `reward`: several named numbers, which the bandit's `objective` weighs."""
    reward_id: str | None = Field(None, min_length=1)
    """Makes a retry safe when rewards are summed."""
    slot: Annotated[int | str, one_error("Expected a slot's number or name")] | None = None
    """The slot that earned it: its number, from 0, or its name. A slate needs this or `arm`."""
    arm: ArmId | None = None
    """The arm that earned it."""
    after: MetricName | None = None
    """With `unit`: it goes to the latest decision that has had this metric, such as a click."""

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if bool(self.decision_id) == (self.unit is not None):
            raise ValueError('Send either "decision_id" or "unit"')
        if (self.reward is None) == (self.metrics is None):
            raise ValueError('Send either "reward" or "metrics"')
        if self.after is not None and self.decision_id:
            raise ValueError('"after" chooses among a unit\'s decisions, so send it with "unit"')
        return self

    @property
    def values(self) -> Metrics:
        return self.metrics or {PLAIN: self.reward or 0.0}


class ActivateRequest(FeedbackRequest):
    slots: list[int] | None = None
    """The slots that were seen, from 0. All, if absent."""


class VoidRequest(FeedbackRequest):
    pass


class EventRequest(Record):
    """Something that a unit did with an arm, outside any decision."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"bandit": "home", "unit": "u1", "arm": "sale"}]})

    bandit: str = DEFAULT_BANDIT
    unit: Key
    arm: ArmId
    reward: float | None = None
    """Above 0 is a like. It is 1 if neither this nor `metrics` is sent."""
    metrics: dict[MetricName, float] | None = Field(None, min_length=1, max_length=MAX_METRICS)
    time: Time | None = None
    """When it happened, if that was not just now."""
    event_id: str | None = Field(None, min_length=1)
    """Makes a retry safe. It need differ only among one unit's events with one arm."""
    context: Context | None = None
    """As in /decide. By default, that of the unit's latest decision."""

    @model_validator(mode="after")
    def _is_clear(self) -> Self:
        if self.reward is not None and self.metrics is not None:
            raise ValueError('Send either "reward" or "metrics"')
        if "" in (self.unit, self.arm):
            raise ValueError('"unit" is empty' if self.arm != "" else '"arm" is empty')
        return self

    @property
    def values(self) -> Metrics:
        return self.metrics or {PLAIN: 1.0 if self.reward is None else self.reward}

    @property
    def unix_ms(self) -> int | None:
        return None if self.time is None else max(int(unix_ms(self.time)), 1)


class FeedbackReply(TypedDict):
    status: Literal["accepted", "duplicate", "unmatched"]
    clipped: NotRequired[bool]
