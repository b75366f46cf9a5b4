"""Who plays the rounds of a replay, and the player that runs the engine in this process."""

from collections.abc import Sequence
from time import perf_counter
from typing import Protocol

import numpy as np

from banditd.engine.deciding.offer import Offer, make_offer
from banditd.engine.deciding.stages import choose
from banditd.engine.model.model import Model
from banditd.engine.model.outcome import Outcome
from banditd.engine.model.rehearsal import warm_up
from banditd.features.flatten import flatten
from banditd.offline.replay.score import Played
from banditd.offline.streams.base import Rounds
from banditd.records.config import BanditConfig
from banditd.records.fields import Arm

_LARGEST_BATCH = 64
_ROUNDS_DONE_PER_BATCH_ROUND = 200
# A turn is the rounds that are read, played and scored in one step. At this size the overhead is negligible.
TURN = 512
# Keeps the decisions' draws apart from those of the model and the stream, which get the same seed.
_DECISION_DRAWS = 2


class Player(Protocol):
    def next_turn(self) -> int:
        """How many rounds the next call of `play` should bring. The last may bring fewer."""

    def play(self, rounds: Rounds) -> Played:
        """Choose in each round, and learn from the reward of the chosen arm alone."""


def batch_size(done: int) -> int:
    """Large batches are faster but delay learning, so a batch is at most 0.5% of the rounds played so far."""
    return min(max(done // _ROUNDS_DONE_PER_BATCH_ROUND, 1), _LARGEST_BATCH)


class LocalPlayer:
    """Decides a batch of rounds, then learns from it."""

    def __init__(self, config: BanditConfig, seed: int, batch: int | None = None, turn: int = TURN) -> None:
        """A turn is the fewest whole batches that hold `turn` rounds, so its size never alters the run."""
        warm_up(config, learning=True)
        self.model = Model(config, seed)
        self._floor, self._batch, self._turn = config.min_exploration, batch, turn
        self._rng = np.random.default_rng([seed, _DECISION_DRAWS])
        self._done = 0
        self._arms: Sequence[Arm] = ()
        self._offer = make_offer(self._arms)

    def next_turn(self) -> int:
        count = 0
        while count < self._turn:
            count += self._batch or batch_size(self._done + count)
        return count

    def play(self, rounds: Rounds) -> Played:
        count = len(rounds.contexts)
        played = Played(np.empty(count, np.intp), np.empty(count))
        start = 0
        while start < count:
            stop = start + (self._batch or batch_size(self._done + start))
            played.chosen[start:stop], played.seconds[start:stop] = self._play_batch(rounds.part(start, stop))
            start = stop
        self._done += count
        return played

    def _play_batch(self, rounds: Rounds) -> tuple[list[int], float]:
        contexts = list(map(flatten, rounds.contexts))
        offers = [self._offer if arms is self._arms else self._new_offer(arms) for arms in rounds.arms]
        began = perf_counter()
        choices = choose(self.model, contexts, offers, self._floor, self._rng)
        seconds = perf_counter() - began
        self.model.learn(
            [
                Outcome(context, offer.ids, arm, offer.features[arm], probabilities[arm], trace, rewards[arm])
                for context, offer, (arm, probabilities, _, trace), rewards in zip(
                    contexts, offers, choices, rounds.rewards.tolist(), strict=True
                )
            ]
        )
        return [choice.arm for choice in choices], seconds

    def _new_offer(self, arms: Sequence[Arm]) -> Offer:
        self._arms, self._offer = arms, make_offer(arms)
        return self._offer
