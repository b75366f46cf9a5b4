"""Matches rewards to decisions. It knows decisions by log position alone, and time from the log alone."""

import heapq
from typing import NamedTuple

import numpy as np

from banditd.records.config import Feedback
from banditd.records.state import State, Stateful

_LARGEST_SUM = 1e300


class Settled(NamedTuple):
    position: int
    reward: float | None
    """None for a decision that expired unrewarded."""


class Join(Stateful):
    def __init__(self) -> None:
        # Open decisions, oldest first, with the rule they were made under.
        self._rules: dict[int, Feedback] = {}
        self._rewards: dict[int, float] = {}
        self._deadlines: list[tuple[int, int]] = []  # A heap; it may still hold settled decisions.

    def __len__(self) -> int:
        return len(self._rules)

    @property
    def oldest(self) -> int | None:
        return next(iter(self._rules), None)

    @property
    def next_deadline(self) -> int | None:
        while self._deadlines and self._deadlines[0][1] not in self._rules:
            heapq.heappop(self._deadlines)
        return self._deadlines[0][0] if self._deadlines else None

    def open(self, position: int, deadline: int, rule: Feedback) -> None:
        self._rules[position] = rule
        heapq.heappush(self._deadlines, (deadline, position))
        # Behind one silent decision, those settled early would pile up for a whole window.
        if len(self._deadlines) > 2 * len(self._rules) + 1024:
            self._deadlines = sorted(self._open_deadlines())

    def reward(self, position: int, value: float) -> Settled | None:
        rule = self._rules.get(position)
        if rule is None:
            return None
        if not rule.waits_for_window:
            del self._rules[position]
            return Settled(position, value)
        earlier = self._rewards.get(position)
        if earlier is None:
            self._rewards[position] = value
        elif rule.aggregate == "sum":
            self._rewards[position] = max(-_LARGEST_SUM, min(earlier + value, _LARGEST_SUM))
        elif rule.aggregate == "max":
            self._rewards[position] = max(earlier, value)
        return None

    def close_next(self, now: int) -> Settled | None:
        """Settle one decision whose deadline is before `now`. At the deadline a reward still counts."""
        while self._deadlines and self._deadlines[0][0] < now:
            _, position = heapq.heappop(self._deadlines)
            if (rule := self._rules.pop(position, None)) is not None:
                silence = None if rule.on_silence == "ignore" else rule.on_silence
                return Settled(position, self._rewards.pop(position, silence))
        return None

    def _open_deadlines(self) -> list[tuple[int, int]]:
        return [entry for entry in self._deadlines if entry[1] in self._rules]

    def state(self, *, full: bool) -> State:
        # Equal rules are saved once: after a recovery they are separate objects, in a clean run one.
        objects = {id(rule): rule for rule in self._rules.values()}
        rules: list[Feedback] = []
        for rule in objects.values():
            if rule not in rules:
                rules.append(rule)
        index_of = {key: rules.index(rule) for key, rule in objects.items()}
        deadlines = np.array(self._open_deadlines(), np.int64).reshape(-1, 2)
        deadlines = deadlines[np.argsort(deadlines[:, 1])]
        return {
            "rules": [rule.model_dump() for rule in rules],
            "rule_of": np.array([index_of[id(rule)] for rule in self._rules.values()], np.int32),
            "positions": deadlines[:, 1],
            "deadlines": deadlines[:, 0],
            "rewarded": np.array(list(self._rewards), np.int64),
            "rewards": np.array(list(self._rewards.values()), np.float64),
        }

    def restore(self, state: State) -> None:
        rules = [Feedback.from_fields(rule) for rule in state["rules"]]
        positions = state["positions"].tolist()
        self._rules = dict(zip(positions, map(rules.__getitem__, state["rule_of"].tolist()), strict=True))
        self._rewards = dict(zip(state["rewarded"].tolist(), state["rewards"].tolist(), strict=True))
        self._deadlines = sorted(zip(state["deadlines"].tolist(), positions, strict=True))
