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
    """The bandit to ask. Only `default` exists from the start."""
    context: Context | None = None
    """What you know of the visitor. A string or a boolean is a category, and a number is a magnitude on any scale, so
    send a postcode as a string. A list of strings is a set, a list of numbers is a vector, objects may nest, and `null`
    means absent."""
    arms: list[Arm] | None = None
    """The arms on offer, each once. They replace the bandit's list for this request, and keep the rules that it lists
    for them."""
    decision_id: str | None = Field(None, min_length=1)
    """An id of your own, which makes a retry safe. Until the window closes, the same request gets the first logged
    answer again, and a different one gets `decision_id_in_use`. An id that looks like one of the service's is
    refused."""
    explain: bool = False
    """Add `probabilities`, `scores` and `because` to the answer."""
    slots: int | None = Field(None, ge=1)
    """How many places to fill with different arms, up to 32. The answer then has a `slate`."""
    exclude: list[list[ArmId]] | None = None
    """For each slot, the arms that may not fill it, as in `[["a"], [], ["a", "b"]]`."""
    slot_names: list[str] | None = None
    """A name for each slot, which a reward may use in place of its number."""
    deferred: bool = False
    """Set it if the decision may never be shown. It then counts only after `/activate` or a reward."""
    baseline: Annotated[ArmId | list[ArmId], one_error("Expected an arm id, or a list of them")] | None = None
    """The arm that your present logic would show; for a slate, a list. It is required while the bandit's `rollout` is
    below 1 or the bandit is stopped. The other arms complete a short list, in the order offered."""
    rollout_key: Key | None = None
    """Requests with the same key, such as a user's id, fall on the same side of a rollout. The default is `unit`. With
    neither, the side is drawn for each request."""
    unit: Key | None = None
    """Whom the decision is for, such as a user's id. Sticky decisions, caps and history go by it, and rewards may name
    it. It is logged, and is never a feature."""
    where: Filter | None = None
    """Offer only the arms whose features pass every test, as in `{"category": ["shoes", "hats"], "price": {"max":
    50}}`. A list allows any of its values. Name a nested feature with dots."""
    without: list[ArmId] | None = None
    """Arms to leave off the offer."""
    max_per: dict[str, Annotated[int, Field(ge=1)]] | None = Field(None, max_length=16)
    """The most slots that may share a `campaign` or a value of a feature, as in `{"campaign": 1, "genres": 2}`. A
    feature that no listed arm has is refused."""
    similar_to: list[ArmId] | None = Field(None, max_length=200)
    """With `history`: arms to treat as liked for this request, such as the product on the page. They are not on offer
    themselves."""

    @property
    def left_out(self) -> list[ArmId]:
        return [*(self.without or ()), *(self.similar_to or ())]

    @property
    def baseline_ids(self) -> list[str]:
        arms = self.baseline if isinstance(self.baseline, list) else [self.baseline]
        return [str(arm) for arm in arms if arm is not None][: self.slots or 1]


class PreviewRequest(Record):
    context: Context | None = None
    """As in `/decide`."""
    arms: list[Arm] | None = None
    """As in `/decide`."""
    unit: Key | None = None
    """As in `/decide`."""
    similar_to: list[ArmId] | None = Field(None, max_length=200)
    """As in `/decide`."""


class Placed(TypedDict):
    """One filled place of a slate."""

    arm: str | int
    """The id of the arm to show there."""
    propensity: float
    """The arm's chance, given what filled the slots before it."""


class DecideReply(TypedDict):
    decision_id: str
    """What `/reward` needs. Treat it as opaque."""
    arm: str | int
    """The id of the arm to show, as it was sent. For a slate, that of the first slot."""
    propensity: float
    """The probability with which that arm was drawn, over both sides of a rollout."""
    model_version: int
    """Which model chose. It is 0 before any learning."""
    logged: bool
    """Whether the store has committed the decision. If not, the store was slow, full or down. Show the arm anyway; its
    reward may be refused."""
    source: Literal["policy", "baseline"]
    """Which side of the rollout chose."""
    repeat: NotRequired[bool]
    """With `unit`: whether this is its sticky decision again."""
    slate: NotRequired[list[Placed]]
    """With `slots`: the places in order. It ends early when no arm is left."""
    probabilities: NotRequired[dict[str, float]]
    """With `explain`: each arm's chance. A repeat has none."""
    scores: NotRequired[dict[str, float]]
    """With `explain`: the policy's rating of each arm."""
    because: NotRequired[dict[str, list[str]]]
    """With `explain` and `history`: for each shown arm, up to three of the unit's likes that speak for it."""


class FeedbackRequest(Record):
    """Something that became of a decision."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"decision_id": "paste the id from /decide"}]})

    decision_id: str = Field(min_length=1)
    """The id that `/decide` gave."""
    bandit: str | None = None
    """The bandit's name. A decision id of your own needs it, even for `default`, and so does one that a client made."""


class RewardRequest(FeedbackRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"decision_id": "paste the id from /decide", "reward": 1}]}
    )

    decision_id: str = Field("", min_length=1)
    """The id that `/decide` gave. Send either this or `unit`."""
    unit: Key | None = None
    """In place of `decision_id`, with `bandit`. The reward goes to the unit's latest open decision that was seen, or to
    its latest open one if none was."""
    reward: float | None = None
    """Any finite number, where higher is better. Send either this or `metrics`."""
    metrics: dict[MetricName, float] | None = Field(None, min_length=1)
    """Several named numbers, as in `{"purchase": 1, "revenue": 59}`. The bandit's `objective` weighs them. A plain
    reward is the metric named `reward`."""
    reward_id: str | None = Field(None, min_length=1)
    """Makes a retry safe. A second reward with this id is a duplicate: for the same slot, or if sent by `unit`, for any
    of its decisions. Without it, a reward that is summed or sent by `unit` can count twice."""
    slot: Annotated[int | str, one_error("Expected a slot's number or name")] | None = None
    """The slot that earned it: its number, from 0, or its name. A slate needs `slot`, `arm` or `after`, except for a
    metric of the whole page, such as an unsubscribe."""
    arm: ArmId | None = None
    """The arm that earned it. With `unit`, only a decision that showed this arm takes the reward."""
    after: MetricName | None = None
    """With `unit`: only a decision that has had this metric above 0 takes the reward. With `"click"`, a purchase goes
    to the ad that was clicked."""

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
    """The slots that were seen, counted from 0. The default is all. Later calls add to them."""


class VoidRequest(FeedbackRequest):
    pass


class EventRequest(Record):
    """Something that a unit did with an arm, outside any decision."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"bandit": "home", "unit": "u1", "arm": "sale"}]})

    bandit: str = DEFAULT_BANDIT
    """The bandit. It needs `history`, or a cap on a metric."""
    unit: Key
    """Who did it."""
    arm: ArmId
    """With which arm. It need not be listed yet."""
    reward: float | None = None
    """Above 0 is a like. It is 1 if neither this nor `metrics` is sent."""
    metrics: dict[MetricName, float] | None = Field(None, min_length=1, max_length=MAX_METRICS)
    """In place of `reward`: several named numbers, as in `/reward`."""
    time: Time | None = None
    """When it happened, in ISO 8601 with a zone. The default is now, and a time in the future counts as now."""
    event_id: str | None = Field(None, min_length=1)
    """Makes a retry safe. A second event of this unit and arm with this id is a duplicate."""
    context: Context | None = None
    """As in `/decide`. The default is that of the unit's latest decision."""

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
    """`accepted`: the store has committed it. `duplicate`: it came before, and changed nothing. `unmatched`: a reward
    by `unit` found no open decision, and was dropped."""
    clipped: NotRequired[bool]
    """True if the reward is outside `reward_range`. It is logged as sent, and clipped for learning. Under `sum` or
    `max` the combined reward is clipped later, so this cannot tell."""
