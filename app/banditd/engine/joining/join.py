"""Matches rewards to the slots of decisions. It knows decisions by log position, and time from the log alone."""

import heapq
import logging
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from banditd.engine.joining.visibility import Doubt, Doubts, confirm_by_activation, confirm_by_reward, is_seen
from banditd.records import events
from banditd.records.events import MAX_SLOTS, Entry, Rule
from banditd.records.objective import PLAIN, Metrics, bounded
from banditd.records.state import State, Stateful

log = logging.getLogger(__name__)


class Settled(NamedTuple):
    position: int
    slot: int
    reward: float | None
    """None where there is nothing to learn: the slot expired unrewarded, or was not seen."""
    seen: bool = True
    metrics: Metrics | None = None
    """All that came, unless that is a plain reward alone. With them, `reward` is only what silence would be worth."""
    is_addition: bool = False
    """The slot had settled already, and this is a metric that came after those of the objective."""
    is_filled_in: bool = False
    """Nothing came, and `reward` is a worth of silence other than 0."""

    @property
    def key(self) -> int:
        return self.position * MAX_SLOTS + self.slot


@lru_cache(256)
def _shared(rule: Rule) -> Rule:
    """One object for equal rules, where a million open decisions would each hold their own."""
    return rule


def _combined(earlier: float | None, value: float, rule: Rule) -> float:
    if earlier is None:
        return value
    return bounded(earlier + value) if rule.aggregate == "sum" else max(earlier, value) if rule.combines else earlier


def deadline_of(decision: Entry) -> int:
    """A slow commit may come after a very short window has closed."""
    return max(decision.link, decision.time)


def _keys(position: int) -> range:
    return range(position * MAX_SLOTS, (position + 1) * MAX_SLOTS)


class Join(Stateful):
    """A slot's key is its decision's position times `MAX_SLOTS`, plus the slot's number."""

    KINDS = frozenset({events.DECISION, events.REWARD, events.ACTIVATION, events.VOID})

    def __init__(self, *, takes_additions: bool = False) -> None:
        self._rules: dict[int, Rule] = {}  # The open slots, oldest first.
        self._rewards: dict[int, float] = {}
        self._metrics: dict[int, Metrics] = {}  # Those besides the plain reward.
        self._unconfirmed: Doubts = {}
        self._deadlines: list[tuple[int, int]] = []  # A heap; it may still hold settled slots.
        self.further_slots = 0
        """How many it has opened besides each decision's first."""
        self.takes_additions = takes_additions
        """Set where the bandit has metrics."""

    def __len__(self) -> int:
        return len(self._rules)

    @property
    def oldest(self) -> int | None:
        return next(iter(self._rules)) // MAX_SLOTS if self._rules else None

    @property
    def next_deadline(self) -> int | None:
        while self._deadlines and self._deadlines[0][1] not in self._rules:
            heapq.heappop(self._deadlines)
        return self._deadlines[0][0] if self._deadlines else None

    def is_open(self, position: int, slots: int) -> bool:
        return any(map(self._rules.__contains__, _keys(position)[:slots]))

    def take(self, entry: Entry) -> list[Settled]:
        """Take in an entry of one of `KINDS`, after `close_next` has closed all that its time closes."""
        try:
            if entry.kind == events.DECISION:
                head = events.decode_decision_head(entry.body)
                self.open(entry.position, deadline_of(entry), head.rule, len(head.slots), head.deferred)
            elif entry.kind == events.REWARD:
                reward = events.decode_reward(entry.body)
                return self.reward(entry.link, reward.slot, reward.value, reward.metric)
            elif entry.kind == events.ACTIVATION:
                confirm_by_activation(self._unconfirmed, events.decode_activation(entry.body).slots, _keys(entry.link))
            else:
                return self._void(entry.link)
        except ValueError:
            log.error("Passed over the unreadable entry at position %d.", entry.position)
            if entry.kind == events.DECISION:  # It is still counted, as expired or as skipped.
                self.open(entry.position, deadline_of(entry), Rule())
        return []

    def open(self, position: int, deadline: int, rule: Rule, slots: int = 1, deferred: bool = False) -> None:
        first, rule = position * MAX_SLOTS, _shared(rule)
        slots = min(slots, MAX_SLOTS) if slots > 1 else 1
        self.further_slots += slots - 1
        for key in range(first, first + slots):
            self._rules[key] = rule
            heapq.heappush(self._deadlines, (deadline, key))
            if deferred:
                self._unconfirmed[key] = Doubt.UNKNOWN
        # Settled slots leave the heap only from its top, so one that stays open would keep them all for a window.
        if len(self._deadlines) > 2 * len(self._rules) + 1024:
            self._deadlines = sorted(self._open_deadlines())

    def reward(self, position: int, slot: int, value: float, metric: str = PLAIN) -> list[Settled]:
        key = position * MAX_SLOTS + slot
        rule = self._rules.get(key) if 0 <= slot < MAX_SLOTS else None
        if rule is None:
            # No late or repeated value is logged, so this one is new to a slot that settled early.
            is_addition = self.takes_additions and 0 <= slot < MAX_SLOTS
            return [Settled(position, slot, None, True, {metric: value}, True)] if is_addition else []
        if key in self._unconfirmed and rule.reward_activates:
            confirm_by_reward(self._unconfirmed, key, _keys(position))
        if metric == PLAIN:
            self._rewards[key] = _combined(self._rewards.get(key), value, rule)
        else:
            metrics = self._metrics.setdefault(key, {})
            metrics[metric] = _combined(metrics.get(metric), value, rule)
        if rule.waits_for_window or key in self._unconfirmed:
            return []
        settled = self._so_far(key, rule)
        if settled.metrics is not None and not settled.metrics.keys() >= set(rule.awaited or [PLAIN]):
            return []
        self._forget(key)
        return [settled]

    def await_metrics(self, awaited: tuple[str, ...]) -> None:
        """An outcome is valued under the latest objective, so every open slot must wait for that one's metrics."""
        if self._rules and next(reversed(self._rules.values())).awaited != awaited:
            changed = {rule: msgspec.structs.replace(rule, awaited=awaited) for rule in set(self._rules.values())}
            self._rules = {key: changed[rule] for key, rule in self._rules.items()}

    def so_far(self, position: int) -> list[Settled]:
        """How each of a decision's open slots would settle if its window closed now."""
        return [self._so_far(key, self._rules[key]) for key in _keys(position) if key in self._rules]

    def _so_far(self, key: int, rule: Rule) -> Settled:
        position, slot = divmod(key, MAX_SLOTS)
        if key in self._unconfirmed and not is_seen(self._unconfirmed, key):
            return Settled(position, slot, None, seen=False)
        if key not in self._metrics and not rule.awaited:
            reward = self._rewards.get(key, rule.on_silence)
            is_filled_in = key not in self._rewards if rule.on_silence else False
            return tuple.__new__(Settled, (position, slot, reward, True, None, False, is_filled_in))
        metrics = self._metrics.get(key, {}) | ({PLAIN: self._rewards[key]} if key in self._rewards else {})
        if not metrics and rule.on_silence is None:
            return Settled(position, slot, None)
        return Settled(position, slot, rule.on_silence or 0.0, True, metrics)

    def _forget(self, key: int) -> None:
        del self._rules[key]
        self._rewards.pop(key, None)
        self._metrics.pop(key, None)
        self._unconfirmed.pop(key, None)

    def _void(self, position: int) -> list[Settled]:
        """A slot that has been rewarded was evidently shown, and stays."""
        settled = []
        for slot, key in enumerate(_keys(position)):
            if key in self._rules and key not in self._rewards and key not in self._metrics:
                self._forget(key)
                settled.append(Settled(position, slot, None, seen=False))
        return settled

    def close_next(self, now: int) -> Settled | None:
        """Settle one slot whose deadline is before `now`. At the deadline a reward still counts."""
        while self._deadlines and self._deadlines[0][0] < now:
            _, key = heapq.heappop(self._deadlines)
            if (rule := self._rules.get(key)) is not None:
                settled = self._so_far(key, rule)
                self._forget(key)
                return settled
        return None

    def _open_deadlines(self) -> list[tuple[int, int]]:
        return [entry for entry in self._deadlines if entry[1] in self._rules]

    def state(self, *, full: bool) -> State:
        index_of = {rule: index for index, rule in enumerate(dict.fromkeys(self._rules.values()))}
        deadlines = np.array(self._open_deadlines(), np.int64).reshape(-1, 2)
        deadlines = deadlines[np.argsort(deadlines[:, 1])]
        return {
            "further_slots": self.further_slots,
            "rules": msgspec.to_builtins(list(index_of)),
            "rule_of": np.array(list(map(index_of.__getitem__, self._rules.values())), np.int32),
            "keys": deadlines[:, 1],
            "deadlines": deadlines[:, 0],
            "rewarded": np.array(list(self._rewards), np.int64),
            "rewards": np.array(list(self._rewards.values()), np.float64),
            "metrics": list(self._metrics.items()),
            "doubted": np.array(list(self._unconfirmed), np.int64),
            "doubts": np.array(list(self._unconfirmed.values()), np.int8),
        }

    def restore(self, state: State) -> None:
        rules, keys = msgspec.convert(state["rules"], list[Rule]), state["keys"].tolist()
        self.further_slots = state["further_slots"]
        self._rules = dict(zip(keys, map(rules.__getitem__, state["rule_of"].tolist()), strict=True))
        self._rewards = dict(zip(state["rewarded"].tolist(), state["rewards"].tolist(), strict=True))
        self._metrics = dict(state.get("metrics", ()))
        self._unconfirmed = dict(zip(state["doubted"].tolist(), state["doubts"].tolist(), strict=True))
        self._deadlines = sorted(zip(state["deadlines"].tolist(), keys, strict=True))
