"""What a bandit has learned, as GET /bandits/{name}/report and `banditd report` give it.

The command also reads the reports of earlier releases, which lack the fields that are not required.
"""

from datetime import date, datetime
from typing import Any, Literal, NamedTuple, NotRequired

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
    """The totals of one campaign, one arm, or one value of a feature."""

    group: str | None
    """Which one. Null stands for the arms that have none."""
    showings: int
    """Its settled slots. Voided and unseen slots do not count, nor do imported rows."""
    totals: dict[str, float]
    """Each metric's total, as it was sent and combined by `feedback.aggregate`. Nothing is clipped, and `on_silence` is
    not added."""


class GroupReport(TypedDict):
    """With `group`."""

    group: str
    """What the totals are grouped by."""
    since: datetime | None
    """The start of the span of decisions that it covers, rounded to the periods that are kept."""
    until: datetime | None
    """The end of that span, rounded likewise."""
    metrics: list[str]
    """The names of the metrics in the totals."""
    groups: list[GroupTotals]
    """The totals, the most shown first."""


class Interval(TypedDict):
    """An estimate, with a 95% interval that stays valid however often you read it."""

    value: float
    """The estimate."""
    low: float
    """The lower end of the interval."""
    high: float
    """The upper end."""


class ArmReport(TypedDict):
    """How one arm has done."""

    arm: str
    """Its id."""
    shown: int
    """Its outcomes."""
    mean: float
    """What it earned in them, on average. The policy shows an arm where it does well, so this flatters it."""
    if_always_shown: Interval | None
    """What it would have earned in all the decisions that offered it. Compare arms by this. It is null without
    propensities for a first slot."""
    too_little_data: NotRequired[bool]
    """True if the arm was shown so seldom that `if_always_shown` is mostly luck."""
    chance_best: NotRequired[float | None]
    """How likely it is to be the best of the arms that were on offer with it. This is a belief, not a proof: among
    equal arms it may pass 0.95."""


class Group(TypedDict):
    """Arms that were on offer together, such as one story's headlines."""

    arms: list[str]
    """Their ids."""
    outcomes: int
    """The outcomes of the decisions that offered them."""
    best_arm: str | None
    """The one that is proven best, or null."""


class Segment(TypedDict):
    """The report for one value of the feature that `by` names."""

    segment: str
    """The value, or a range of numbers. Rare values are pooled as `(other)`, and `(missing)` is for contexts that lack
    the feature."""
    outcomes: int
    """Its outcomes."""
    best_arm: str | None
    """The arm that is proven best here, or null."""
    arms: list[ArmReport]
    """Each arm's figures here."""


class Importance(TypedDict):
    """How much one feature matters to the choice of arm."""

    feature: str
    """Its name."""
    value: float
    """The reward that an outcome gains if each of the feature's segments gets its own best arm. It is 0 until the data
    show that the feature matters."""


class Feature(TypedDict):
    """A feature of the context that the report follows."""

    name: str
    """Its name. A nested one has dots."""
    kind: Literal["category", "number"]
    """How its values are split into segments."""


class Report(TypedDict):
    """Without `group`."""

    metric: str
    """What the arms are compared on."""
    metrics: list[str]
    """What `metric` may be."""
    direction: NotRequired[Direction | None]
    """Which way the metric is good, by the objective or a guardrail. Where it is null, `best_arm` is only the
    highest."""
    outcomes: int
    """How many outcomes it covers."""
    since: datetime | None
    """The start of the span that it covers. Older periods are merged, so this may be earlier than you asked."""
    segments_since: datetime | None
    """The start of the span that `segments` and `importance` cover."""
    arm_count: int
    """How many arms it covers, whatever the `limit`."""
    arms: list[ArmReport]
    """Each arm's figures, the most shown first."""
    best_arm: str | None
    """The arm that is proven to beat every other, in the decisions that offered both. It is null until the data can
    tell."""
    groups: list[Group]
    """Each set of arms that was on offer together, with its own winner."""
    segments: list[Segment]
    """With `by`: the same figures for each value of that feature."""
    importance: list[Importance]
    """How much each feature matters to the choice of arm."""
    features: list[Feature]
    """What `by` may name."""
    example_context: dict[str, Any]
    """A typical context."""


class Experiment(TypedDict):
    """The test for the best arm, under the goal `decide`."""

    state: Literal["running", "proven", "too_close"]
    """`proven`: one arm has beaten all the others. `too_close`: the contenders differ by less than `min_effect`."""
    arms: list[str]
    """The arms in the test."""
    contenders: list[str]
    """Those that may still be the best, the leader first."""
    best_arm: str | None
    """The proven winner, or null."""
    outcomes: int
    """The test's outcomes so far."""
    outcomes_needed: int | None
    """About how many more it needs, if the arms go on as they have."""
    verdict: str
    """The state, in words."""


class Influence(TypedDict):
    """How one feature of a previewed context sways the choice."""

    feature: str
    """Its name."""
    value: float
    """What it adds to the best arm's predicted lead over its closest rivals."""


class Preview(TypedDict):
    model_version: int
    """Which model answered."""
    probabilities: dict[str, float]
    """Each arm's chance under the policy, whatever the rollout."""
    scores: dict[str, float]
    """The policy's rating of each arm."""
    influences: list[Influence]
    """The features that sway the choice, the strongest first."""
    because: dict[str, list[str]]
    """With `history`: for each arm, the likes that speak for it most."""
