"""Feeds outcomes to the two comparisons: with the caller's baseline, and with uniform choice."""

from collections import Counter
from typing import NamedTuple

import msgspec
import numpy as np

from banditd.engine.joining.columns import Columns
from banditd.engine.model.outcome import metric_column
from banditd.estimators.lift import NO_GROUP, Contrast, RunningLift, side_contrast, weighted_contrast
from banditd.records.events import Decision
from banditd.records.objective import PLAIN

# An arm, or a side of a rollout, whose importance weight would be above this counts as never tried.
_LARGEST_WEIGHT = 1e5
_LARGEST_METRIC = 1e30


class Comparison(NamedTuple):
    rows: np.ndarray  # int64: the outcomes of a batch that bear on it
    contrast: Contrast  # Of those.

    def among(self, chosen: np.ndarray) -> "Comparison":
        """`chosen` is bool [n], over the whole batch."""
        kept = chosen[self.rows]
        return Comparison(self.rows[kept], Contrast(*(column[kept] for column in self.contrast)))


class Comparisons(NamedTuple):
    baseline: Comparison
    uniform: Comparison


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

    def add(self, batch: Columns, comparisons: Comparisons, rewards: np.ndarray, start: int = 0) -> None:
        """Takes the outcomes from row `start` on."""
        if start:
            comparisons = Comparisons(*(each.among(np.arange(len(rewards)) >= start) for each in comparisons))
        split, weighted = comparisons
        self.has_slates |= bool(batch.slots[start:].max() > 1)
        self.baseline.add(rewards[split.rows], split.contrast)
        self.uniform.add(rewards[weighted.rows], weighted.contrast)
        self.unexplored += int((~(batch.by_baseline | batch.repeat))[start:].sum()) - len(weighted.rows)
        sides = batch.by_baseline[split.rows].tolist()
        self.by_baseline += sum(sides)
        for (side, group), count in Counter(zip(sides, split.contrast.group.tolist(), strict=True)).items():
            if group != NO_GROUP:
                self.key_groups[side][group] = self.key_groups[side].get(group, 0) + count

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

    def admit(self, values: np.ndarray) -> np.ndarray:
        values = values.clip(-_LARGEST_METRIC, _LARGEST_METRIC)
        self.lowest, self.highest = float(values.min(initial=self.lowest)), float(values.max(initial=self.highest))
        return values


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

    def add(self, batch: Columns, comparisons: Comparisons) -> None:
        for name, own in self.metrics.items():
            own.lifts.add(batch, comparisons, own.admit(metric_column(name, batch.metrics, batch.reward)))

    def amend(self, batch: Columns, comparisons: Comparisons) -> None:
        for name, own in self.metrics.items():
            values = metric_column(name, batch.metrics, batch.reward)
            for sums, comparison in zip((own.lifts.baseline, own.lifts.uniform), comparisons, strict=True):
                rows, contrast = comparison.among(values != 0)
                sums.amend(own.admit(values[rows]), contrast)


def comparisons_of(batch: Columns) -> Comparisons:
    share = batch.policy_share
    rows = np.flatnonzero(np.minimum(share, 1 - share) * _LARGEST_WEIGHT >= 1)
    sides = side_contrast(share[rows], ~batch.by_baseline[rows], batch.slots[rows], batch.key_group[rows])
    return Comparisons(Comparison(rows, sides), _with_uniform(batch))


def _with_uniform(batch: Columns) -> Comparison:
    share, least = batch.policy_share, batch.first_arms * batch.least_probability
    is_explored = ~(batch.by_baseline | batch.repeat) & (least * _LARGEST_WEIGHT > share)
    propensity, arms = batch.propensity.copy(), batch.first_arms.copy()
    for row in np.flatnonzero(is_explored & (share < 1)).tolist():
        propensity[row] = _policy_propensity(batch.decisions[row], int(batch.slot[row]))
    for row in np.flatnonzero(is_explored & (batch.slot > 0)).tolist():
        arms[row] = len(batch.decisions[row].candidates(int(batch.slot[row])))
    rows = np.flatnonzero(is_explored & (propensity > 0))
    weights = 1 / (arms[rows] * propensity[rows])
    return Comparison(rows, weighted_contrast(weights, share[rows] / least[rows], batch.slots[rows]))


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
