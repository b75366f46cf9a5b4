"""Outcomes in columns, as a tally takes them."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from banditd.engine.joining.columns import Columns
from banditd.engine.model.contests import Drawn
from banditd.engine.model.outcome import Outcome
from banditd.features.flatten import Features
from banditd.records.objective import Metrics


class Observation(NamedTuple):
    """One row of `Observations`, for outcomes that come from elsewhere than a bandit's log."""

    time: int
    context: Features
    offered: tuple[str, ...]
    arm: str
    propensity: float | None
    least_probability: float | None
    reward: float
    metrics: Metrics
    worth: float | None = None
    is_shortlist: bool = False
    unit: str | int | None = None


class Observations(NamedTuple):
    time: np.ndarray  # int64 [n]
    context: Sequence[Features]
    offered: Sequence[tuple[str, ...]]
    arm: Sequence[str]
    propensity: np.ndarray  # float64 [n]: NaN if unknown, and after the first slot, whose arms are what others left
    least_probability: np.ndarray  # float64 [n]: of any arm on offer; NaN if unknown
    reward: np.ndarray  # float64 [n]: clipped
    metrics: Sequence[Metrics | None]
    plain_reward: np.ndarray  # float64 [n]: not clipped, and read only where the metrics are None
    worth: np.ndarray  # float64 [n]: NaN where the arms have no values and costs
    is_shortlist: np.ndarray  # bool [n]
    unit: Sequence[str | int | None]

    @classmethod
    def of(cls, rows: Sequence[Observation]) -> "Observations":
        """`rows` must not be empty."""
        time, context, offered, arm, propensity, least, reward, metrics, worth, listed, unit = zip(*rows, strict=True)
        propensities, leasts, rewards, worths = np.array([propensity, least, reward, worth], np.float64)
        times, is_shortlist = np.array(time, np.int64), np.array(listed, bool)
        return cls(
            times, context, offered, arm, propensities, leasts, rewards, metrics, rewards, worths, is_shortlist, unit
        )

    def drawn(self, among: np.ndarray) -> list[Drawn]:
        """Those that a contest may count. `among` is bool [n]."""
        rewards = np.where(np.isnan(self.worth), self.reward, self.worth).tolist()
        rows = map(Drawn, self.offered, self.arm, self.propensity.tolist(), rewards, self.unit)
        return list(compress(rows, among & ~np.isnan(self.propensity) & ~self.is_shortlist))


def observed(batch: Columns, outcomes: Sequence[Outcome], reward_range: Sequence[float]) -> Observations:
    rewards = batch.reward.clip(reward_range[0], reward_range[1])
    worth = batch.worth(rewards)
    return Observations(
        time=batch.time,
        context=[each.context for each in outcomes],
        offered=[each.offered for each in outcomes],
        arm=[each.offered[each.arm] for each in outcomes],
        propensity=np.where((batch.slot > 0) | batch.repeat, np.nan, batch.propensity),
        least_probability=batch.least_probability,
        reward=rewards,
        metrics=batch.metrics,
        plain_reward=batch.reward,
        worth=np.full(len(rewards), np.nan) if worth is None else worth,
        is_shortlist=np.array([each.is_shortlist for each in batch.decisions]),
        unit=[each.unit for each in batch.decisions],
    )


def amendments(batch: Columns, outcomes: Sequence[Outcome]) -> Observations:
    """Of metrics that came after their outcomes had settled, and so are no part of the objective."""
    return observed(batch, outcomes, (0, 0))._replace(worth=np.full(len(outcomes), np.nan))


def imported(
    outcomes: Sequence[Outcome], units: Sequence[str | int | None], time: int, reward_range: Sequence[float]
) -> Observations:
    rewards, unknown = np.array([each.reward for each in outcomes], np.float64), np.full(len(outcomes), np.nan)
    return Observations(
        time=np.full(len(outcomes), time),
        context=[each.context for each in outcomes],
        offered=[each.offered for each in outcomes],
        arm=[each.offered[each.arm] for each in outcomes],
        # A row with no propensity is given 1, and a true 1 could not serve to compare arms either.
        propensity=np.array([np.nan if each.slot or each.propensity >= 1 else each.propensity for each in outcomes]),
        least_probability=unknown,
        reward=rewards.clip(reward_range[0], reward_range[1]),
        metrics=[each.metrics for each in outcomes],
        plain_reward=rewards,
        worth=unknown,
        is_shortlist=np.zeros(len(outcomes), bool),
        unit=units,
    )
