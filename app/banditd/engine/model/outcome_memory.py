"""The latest outcomes with their metrics. Every model keeps them, so that any other can be trained in its place."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from banditd.engine.model.outcome import Outcome
from banditd.policies.base import Outcomes
from banditd.policies.memory import Memory, Queue, RowQueue
from banditd.records.objective import PLAIN, Metrics
from banditd.records.state import State

# Stands for a metric that never came. NaN would make the state look unsound.
_ABSENT = np.finfo(np.float32).min
_LARGEST = 1e30


class OutcomeMemory(Memory):
    training = (*Memory.training, "key", "propensity", "added")

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity)
        self.key, self.propensity = Queue(np.int64), Queue(np.float32)
        self.metrics: dict[str, Queue] = {}
        self.added = 0
        """How many outcomes it has ever taken."""

    def remember(self, outcomes: Sequence[Outcome], encoded: Outcomes) -> None:
        if any(outcome.metrics is not None for outcome in outcomes):
            each = [{PLAIN: outcome.reward} if outcome.metrics is None else outcome.metrics for outcome in outcomes]
        else:
            each = []
        names = dict.fromkeys([PLAIN, *self.metrics, *(name for metrics in each for name in metrics)])
        for name in names:
            values = np.full(len(outcomes), _ABSENT)
            if each:
                values = np.array([_within(metrics[name]) if name in metrics else _ABSENT for metrics in each])
            elif name == PLAIN:
                values = np.array([outcome.reward for outcome in outcomes]).clip(-_LARGEST, _LARGEST)
            self._column(name).extend(values)
        self.key.extend(np.array([outcome.key for outcome in outcomes]))
        self.propensity.extend(encoded.propensity)
        self.added += len(outcomes)
        self.add(encoded, encoded.reward, tag=encoded.slot)

    def amend(self, later: Mapping[int, Metrics]) -> None:
        """Adds metrics that came after their outcomes were learned. `later` has them by the outcome's key."""
        keys = self.key.items
        for row in np.flatnonzero(np.isin(keys, list(later))).tolist():
            for name, value in later[int(keys[row])].items():
                self._column(name).items[row] = _within(value)

    def metrics_of(self, rows: np.ndarray) -> list[Metrics]:
        columns = {name: column.items[rows].tolist() for name, column in self.metrics.items()}
        absent = float(_ABSENT)
        return [{name: own[at] for name, own in columns.items() if own[at] != absent} for at in range(len(rows))]

    def keep_metrics(self, names: Collection[str]) -> None:
        self.metrics = {name: column for name, column in self.metrics.items() if name == PLAIN or name in names}

    def _column(self, name: str) -> Queue:
        if name not in self.metrics:
            self.metrics[name] = Queue(np.float32)
            self.metrics[name].extend(np.full(self.size, _ABSENT))
        return self.metrics[name]

    def _queues(self) -> list[Queue | RowQueue]:
        return [*super()._queues(), self.key, self.propensity, *self.metrics.values()]

    def state(self, *, full: bool) -> State:
        return super().state(full=full) | {"metrics": {name: column.items for name, column in self.metrics.items()}}

    def restore(self, state: State) -> None:
        super().restore({name: saved for name, saved in state.items() if name != "metrics"})
        self.metrics = {name: Queue(np.float32) for name in state["metrics"]}
        for name, items in state["metrics"].items():
            self.metrics[name].extend(items)


def _within(value: float) -> float:
    return max(-_LARGEST, min(value, _LARGEST))
