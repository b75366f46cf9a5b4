"""Feeds outcomes to the two comparisons: with the caller's baseline, and with uniform choice."""

import msgspec

from banditd.estimators.lift import RunningLift
from banditd.records.events import Decision

# An arm, or a side of a rollout, whose importance weight would be above this counts as never tried.
_LARGEST_WEIGHT = 1e5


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

    def add(self, decision: Decision, slot: int, reward: float) -> None:
        share, slots = decision.rollout, len(decision.slots)
        self.has_slates |= slots > 1
        if min(share, 1 - share) * _LARGEST_WEIGHT >= 1:
            self.baseline.add_side(reward, share, not decision.by_baseline, slots, decision.key_group)
            self.by_baseline += decision.by_baseline
            if decision.key_group is not None:
                counts = self.key_groups[decision.by_baseline]
                counts[decision.key_group] = counts.get(decision.key_group, 0) + 1
        if decision.by_baseline:
            return
        first = decision.probabilities
        if decision.excluded:
            first = [first[arm] for arm in decision.candidates(0)]
        least, propensity = len(first) * min(first, default=0.0), _policy_propensity(decision, slot)
        if least * _LARGEST_WEIGHT <= share or propensity <= 0:
            self.unexplored += 1
        else:
            arms = len(decision.candidates(slot)) if slot else len(first)
            self.uniform.add_weighted(reward, 1 / (arms * propensity), share / least, slots)


def _policy_propensity(decision: Decision, slot: int) -> float:
    """A logged propensity covers both sides of a rollout. This takes the baseline's part out again."""
    chance = 1 - decision.rollout
    for place, filled in enumerate(decision.slots[: slot + 1]):
        if not 0 < chance < 1:
            break
        baseline = decision.baseline[place] if place < len(decision.baseline) else decision.candidates(place)[0]
        baseline_part = chance if filled.arm == baseline else 0.0
        if place == slot:
            return (filled.propensity - baseline_part) / (1 - chance)
        chance = baseline_part / filled.propensity
    return decision.slots[slot].propensity
