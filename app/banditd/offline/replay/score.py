"""The results of one run, as running sums whose size does not grow with the rounds."""

from typing import NamedTuple

import numpy as np

from banditd.offline.replay.latency import Latencies
from banditd.offline.streams.base import Rounds
from banditd.records.errors import Invalid

CURVE_POINTS = 2000
RECOVERED_REWARD = 0.75
# Recovery is judged over at least this many rounds, since the mean of fewer could reach the mark by luck.
_SHORTEST_RECOVERY = 1000
_SHORTEST_BLOCK = 50
_LONGEST_TAIL = 100_000


class Played(NamedTuple):
    """What a player did in n rounds."""

    chosen: np.ndarray  # int [n]: indices into each round's arms
    seconds: np.ndarray  # float64 [n]: how long each decision took
    unlogged: int = 0


def tail_of(rounds: int) -> int:
    return max(1, min(_LONGEST_TAIL, rounds // 5))


class Score:
    def __init__(self, rounds: int, drift_every: int | None = None) -> None:
        periods = rounds // drift_every if drift_every else 0
        if periods > CURVE_POINTS:
            raise Invalid(
                f"That makes {periods:,} drifts, and a replay reports on at most {CURVE_POINTS:,}. "
                "Raise --drift-every or lower --rounds."
            )
        self.rounds, self.drift_every = rounds, drift_every
        self.done = self.unlogged = 0
        self.seconds = 0.0
        self.latencies = Latencies()
        self._block = max(_SHORTEST_BLOCK, -(-rounds // CURVE_POINTS))
        self.block_ends = np.minimum(np.arange(0, rounds, self._block) + self._block, rounds)
        """The rounds done at each point of the curves."""
        self._reward, self._regret = np.zeros((2, len(self.block_ends)))
        self._period_tails = np.zeros(periods)
        self._final_tail = 0.0
        self._best = 0

    def add(self, rounds: Rounds, played: Played) -> None:
        rows = np.arange(len(played.chosen))
        reward = rounds.rewards[rows, played.chosen]
        regret = rounds.expected.max(1) - rounds.expected[rows, played.chosen]
        at = self.done + rows
        np.add.at(self._reward, at // self._block, reward)
        np.add.at(self._regret, at // self._block, regret)
        self._best += int((regret == 0).sum())
        self._final_tail += float(reward[at >= self.rounds - tail_of(self.rounds)].sum())
        if self.drift_every:
            period, within = np.divmod(at, self.drift_every)
            late = (within >= self.drift_every - tail_of(self.drift_every)) & (period < len(self._period_tails))
            np.add.at(self._period_tails, period[late], reward[late])
        self.latencies.add(played.seconds)
        self.unlogged += played.unlogged
        self.done += len(rows)

    @property
    def mean_reward(self) -> float:
        return float(self._reward.sum() / self.rounds)

    @property
    def final_reward(self) -> float:
        return self._final_tail / tail_of(self.rounds)

    @property
    def best_arm_rate(self) -> float:
        return self._best / self.rounds

    @property
    def regret(self) -> float:
        return float(self._regret.sum())

    @property
    def regret_curve(self) -> np.ndarray:
        """The regret so far at each of `block_ends`."""
        return self._regret.cumsum()

    @property
    def reward_curve(self) -> np.ndarray:
        """The mean reward of each block."""
        means: np.ndarray = self._reward / np.diff(self.block_ends, prepend=0)
        return means

    @property
    def drifts(self) -> range:
        """The rounds done at each drift."""
        return range(self.drift_every, self.rounds, self.drift_every) if self.drift_every else range(0)

    @property
    def reward_before_drifts(self) -> list[float]:
        """The final reward of each whole period."""
        return [total / tail_of(self.drift_every or 0) for total in self._period_tails.tolist()]

    @property
    def rounds_to_recover(self) -> list[int | None]:
        """For each drift, the rounds until the mean reward is back at `RECOVERED_REWARD`; None if not by the next."""
        span = -(-_SHORTEST_RECOVERY // self._block)
        starts, ends = np.r_[0, self.block_ends][:-span], self.block_ends[span - 1 :]
        earned = np.r_[0, self._reward.cumsum()]
        good = earned[span:] - earned[:-span] >= RECOVERED_REWARD * (ends - starts)
        waits = []
        for drift in self.drifts:
            recovered = ends[good & (starts >= drift) & (ends <= drift + self.drifts.step)]
            waits.append(int(recovered[0]) - drift if len(recovered) else None)
        return waits
