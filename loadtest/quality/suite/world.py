"""What a world is, and how a player is scored in it."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from banditd.offline.streams.base import Rounds


class World(NamedTuple):
    blocks: Callable[[], Iterator[Rounds]]
    """The same rounds at each call. A block's feedback comes once all of it has been decided."""
    reward_range: tuple[float, float] = (0, 1)
    attention: tuple[float, ...] = (1.0,)
    """The chance that each slot is looked at."""
    spans: dict[str, range] | None = None
    """Rounds over which to measure how often the best arm is chosen."""
    cell: Callable[[Any], Hashable] | None = None
    """The part of a context that sets the arms apart, as an analyst who knew the world would tell it."""


class Player(Protocol):
    def choose(self, rounds: Rounds) -> np.ndarray:
        """[n, slots] indices into the offers. It reads only the contexts and the arms."""

    def learn(self, rewards: np.ndarray) -> None:
        """[n, slots]: what the last choices earned."""


def play(world: World, player: Player, seed: int) -> dict[str, float]:
    """The regret, that of choosing at random, and the best-arm rate in each span."""
    attention, rng = np.array(world.attention), np.random.default_rng([seed, 3])
    regret, uniform, is_best = 0.0, 0.0, []
    for rounds in world.blocks():
        chosen = player.choose(Rounds(rounds.contexts, rounds.arms, np.empty(0), np.empty(0)))
        seen = rng.random(chosen.shape) < attention
        player.learn(np.take_along_axis(rounds.rewards, chosen, 1) * seen)
        expected = np.take_along_axis(rounds.expected, chosen, 1)
        best = -np.sort(-rounds.expected, axis=1)[:, : len(attention)]
        regret += float(((best - expected) @ attention).sum())
        uniform += float(((best - rounds.expected.mean(axis=1, keepdims=True)) @ attention).sum())
        is_best.append(expected[:, 0] == best[:, 0])
    rates = {name: float(np.concatenate(is_best)[span].mean()) for name, span in (world.spans or {}).items()}
    return {"regret": regret, "uniform": uniform, **rates}
