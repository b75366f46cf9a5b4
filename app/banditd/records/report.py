"""What a bandit has learned, as GET /bandits/{name}/report and `banditd report` give it."""

from datetime import date, datetime
from typing import Any, Literal, NamedTuple

from typing_extensions import TypedDict

from banditd.records.rollout import Direction

OBJECTIVE, WORTH = "objective", "worth"
MOST_ARMS = 10_000


class Question(NamedTuple):
    by: str | None = None
    since: int | None = None
    """In milliseconds, on the clock of the outcomes."""
    metric: str | None = None
    arm: str | None = None
    """Only this arm and those that were on offer with it."""
    limit: int = MOST_ARMS
    direction: Direction | None = None
    """Which way `metric` is good, if that is known."""


class GroupQuestion(NamedTuple):
    group: str
    """`campaign`, `arm` or a feature of the arms."""
    since: int | date | None = None
    until: int | date | None = None
    """Each is in Unix milliseconds, or a day, which stands for its start in the bandit's zone."""


class GroupTotals(TypedDict):
    group: str | None
    """Null for the arms that are in none."""
    showings: int
    totals: dict[str, float]
    """Of each metric, unclipped."""


class GroupReport(TypedDict):
    group: str
    since: datetime | None
    until: datetime | None
    """It covers the decisions made from `since` up to `until`. Both are rounded to the periods that are kept."""
    metrics: list[str]
    groups: list[GroupTotals]
    """The most shown first."""


class Interval(TypedDict):
    value: float
    low: float
    high: float


class ArmReport(TypedDict):
    arm: str
    shown: int
    mean: float
    """What it earned where the policy chose to show it, which flatters it."""
    if_always_shown: Interval | None
    """Over all the decisions that offered it, with a 95% interval. Null without propensities for a first slot."""
    too_little_data: bool
    """The `value` of `if_always_shown` is mostly luck."""
    chance_best: float | None
    """A belief, not a proof: how likely it is to be the best of the arms that were on offer with it."""


class Group(TypedDict):
    """Arms that were on offer together."""

    arms: list[str]
    outcomes: int
    best_arm: str | None


class Segment(TypedDict):
    segment: str
    outcomes: int
    best_arm: str | None
    arms: list[ArmReport]


class Importance(TypedDict):
    feature: str
    value: float
    """The reward of an outcome that would be lost by not knowing it. 0 until the data show that it matters."""


class Feature(TypedDict):
    name: str
    kind: Literal["category", "number"]


class Report(TypedDict):
    metric: str
    metrics: list[str]
    """Those that may be asked for."""
    direction: Direction | None
    """Which way the metric is good. Where that is not known, the best arm is only the highest."""
    outcomes: int
    since: datetime | None
    segments_since: datetime | None
    """Where the span that it covers begins. Segments and importance have a span of their own."""
    arm_count: int
    arms: list[ArmReport]
    """The most shown first."""
    best_arm: str | None
    """It has been shown to beat every other arm, in the decisions that offered both."""
    groups: list[Group]
    segments: list[Segment]
    importance: list[Importance]
    features: list[Feature]
    """Those that `by` may name."""
    example_context: dict[str, Any]


class Experiment(TypedDict):
    """Under `goal: decide`."""

    state: Literal["running", "proven", "too_close"]
    arms: list[str]
    contenders: list[str]
    """Those that may still be the best, the leader first."""
    best_arm: str | None
    outcomes: int
    outcomes_needed: int | None
    """About how many more, if the arms go on as they have."""
    verdict: str


class Influence(TypedDict):
    feature: str
    value: float
    """What it adds to the best arm's predicted lead over its closest rivals."""


class Preview(TypedDict):
    model_version: int
    probabilities: dict[str, float]
    """The policy's own, whatever the rollout."""
    scores: dict[str, float]
    influences: list[Influence]
    """The largest in size first."""
    because: dict[str, list[str]]
    """With history: for each arm, the likes that speak for it most."""
