"""Showings and each metric's total, by campaign and by arm. Unlike the tally, it counts all that was shown."""

from collections.abc import Collection, Sequence
from itertools import chain

import numpy as np

from banditd.engine.joining.joined import Joined, Shown
from banditd.engine.report.account import Account
from banditd.records.config import BanditConfig
from banditd.records.objective import LARGEST_SUM, MAX_METRICS, PLAIN
from banditd.records.state import Stateful

MOST_CELLS = 300_000
_MOST_METRICS = 2 * MAX_METRICS


class Ledger(Stateful):
    """An account's columns are the showings, and then `metrics`."""

    training = ("campaigns", "arms", "metrics", "began", "changes")

    def __init__(self, most_cells: int = MOST_CELLS) -> None:
        self.campaigns, self.arms = Account(most_cells), Account(most_cells)
        self.metrics = [PLAIN]
        self.began = 0
        """Where the bandit is older than its ledger: what settled before this time is missing."""
        self.changes = 0
        for account in self.campaigns, self.arms:
            account.take_columns([-1, -1])

    def add(
        self, joined: Sequence[Joined], silent: Collection[int], now: int, config: BanditConfig, *, amends: bool = False
    ) -> None:
        """`silent` has the keys whose reward is only what silence is worth. With `amends`, they bring later metrics."""
        times, decisions, slots, rewards, metrics, keys = zip(*joined, strict=True)
        names = dict.fromkeys(chain.from_iterable(filter(None, metrics)))
        self._make_room(names, config)
        sums = np.zeros((len(joined), 1 + len(self.metrics)))
        sums[:, 0] = not amends
        sums[:, 1] = [reward if own is None else 0.0 for reward, own in zip(rewards, metrics, strict=True)]
        for name in names:
            sums[:, 1 + self.metrics.index(name)] += [own.get(name, 0.0) if own else 0.0 for own in metrics]
        if silent:
            sums[[key in silent for key in keys], 1] = 0
        filled = [decision.slots[slot] for decision, slot in zip(decisions, slots, strict=True)]
        arms = [str(decision.arms[slot.arm]) for decision, slot in zip(decisions, filled, strict=True)]
        campaigns = [slot.campaign for slot in filled]
        self._enter(times, arms, campaigns, sums.clip(-LARGEST_SUM, LARGEST_SUM), now, config.timezone)

    def add_unrewarded(self, shown: Sequence[Shown], now: int, zone: str) -> None:
        times, arms, campaigns = zip(*shown, strict=True)
        sums = np.zeros((len(shown), 1 + len(self.metrics)))
        sums[:, 0] = 1
        self._enter(times, arms, campaigns, sums, now, zone)

    def _enter(
        self, times: Sequence[int], arms: Sequence[str], campaigns: Sequence[str], sums: np.ndarray, now: int, zone: str
    ) -> None:
        column = np.array(times, np.int64)
        self.arms.add(column, arms, sums, now, zone)
        self.campaigns.add(column, campaigns, sums, now, zone)
        self.changes += 1

    def _make_room(self, names: Collection[str], config: BanditConfig) -> None:
        """A metric that has left the bandit's list may still be owed for, so it stays until its room is needed."""
        if not (new := [name for name in names if name not in self.metrics]):
            return
        kept = self.metrics
        if len(kept) + len(new) > _MOST_METRICS:
            kept = [name for name in kept if name == PLAIN or name in config.metrics or name in names]
        for account in self.campaigns, self.arms:
            account.take_columns([0, *(1 + self.metrics.index(name) for name in kept), *[-1] * len(new)])
        self.metrics = kept + new
