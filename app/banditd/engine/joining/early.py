"""When to look at decisions whose long window is still open, and what the model was taught by each look.

Every decision is looked at once, at the same age, whether or not it has had a reward. So an arm that is new has had
as long to earn its early rewards as any other.
"""

import heapq

import numpy as np

from banditd.records.state import State, Stateful

_SHORTEST_WINDOW_MS = 3_600_000
_SHARE_OF_WINDOW = 1 / 32


class EarlyLooks(Stateful):
    def __init__(self) -> None:
        self._due: list[tuple[int, int]] = []  # A heap of times, each with a decision's position.
        self.taught: dict[int, float] = {}
        """The reward that the model has learned early, by the key of each slot that is not yet learned whole."""

    @property
    def next_time(self) -> int | None:
        return self._due[0][0] if self._due else None

    def plan(self, position: int, time: int, deadline: int) -> None:
        if deadline - time >= _SHORTEST_WINDOW_MS:
            heapq.heappush(self._due, (time + int((deadline - time) * _SHARE_OF_WINDOW), position))

    def next_due(self, now: int) -> int | None:
        """The position of a decision to look at."""
        return heapq.heappop(self._due)[1] if self._due and self._due[0][0] < now else None

    def state(self, *, full: bool) -> State:
        return {
            "due": np.array(sorted(self._due), np.int64).reshape(-1, 2),
            "keys": np.array(list(self.taught), np.int64),
            "rewards": np.array(list(self.taught.values()), np.float64),
        }

    def restore(self, state: State) -> None:
        self._due = [(time, position) for time, position in state["due"].tolist()]
        self.taught = dict(zip(state["keys"].tolist(), state["rewards"].tolist(), strict=True))
