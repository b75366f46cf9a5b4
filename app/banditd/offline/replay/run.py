"""Plays a stream and keeps the score."""

from collections.abc import Callable
from time import perf_counter

from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from banditd.offline.replay.player import LocalPlayer, Player
from banditd.offline.replay.score import Score
from banditd.offline.streams.base import Stream
from banditd.records.config import BanditConfig

PlayerMaker = Callable[[BanditConfig, int], Player]
"""From a configuration and a seed."""


def run(
    stream: Stream,
    config: BanditConfig,
    *,
    rounds: int | None = None,
    seed: int = 0,
    drift_every: int | None = None,
    make_player: PlayerMaker = LocalPlayer,
    advance: Callable[[int], None] | None = None,
) -> Score:
    """One run of one policy, with the stream's reward range. `advance` is called with each turn's size."""
    score = Score(rounds or stream.length, drift_every)
    reader = stream.open(seed, drift_every)
    player = make_player(config.patched({"reward_range": list(stream.reward_range)}), seed)
    # After the player is made: the limit reaches only the libraries that are loaded by then.
    with threadpool_limits(1):
        began = perf_counter()
        while score.done < score.rounds:
            turn = reader.take(min(player.next_turn(), score.rounds - score.done))
            score.add(turn, player.play(turn))
            if advance:
                advance(len(turn.contexts))
        score.seconds = perf_counter() - began
    return score
