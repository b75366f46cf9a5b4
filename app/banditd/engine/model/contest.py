"""Arms on offer together, under `goal: decide`. Those that may still be best share the traffic evenly.

An arm that the leader is proven to beat is out for good, which a margin that holds at every look allows. The contest
ends when one arm is left, or when those left are too close to matter.
"""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

import numpy as np

from banditd.estimators.arm_values import CROSS, WEIGHED, Bounds, Leads, leads_of, means_of, terms
from banditd.records.config import BanditConfig
from banditd.records.errors import quoted
from banditd.records.report import Experiment

# A contest is judged again once its outcomes have grown by this share, and by at least this many.
_GROWTH, _FEWEST_NEW = 0.005, 20
_FEWEST_TO_FORECAST = 30
_MOST_NAMED = 100


class Shown(NamedTuple):
    arms: tuple[str, ...]
    propensities: np.ndarray  # [n]
    rewards: np.ndarray  # [n, 1]
    repeats: np.ndarray  # [n, 2]: as `Repeats.add` gives them


@dataclass
class Contest:
    arms: list[str]
    sums: np.ndarray  # [arms, columns of estimators/arm_values.py]
    contenders: list[str]
    """The leader first."""
    state: Literal["running", "proven", "too_close"] = "running"
    outcomes: int = 0
    weight: float = 0.0
    """The sum of the outcomes' steadying factors."""
    judged_at: int = 0
    outcomes_needed: int | None = None
    rival: str = ""
    lead: list[float] = field(default_factory=list)
    """The interval of the leader's lead over that rival, which is the hardest to beat."""
    min_effect: float = 0.0
    """The one that it was last judged by."""

    @classmethod
    def among(cls, arms: list[str]) -> Self:
        return cls(arms, np.zeros((len(arms), CROSS + 1)), arms)

    def narrowed(self, arms: list[str]) -> "Contest":
        """Some of its arms, with the evidence so far. They include the leader."""
        rows, contenders = list(map(self.arms.index, arms)), [arm for arm in self.contenders if arm in arms]
        narrowed = Contest(arms, self.sums[rows], contenders, outcomes=self.outcomes, weight=self.weight)
        narrowed.state, narrowed.min_effect = "proven" if len(contenders) == 1 else self.state, self.min_effect
        return narrowed

    @property
    def to_sample(self) -> list[str]:
        return self.contenders if self.state == "running" else []

    def reopen_for(self, min_effect: float) -> None:
        if self.state == "too_close" and min_effect < self.min_effect:
            self.state = "running"

    def add(self, shown: Shown, bounds: Bounds, config: BanditConfig) -> None:
        # Steadied by a contender's chance, weights stay near 1 as arms drop out, and all outcomes count alike.
        floor, rows = config.min_exploration, {arm: row for row, arm in enumerate(self.arms)}
        chance, weights = (1 - floor) / len(self.contenders) + floor / len(self.arms), 1 / shown.propensities
        sums = terms(weights, chance * weights, shown.rewards, shown.repeats)
        np.add.at(self.sums, [rows[arm] for arm in shown.arms], sums)
        self.outcomes, self.weight = self.outcomes + len(sums), self.weight + len(sums) * chance
        if self.outcomes - self.judged_at >= max(_FEWEST_NEW, _GROWTH * self.outcomes):
            self.judged_at, self.min_effect = self.outcomes, config.min_effect
            self._judge(self.sums[[rows[arm] for arm in self.contenders]], bounds)

    def _judge(self, sums: np.ndarray, bounds: Bounds) -> None:
        means = means_of(sums, np.full(len(sums), self.weight), bounds, steady=True)
        order = np.lexsort((-means.value, sums[:, WEIGHED] == 0))
        leader, *rivals = (self.contenders[at] for at in order.tolist())
        leads = leads_of(means.take(order[:1]), means.take(order[1:]))
        hardest = int((leads.value - leads.margin).argmin())
        self.rival = rivals[hardest]
        self.lead = [float(leads.value[hardest] + sign * leads.margin[hardest]) for sign in (-1, 1)]
        left = np.flatnonzero(~leads.is_proven)
        self.contenders, leads = [leader, *(rivals[at] for at in left)], Leads(*np.array(leads)[:, left])
        # The margin at which each rival is either beaten, or known to be too close to matter.
        enough = np.maximum(leads.value, self.min_effect * abs(means.value[order[0]]) - leads.value)
        if not len(left) or (leads.margin < enough).all():
            self.state, self.outcomes_needed = "too_close" if len(left) else "proven", None
            return
        can_tell = means.size[order[0]] >= _FEWEST_TO_FORECAST and enough.min() > 0
        # A margin falls with the root of the outcomes.
        growth = float((leads.margin / enough).max()) ** 2 - 1 if can_tell else math.inf
        # Not by the leader's own outcomes: under a rollout it gets far more than its share, or far less.
        needed = growth * self.weight * len(self.contenders)
        self.outcomes_needed = math.ceil(float(f"{needed:.2g}")) if growth < 1e6 else None

    def described(self) -> Experiment:
        return Experiment(
            state=self.state,
            arms=self.arms[:_MOST_NAMED],
            contenders=self.contenders[:_MOST_NAMED],
            best_arm=self.contenders[0] if self.state == "proven" else None,
            outcomes=self.outcomes,
            outcomes_needed=self.outcomes_needed,
            verdict=self._verdict(),
        )

    def _verdict(self) -> str:
        leader, count = quoted(self.contenders[0]), len(self.contenders)
        if self.state == "proven":
            lead = self.lead and f" It leads {quoted(self.rival)} by {self.lead[0]:.2g} to {self.lead[1]:.2g}."
            return f"{leader} is proven the best arm.{lead or ''} The policy now earns."
        if self.state == "too_close":
            return (
                f"The {count} leading arms are too close to matter: each is within {100 * self.min_effect:g}% "
                f"of {leader}. The policy now earns."
            )
        needed = self.outcomes_needed
        forecast = f"About {needed:,} more outcomes should settle it" if needed else "It is too early to tell how long"
        return f"{count} of {len(self.arms)} arms may still be the best. {forecast}."
