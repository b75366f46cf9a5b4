"""A bandit's configuration."""

import math
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import ConfigDict, Field, field_validator

from banditd.records.arms import Campaign, Cap, Listed
from banditd.records.events import Rule
from banditd.records.fields import Record, one_error
from banditd.records.objective import PLAIN_OBJECTIVE, MetricName
from banditd.records.rollout import Direction, Guardrail, Ramp, RolloutEvent, Stop

DEFAULT_POLICY = "auto"
MODEL_SETTINGS = ("policy", "reward_range", "objective")
"""What a model has learned holds only under the values of these that it learned under."""
SERVICE_FIELDS: tuple[str, ...] = ("stopped", "ramping", "rollout_events")
"""Only the service itself changes these. PUT and PATCH leave them as they are."""
LONGEST_WINDOW_SECONDS = 90 * 86400
_LONGEST_STICKY_SECONDS = 3650 * 86400
_UNIT_SECONDS = 365 * 86400
# Squares and sums of rewards must stay finite in float32 models.
_LARGEST_REWARD = 1e12


class PolicyChoice(Record):
    """A policy's name, with its parameters beside it, as in `{"name": "linucb", "alpha": 0.5}`."""

    model_config = ConfigDict(extra="allow")

    name: str = DEFAULT_POLICY
    """Which policy. Keep the default unless you have measured a better one."""


class Feedback(Record):
    """How rewards are collected. A decision keeps the rules under which it was made."""

    on_silence: Annotated[Literal["ignore"] | float, one_error('Expected "ignore" or a finite number')] = "ignore"
    """The reward of a decision that gets none. Give a number, usually 0, if you send only successes. Keep `"ignore"` if
    you send every reward, zeros too."""
    window_seconds: float = Field(600, gt=0, le=LONGEST_WINDOW_SECONDS)
    """The window: how long after a decision its rewards may arrive. The most is 90 days."""
    aggregate: Literal["first", "sum", "max"] = "first"
    """How several rewards for one slot combine. Under `first`, each later one is a duplicate."""

    @property
    def window_ms(self) -> int:
        return math.ceil(self.window_seconds * 1000)


class BanditConfig(Record):
    """A bandit's settings. Each is optional."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"arms": ["sale", "new"], "feedback": {"on_silence": 0}}]}
    )

    arms: list[Listed] = []
    """The arms of requests that bring none."""
    policy: PolicyChoice = PolicyChoice()
    """The algorithm that predicts rewards and decides how much to explore."""
    min_exploration: float = Field(0.002, ge=0, le=1)
    """The share of decisions made at random, so that every offered arm keeps a chance."""
    reward_range: list[float] = Field([0, 1], min_length=2, max_length=2)
    """The lowest and highest reward, within ±1e12. Rewards outside it are clipped for learning."""
    feedback: Feedback = Feedback()
    """How long rewards may take, how several combine, and what it means if none comes."""
    reward_activates: bool = True
    """Whether a reward makes a deferred decision count, as `/activate` does. If `/activate` has named slots, a reward
    activates its own slot alone."""
    rollout: float = Field(1, ge=0, le=1)
    """The share of requests that the policy decides. The rest get their `baseline`. The bandit learns from both
    sides."""
    public_reward: float | None = None
    """The one reward that a browser may post with no key, once for each slot. It needs a decision id that the service
    made, and may activate that decision too."""
    sticky_seconds: float = Field(0, ge=0, le=_LONGEST_STICKY_SECONDS)
    """For this long after a decision for a `unit`, that unit gets the same arm again."""
    objective: dict[MetricName, float] = PLAIN_OBJECTIVE
    """The weight of each metric in the sum that the bandit learns to raise, as in `{"revenue": 1, "unsubscribe": -20}`.
    `reward_range` must cover the sum."""
    metrics: list[MetricName] = []
    """The names of the metrics that it keeps besides `reward`. A name joins the list when it is first reported. To drop
    one, send the list without it."""
    shortlist: int | None = Field(None, ge=2)
    """How many of the bandit's own arms a decision chooses among. By default it is all of them up to 1,000, and 40
    beyond that or with `history`."""
    history: bool = False
    """Whether it recommends from what each `unit` has liked, going by its events and rewards."""
    timezone: str = "UTC"
    """Where the days and months of budgets and totals begin, as in `Europe/Paris`."""
    caps: list[Cap] = Field([], max_length=16)
    """How often one `unit` may be shown an arm, a campaign, or arms that share a feature."""
    campaigns: list[Campaign] = Field([], max_length=5000)
    """Budgets and dates that several arms share."""
    goal: Literal["earn", "decide"] = "earn"
    """`earn` drops a worse arm long before there is proof. `decide` splits traffic among the arms that might still be
    best until one is proven, and then earns."""
    min_effect: float = Field(0.1, ge=0, le=1)
    """Under `decide`, the test also ends once the arms are shown to differ by less than this share of the leader's
    reward."""
    guardrails: dict[MetricName, Guardrail] = {}
    """For each metric named, how far the policy may move it from the baseline's level, as in `{"unsubscribe":
    {"max_rise": 0.005}}`."""
    ramp: Ramp | None = None
    """Raises `rollout` step by step, while the guardrails hold."""
    stopped: Stop | None = None
    """Set while a guardrail has stopped the bandit. Every request then gets its baseline, until `POST
    /bandits/{name}/resume`."""
    ramping: bool = False
    """Whether the ramp has a step left to take. Your own change of `rollout` ends that."""
    rollout_events: list[RolloutEvent] = []
    """The latest 50 steps, stops and resumptions, oldest first."""

    @field_validator("timezone")
    @classmethod
    def _is_known(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError('Expected the name of a time zone, such as "Europe/Paris"') from None
        return name

    @field_validator("campaigns")
    @classmethod
    def _each_once(cls, campaigns: list[Campaign]) -> list[Campaign]:
        if len({str(each.id) for each in campaigns} - {""}) < len(campaigns):
            raise ValueError("Each needs an id of its own")
        return campaigns

    @field_validator("policy", mode="before")
    @classmethod
    def _not_a_bare_name(cls, policy: object) -> object:
        if isinstance(policy, str):
            raise ValueError('Expected an object, such as {"name": "auto"}')
        return policy

    @field_validator("reward_range")
    @classmethod
    def _ordered(cls, bounds: list[float]) -> list[float]:
        if not -_LARGEST_REWARD <= bounds[0] < bounds[1] <= _LARGEST_REWARD:
            raise ValueError(f"Expected [low, high] with low below high, both within ±{_LARGEST_REWARD:g}")
        return bounds

    @field_validator("objective")
    @classmethod
    def _weighs_something(cls, objective: dict[str, float]) -> dict[str, float]:
        if not any(objective.values()) or max(map(abs, objective.values())) > _LARGEST_REWARD:
            raise ValueError(f'Expected weights such as {{"revenue": 1}}, not all 0 and within ±{_LARGEST_REWARD:g}')
        return objective

    @property
    def directions(self) -> dict[str, Direction]:
        """Which way is good, for each metric of which that is known. The objective outranks a guardrail."""
        guarded = {name: way for name, guardrail in self.guardrails.items() if (way := guardrail.direction)}
        return guarded | {name: "up" if weight > 0 else "down" for name, weight in self.objective.items() if weight}

    @property
    def keep_ms(self) -> int:
        """How long a unit's record outlasts the last thing in it."""
        return max([self.sticky_ms, *(math.ceil(1000 * (cap.seconds or _UNIT_SECONDS)) for cap in self.caps)])

    @property
    def reads_units(self) -> bool:
        """Whether an offer depends on its unit's record."""
        return self.history or bool(self.caps)

    @property
    def sticky_ms(self) -> int:
        return math.ceil(1000 * self.sticky_seconds)

    @property
    def rule(self) -> Rule:
        on_silence = self.feedback.on_silence
        silence = None if on_silence == "ignore" else on_silence
        weighed = {name for name, weight in self.objective.items() if weight}
        awaited = () if self.objective == PLAIN_OBJECTIVE else tuple(sorted(weighed))
        return Rule(silence, self.feedback.aggregate, self.reward_activates, awaited)

    def as_served(self) -> "BanditConfig":
        """A stop is served as a rollout of 0."""
        return self.model_copy(update={"rollout": 0.0}) if self.stopped else self

    def under(self, model_settings: dict[str, Any]) -> "BanditConfig":
        """A copy with a model's own `MODEL_SETTINGS`."""
        theirs = BanditConfig.from_fields(model_settings)
        return self.model_copy(update={name: getattr(theirs, name) for name in MODEL_SETTINGS})

    def clips(self, reward: float) -> bool:
        return not self.reward_range[0] <= reward <= self.reward_range[1]

    def patched(self, changes: dict[str, Any]) -> "BanditConfig":
        """A copy with only the given fields changed, inside `feedback` and `policy` too."""
        fields = self.model_dump()
        merged = fields | changes
        if isinstance(feedback := changes.get("feedback"), dict):
            merged["feedback"] = fields["feedback"] | feedback
        policy = changes.get("policy")
        if isinstance(policy, dict) and policy.get("name", self.policy.name) == self.policy.name:
            merged["policy"] = fields["policy"] | policy
        return BanditConfig.from_fields(merged)
