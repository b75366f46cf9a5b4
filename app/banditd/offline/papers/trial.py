"""One run of one contender, and what is kept of it."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from time import process_time
from typing import NamedTuple, Protocol, cast

import msgspec

from banditd.offline.policy_flags import configs_for
from banditd.offline.replay.player import TURN, LocalPlayer
from banditd.offline.replay.run import run
from banditd.offline.replay.score import Played
from banditd.offline.streams.base import Rounds
from banditd.offline.streams.registry import load_stream
from banditd.policies.registry import spelled_out
from banditd.records.config import BanditConfig

_ROUNDS_BETWEEN_EIGENVALUES = 10

stream_named = lru_cache(maxsize=1)(load_stream)


class Contender(NamedTuple):
    policy: str
    settings: tuple[str, ...] = ()
    """As `--set` takes them."""
    watched_arms: tuple[str, ...] = ()
    """The arms whose largest posterior eigenvalue is recorded."""

    @property
    def name(self) -> str:
        return " ".join([self.policy, *self.settings])

    def config(self) -> BanditConfig:
        return configs_for([self.policy], [*self.settings, "min_exploration=0"])[0]


class Experiment(NamedTuple):
    name: str
    title: str
    stream: str
    rounds: int
    contenders: tuple[Contender, ...]
    drift_every: int | None = None
    reference_reward: float | None = None
    """Where the best arm always pays 1: count regret against this reward a round instead."""


class Run(msgspec.Struct):
    final_reward: float
    cpu_seconds: float
    rounds: list[int]
    regret: list[float]
    """Against the best arm, at each of `rounds`."""
    watched_rounds: list[int] = []
    eigenvalues: dict[str, list[float]] = {}
    """By arm, at each of `watched_rounds`."""


Results = Mapping[Experiment, Mapping[Contender, Sequence[Run]]]
"""The runs are in the order of their seeds."""


class Trial(NamedTuple):
    experiment: Experiment
    contender: Contender
    seed: int

    def file_name(self) -> str:
        """The name holds a hash of every setting, defaults included, so a saved run is reused only if they match."""
        experiment, policy = self.experiment, spelled_out(self.contender.config().policy)
        settings = experiment.stream, experiment.drift_every, self.contender.watched_arms, policy.model_dump()
        digest = hashlib.sha256(msgspec.json.encode(settings, order="sorted")).hexdigest()[:8]
        name = re.sub(r"\W+", "-", self.contender.name)
        return f"{experiment.name}_{name}_{experiment.rounds}_seed{self.seed}_{digest}.json"

    def play(self) -> Run:
        experiment, players = self.experiment, []

        def make_player(config: BanditConfig, seed: int) -> _MeteredPlayer:
            players.append(_MeteredPlayer(config, seed, self.contender.watched_arms))
            return players[0]

        score = run(
            stream_named(experiment.stream),
            self.contender.config(),
            rounds=experiment.rounds,
            seed=self.seed,
            drift_every=experiment.drift_every,
            make_player=make_player,
        )
        (player,) = players
        curve = [0, *score.block_ends.tolist()], [0.0, *score.regret_curve.tolist()]
        return Run(score.final_reward, player.cpu_seconds, *curve, player.watched_rounds, player.eigenvalues)


class _HasPosterior(Protocol):
    def largest_eigenvalue(self, arm_row: int) -> float: ...


class _MeteredPlayer(LocalPlayer):
    def __init__(self, config: BanditConfig, seed: int, watched_arms: tuple[str, ...]) -> None:
        super().__init__(config, seed, turn=_ROUNDS_BETWEEN_EIGENVALUES if watched_arms else TURN)
        self.cpu_seconds = 0.0
        self.watched_rounds: list[int] = []
        self.eigenvalues: dict[str, list[float]] = {arm: [] for arm in watched_arms}
        self._watch()

    def play(self, rounds: Rounds) -> Played:
        began = process_time()
        played = super().play(rounds)
        self.cpu_seconds += process_time() - began
        self._watch()
        return played

    def _watch(self) -> None:
        if self.eigenvalues:
            self.watched_rounds.append(self._done)
            arm_rows = self.model.arms.find(tuple(self.eigenvalues))
            for values, arm_row in zip(self.eigenvalues.values(), arm_rows, strict=True):
                values.append(cast(_HasPosterior, self.model.policy).largest_eigenvalue(arm_row))
