"""Feeds outcomes to the two comparisons: with the caller's baseline, and with uniform choice."""

import msgspec

from banditd.estimators.lift import Contrast, RunningLift, side_contrast, weighted_contrast
from banditd.records.events import Decision
from banditd.records.objective import PLAIN, Metrics

# An arm, or a side of a rollout, whose importance weight would be above this counts as never tried.
_LARGEST_WEIGHT = 1e5
_LARGEST_METRIC = 1e30


class Lifts(msgspec.Struct):
    baseline: RunningLift = msgspec.field(default_factory=RunningLift)
    uniform: RunningLift = msgspec.field(default_factory=RunningLift)
    by_baseline: int = 0
    """Of the outcomes in `baseline`."""
    unexplored: int = 0
    """The policy's outcomes that are not in `uniform`, because some arm had no chance."""
    has_slates: bool = False
    key_groups: tuple[dict[int, int], dict[int, int]] = msgspec.field(default_factory=lambda: ({}, {}))
    """For the policy and the baseline, the count of outcomes from each group of rollout keys."""

    def add(self, decision: Decision, contrasts: "Contrasts", reward: float) -> None:
        side, weighted = contrasts
        self.has_slates |= len(decision.slots) > 1
        if side:
            self.baseline.add(reward, side)
            self.by_baseline += decision.by_baseline
            if decision.key_group is not None:
                counts = self.key_groups[decision.by_baseline]
                counts[decision.key_group] = counts.get(decision.key_group, 0) + 1
        if weighted:
            self.uniform.add(reward, weighted)
        else:
            self.unexplored += not (decision.by_baseline or decision.repeat)

    def mapped(self, offset: float, factor: float) -> "Lifts":
        return msgspec.structs.replace(
            self,
            baseline=self.baseline.mapped(offset, factor),
            uniform=self.uniform.mapped(offset, factor),
            key_groups=(dict(self.key_groups[0]), dict(self.key_groups[1])),
        )


class MetricLifts(msgspec.Struct):
    """In the metric's own units."""

    lifts: Lifts
    lowest: float = 0.0
    highest: float = 0.0

    def admit(self, value: float) -> float:
        value = max(-_LARGEST_METRIC, min(value, _LARGEST_METRIC))
        self.lowest, self.highest = min(self.lowest, value), max(self.highest, value)
        return value


class LiftsByMetric(msgspec.Struct):
    """Empty while a bandit has only the plain reward. A metric counts as 0 wherever it did not come."""

    metrics: dict[str, MetricLifts] = {}

    def keep(self, names: list[str], plain: Lifts, reward_range: list[float]) -> None:
        """`plain` is the lift so far, which until now has been that of the plain reward, scaled to [0, 1]."""
        if names or self.metrics:
            lowest, highest = reward_range
            first = self.metrics.get(PLAIN) or MetricLifts(plain.mapped(lowest, highest - lowest), lowest, highest)
            others = {name: self.metrics.get(name) or MetricLifts(first.lifts.mapped(0, 0)) for name in names}
            self.metrics = {PLAIN: first} | others

    def add(self, decision: Decision, contrasts: "Contrasts", metrics: Metrics) -> None:
        for name, own in self.metrics.items():
            own.lifts.add(decision, contrasts, own.admit(metrics.get(name, 0.0)))

    def amend(self, contrasts: "Contrasts", metrics: Metrics) -> None:
        for name in metrics.keys() & self.metrics.keys():
            own = self.metrics[name]
            for sums, contrast in zip((own.lifts.baseline, own.lifts.uniform), contrasts, strict=True):
                if contrast:
                    sums.amend(own.admit(metrics[name]), contrast)


Contrasts = tuple[Contrast | None, Contrast | None]
"""Against the baseline and against uniform choice. None where an outcome says nothing of one."""


def contrasts_of(decision: Decision, slot: int) -> Contrasts:
    share, slots, side = decision.policy_share, len(decision.slots), None
    if min(share, 1 - share) * _LARGEST_WEIGHT >= 1:
        side = side_contrast(share, not decision.by_baseline, slots, decision.key_group)
    if decision.by_baseline or decision.repeat:
        return side, None
    first = decision.probabilities
    if decision.excluded:
        first = [first[arm] for arm in decision.candidates(0)]
    least, propensity = len(first) * min(first, default=0.0), _policy_propensity(decision, slot)
    if least * _LARGEST_WEIGHT <= share or propensity <= 0:
        return side, None
    arms = len(decision.candidates(slot)) if slot else len(first)
    return side, weighted_contrast(1 / (arms * propensity), share / least, slots)


def _policy_propensity(decision: Decision, slot: int) -> float:
    """A logged propensity covers both sides of a rollout. This takes the baseline's part out again."""
    chance = 1 - decision.policy_share
    for place, filled in enumerate(decision.slots[: slot + 1]):
        if not 0 < chance < 1:
            break
        baseline = decision.baseline[place] if place < len(decision.baseline) else decision.candidates(place)[0]
        baseline_part = chance if filled.arm == baseline else 0.0
        if place == slot:
            return (filled.propensity - baseline_part) / (1 - chance)
        chance = baseline_part / filled.propensity
    return decision.slots[slot].propensity
