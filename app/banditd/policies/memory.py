"""A bounded memory of the latest outcomes. It keeps raw values, because the learned quantiles move."""

from typing import ClassVar, NamedTuple

import numpy as np

from banditd.features.jit import kernel
from banditd.features.rows import Rows, empty_rows
from banditd.policies.base import NEW_ARM, Outcomes
from banditd.records.state import State, Stateful

# Wide contexts fill the memory before its count of outcomes does: this is 64 MB of features.
MAX_ENTRIES = 8_000_000


def memory_bytes(capacity: int, *, arm_features: bool = False) -> int:
    """The most that a memory takes, with the spare quarter of its queues."""
    return (32 * capacity + 8 * MAX_ENTRIES * (1 + arm_features)) * 5 // 4


class Minibatch(NamedTuple):
    context: Rows
    arm: np.ndarray  # int32 [n]; NEW_ARM where the arm has since been forgotten
    arm_features: Rows
    target: np.ndarray  # float32 [n]
    tag: np.ndarray  # int64 [n]


class Queue(Stateful):
    """An array that grows at one end and shrinks at the other, each in constant time on average."""

    def __init__(self, dtype: type) -> None:
        self._buffer: np.ndarray = np.zeros(0, dtype)
        self._first = self._end = 0

    @property
    def items(self) -> np.ndarray:
        return self._buffer[self._first : self._end]

    def extend(self, items: np.ndarray) -> None:
        if self._end + len(items) > len(self._buffer):
            kept = self.items
            self._buffer = np.empty((len(kept) + len(items)) * 5 // 4, kept.dtype)
            self._buffer[: len(kept)] = kept
            self._first, self._end = 0, len(kept)
        self._buffer[self._end : self._end + len(items)] = items
        self._end += len(items)

    def drop(self, count: int) -> None:
        self._first += count

    def state(self, *, full: bool) -> State:
        return {"items": self.items}

    def restore(self, state: State) -> None:
        self._buffer, self._first, self._end = state["items"].copy(), 0, len(state["items"])


class RowQueue(Stateful):
    training = ("starts", "columns", "values")

    def __init__(self) -> None:
        self.starts, self.columns, self.values = Queue(np.int64), Queue(np.int32), Queue(np.float32)
        self.starts.extend(np.zeros(1, np.int64))  # Counted from the first entry ever added.

    def extend(self, rows: Rows) -> None:
        self.starts.extend(rows.starts[1:] + self.starts.items[-1])
        self.columns.extend(rows.columns)
        self.values.extend(rows.values)

    def excess(self) -> int:
        """How many of the oldest rows must go for the entries to fit."""
        starts = self.starts.items
        return int(np.searchsorted(starts, starts[-1] - MAX_ENTRIES))

    def drop(self, count: int) -> None:
        entries = int(self.starts.items[count] - self.starts.items[0])
        self.starts.drop(count)
        self.columns.drop(entries)
        self.values.drop(entries)

    def take(self, rows: np.ndarray) -> Rows:
        return Rows(*_gather(self.starts.items, self.columns.items, self.values.items, rows))


class Memory(Stateful):
    """Outcomes are numbered from 0, the oldest kept."""

    training: ClassVar[tuple[str, ...]] = ("context", "arm", "arm_features", "target", "tag")

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.context, self.arm_features = RowQueue(), RowQueue()
        self.arm, self.target, self.tag = Queue(np.int32), Queue(np.float32), Queue(np.int64)

    @property
    def size(self) -> int:
        return len(self.arm.items)

    def add(self, outcomes: Outcomes, target: np.ndarray, tag: np.ndarray | None = None) -> None:
        """`target` is the reward as the policy learns it. `tag` is for any other mark on an outcome."""
        count = len(target)
        self.context.extend(outcomes.context)
        self.arm_features.extend(outcomes.arm_features or empty_rows(count))
        self.arm.extend(outcomes.arm)
        self.target.extend(target)
        self.tag.extend(np.zeros(count, np.int64) if tag is None else tag)
        self.keep_latest(min(self._capacity, self.size - max(self.context.excess(), self.arm_features.excess())))

    def keep_latest(self, count: int) -> None:
        if (excess := self.size - count) > 0:
            for queue in self._queues():
                queue.drop(excess)

    def _queues(self) -> list[Queue | RowQueue]:
        return [self.context, self.arm_features, self.arm, self.target, self.tag]

    def forget_arms(self, arm_rows: list[int]) -> None:
        arms = self.arm.items
        arms[np.isin(arms, arm_rows)] = NEW_ARM

    def recall(self, rows: np.ndarray) -> Minibatch:
        return Minibatch(
            self.context.take(rows),
            self.arm.items[rows],
            self.arm_features.take(rows),
            self.target.items[rows],
            self.tag.items[rows],
        )


@kernel
def _gather(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    new_starts = np.zeros(len(rows) + 1, np.int64)
    for at, row in enumerate(rows):
        new_starts[at + 1] = new_starts[at] + starts[row + 1] - starts[row]
    new_columns, new_values = np.empty(new_starts[-1], np.int32), np.empty(new_starts[-1], np.float32)
    for at, row in enumerate(rows):
        shift = starts[row] - starts[0] - new_starts[at]
        for entry in range(new_starts[at], new_starts[at + 1]):
            new_columns[entry], new_values[entry] = columns[entry + shift], values[entry + shift]
    return new_starts, new_columns, new_values
