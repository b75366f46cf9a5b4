"""Logs made from Covertype, where every arm's reward is known, and so is the true value of any policy."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from banditd.engine.deciding.offer import make_offer
from banditd.engine.deciding.stages import choose
from banditd.features.flatten import flatten
from banditd.offline.evaluation.batches import Batch
from banditd.offline.evaluation.candidates import Candidate, Choices
from banditd.offline.logs.base import Log, Row
from banditd.offline.policy_flags import configs_for
from banditd.offline.replay.player import LocalPlayer
from banditd.offline.streams.labelled import LabelledStream
from banditd.policies.choice import draw_index, mixed_with_uniform
from banditd.records.logged import FORMAT, LoggedOutcome


class Frozen(Candidate):
    """LinUCB after some rounds of play. It is greedy and learns no more."""

    def __init__(self, stream: LabelledStream, rounds: int, seed: int) -> None:
        self.name = f"linucb after {rounds:,} rounds"
        player = LocalPlayer(configs_for(["linucb"])[0], seed, batch=20)
        player.play(stream.open(seed).take(rounds))
        self._model, self._offer = player.model, make_offer(stream.arms)

    def probabilities(self, contexts: list) -> np.ndarray:  # [n, arms]
        choices = choose(self._model, contexts, [self._offer] * len(contexts), 0.0, np.random.default_rng(0))
        return np.array([choice.probabilities for choice in choices])

    def over(self, stream: LabelledStream) -> np.ndarray:
        parts = np.array_split(np.arange(stream.length), stream.length // 4096 + 1)
        return np.concatenate([self.probabilities(list(map(flatten, stream.contexts_of(rows)))) for rows in parts])

    def choose(self, batch: Batch) -> Choices:
        return Choices(self.probabilities(batch.contexts).ravel())


class DrawnLog(Log):
    """Rows drawn with replacement, and played by `policy` [stream rows, arms] but for a share of even exploration."""

    def __init__(self, stream: LabelledStream, policy: np.ndarray, exploration: float, size: int, seed: int) -> None:
        super().__init__(Path("covertype"))
        self._stream, self._policy, self._exploration, self._size, self._seed = stream, policy, exploration, size, seed

    def rows(self) -> Iterator[Row]:
        stream, rng, arms = self._stream, np.random.default_rng(self._seed), list(self._stream.arms)
        for start in range(0, self._size, 4096):
            rows = rng.integers(stream.length, size=min(4096, self._size - start))
            chances = mixed_with_uniform(self._policy[rows], self._exploration)
            played = zip(stream.contexts_of(rows), draw_index(chances, rng).tolist(), strict=True)
            for at, (context, arm) in enumerate(played):
                outcome = LoggedOutcome(
                    format=FORMAT,
                    context=context,
                    arms=arms,
                    arm=arms[arm],
                    propensity=float(chances[at, arm]),
                    reward=float(arm == stream.labels[rows[at]]),
                )
                yield Row(start + at + 1, outcome)
