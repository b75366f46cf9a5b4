"""A batch of settled slots as columns, which the monitor, the lifts and the tally all read."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from banditd.engine.joining.joined import Joined
from banditd.estimators.lift import NO_GROUP
from banditd.records.events import Decision
from banditd.records.objective import Metrics


class Columns(NamedTuple):
    decisions: Sequence[Decision]  # For what few decisions have, such as prices.
    time: np.ndarray  # int64 [n]: of the decision
    slot: np.ndarray  # int64 [n]
    slots: np.ndarray  # int64 [n]: how many the decision filled
    propensity: np.ndarray  # float64 [n]: over both sides of a rollout
    first_arms: np.ndarray  # int64 [n]: how many could have filled the first slot; 0 for a repeat
    least_probability: np.ndarray  # float64 [n]: among those; NaN for a repeat
    reward: np.ndarray  # float64 [n]: under the objective, and before any clipping
    silence: np.ndarray  # float64 [n]: what no reward is worth; NaN where it is ignored
    metrics: Sequence[Metrics | None]  # None where `reward` is the plain reward.
    policy_share: np.ndarray  # float64 [n]
    by_baseline: np.ndarray  # bool [n]
    key_group: np.ndarray  # int64 [n]: or NO_GROUP
    repeat: np.ndarray  # bool [n]
    forced: np.ndarray  # bool [n]
    deferred: np.ndarray  # bool [n]

    @classmethod
    def of(cls, joined: Sequence[Joined]) -> "Columns":
        """`joined` must not be empty."""
        times, decisions, slots, rewards, metrics, _ = zip(*joined, strict=True)

        def field(name: str, dtype: type) -> np.ndarray:
            return np.fromiter(map(attrgetter(name), decisions), dtype, len(decisions))

        first = [_first_probabilities(each) if each.excluded else each.probabilities for each in decisions]
        by_baseline, forced = field("by_baseline", bool), field("forced", bool)
        return cls(
            decisions=decisions,
            time=np.array(times, np.int64),
            slot=np.array(slots, np.int64),
            slots=np.array([len(each.slots) for each in decisions]),
            propensity=np.array([each.slots[slot].propensity for each, slot in zip(decisions, slots, strict=True)]),
            first_arms=np.array(list(map(len, first))),
            least_probability=np.array([min(each) if each else np.nan for each in first]),
            reward=np.array(rewards, np.float64),
            silence=np.array([np.nan if each.rule.on_silence is None else each.rule.on_silence for each in decisions]),
            metrics=metrics,
            policy_share=np.where(forced & ~by_baseline, 1.0, field("rollout", float)),
            by_baseline=by_baseline,
            key_group=np.array([NO_GROUP if each.key_group is None else each.key_group for each in decisions]),
            repeat=field("repeat", bool),
            forced=forced,
            deferred=field("deferred", bool),
        )

    @property
    def totals(self) -> np.ndarray:
        """The rewards made of several, or of metrics, so that the store could not tell whether they are clipped."""
        rows = zip(self.decisions, self.metrics, strict=True)
        return self.reward[[metrics is not None or each.rule.combines for each, metrics in rows]]

    def worth(self, rewards: np.ndarray) -> np.ndarray | None:
        """NaN for a decision that has no values and costs, and None if none has."""
        if not any(map(attrgetter("values"), self.decisions)):
            return None
        rows = zip(self.decisions, self.slot.tolist(), rewards.tolist(), strict=True)
        return np.array([each.worth(slot, reward) if each.values else np.nan for each, slot, reward in rows])


def _first_probabilities(decision: Decision) -> list[float]:
    return decision.probabilities and [decision.probabilities[arm] for arm in decision.candidates(0)]
