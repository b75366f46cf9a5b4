"""The product, driven through `banditd.Bandit`, and the baselines that it is held against."""

from collections import defaultdict
from collections.abc import Hashable
from itertools import islice
from typing import Any

import numpy as np

from banditd import Bandit
from banditd.offline.streams.base import Rounds
from banditd.records.fields import DescribedArm
from loadtest.quality.suite.world import World

_SAMPLE_ROUNDS = 2000


def ids_of(arms: Any) -> list[Any]:
    return [arm["id"] if isinstance(arm, dict) else arm for arm in arms]


class Product:
    def __init__(self, policy: str, world: World, seed: int) -> None:
        self.bandit = Bandit(seed=seed, policy={"name": policy}, reward_range=world.reward_range)
        self._slots = len(world.attention)

    def choose(self, rounds: Rounds) -> np.ndarray:
        arms, slots = rounds.arms[0], {"slots": self._slots} if self._slots > 1 else {}
        self._made = self.bandit.decide_many([{"context": each, "arms": arms, **slots} for each in rounds.contexts])
        index = {arm: at for at, arm in enumerate(ids_of(arms))}
        return np.array([[index[arm] for arm, _ in decision.slate] for decision in self._made])

    def learn(self, rewards: np.ndarray) -> None:
        decisions = [decision for decision in self._made for _ in range(self._slots)]
        self.bandit.reward_many(decisions, rewards.ravel(), slots=list(range(self._slots)) * len(self._made))


class Thompson:
    """No context: a Beta(1, 1) for each arm, or a normal where rewards are not clicks."""

    def __init__(self, world: World, seed: int, memory: float = np.inf) -> None:
        """An outcome's weight falls by 1 / e over `memory` rounds."""
        self._rng, self._memory, self._slots = np.random.default_rng([seed, 2]), memory, len(world.attention)
        self._is_binary = world.reward_range == (0, 1)
        self._sums: dict[Any, np.ndarray] = defaultdict(lambda: np.zeros(3))  # Of 1, the reward and its square.

    def choose(self, rounds: Rounds) -> np.ndarray:
        self._offered = [self._sums[arm] for arm in ids_of(rounds.arms[0])]
        (tries, total, squares), shape = np.array(self._offered).T, (len(rounds.contexts), len(self._offered))
        if self._is_binary:
            draws = self._rng.beta(1 + total, 1 + np.maximum(tries - total, 0), shape)
        else:
            # Each arm starts from one outcome with the mean and the variance of all.
            mean = total.sum() / max(tries.sum(), 1)
            own_mean = (total + mean) / (tries + 1)
            variance = max(squares.sum() / max(tries.sum(), 1) - mean**2, 1e-9)
            draws = self._rng.normal(own_mean, np.sqrt(variance / (tries + 1)), shape)
        self._chosen = np.argsort(-draws, axis=1)[:, : self._slots]
        return self._chosen

    def learn(self, rewards: np.ndarray) -> None:
        chosen, earned, count = self._chosen.ravel(), rewards.ravel(), len(self._offered)
        added = np.array([np.bincount(chosen, earned**power, count) for power in range(3)]).T
        for sums, more in zip(self._offered, added, strict=True):
            sums[:] = sums * np.exp(-len(rewards) / self._memory) + more


class Told:
    """Thompson sampling of its own in each cell of the context that matters."""

    def __init__(self, world: World, seed: int) -> None:
        self._cell = world.cell or (lambda _: None)
        self._players: dict[Hashable, Thompson] = defaultdict(lambda: Thompson(world, seed + 1000 * len(self._players)))

    def choose(self, rounds: Rounds) -> np.ndarray:
        self._rows: dict[Hashable, list[int]] = defaultdict(list)
        for row, context in enumerate(rounds.contexts):
            self._rows[self._cell(context)].append(row)
        parts = [self._players[cell].choose(rounds._replace(contexts=rows)) for cell, rows in self._rows.items()]
        return np.concatenate(parts)[np.argsort(np.concatenate(list(self._rows.values())))]

    def learn(self, rewards: np.ndarray) -> None:
        for cell, rows in self._rows.items():
            self._players[cell].learn(rewards[rows])


class VowpalWabbit:
    """It gets words and their pairs, and numbers scaled and binned by a look ahead at the first 2,000 contexts."""

    def __init__(self, flags: str, world: World, seed: int) -> None:
        from loadtest.quality.vw_player import VwPlayer

        delay = len(next(world.blocks()).contexts)
        blocks = list(islice(world.blocks(), _SAMPLE_ROUNDS // delay))
        contexts, arms = [each for block in blocks for each in block.contexts], [_typed(b.arms[0]) for b in blocks]
        # Rewards are scaled as if their usual size were known: a generous range would shrink them to nothing.
        scale = (0, 100) if world.reward_range[1] > 100 else world.reward_range
        self._vw = VwPlayer(flags, Rounds(contexts, arms, np.empty(0), np.empty(0)), scale, seed)
        self._rng, self._slots = np.random.default_rng([seed, 2]), len(world.attention)
        self._span = scale[1] - scale[0]

    def choose(self, rounds: Rounds) -> np.ndarray:
        workspace, lines = self._vw.workspace, "\n".join(map(self._vw.arm_line, _typed(rounds.arms[0])))
        self._texts = [f"shared |U {self._vw.context_text(context)}\n{lines}" for context in rounds.contexts]
        self._examples = list(map(workspace.parse, self._texts))
        self._probabilities = np.array([workspace.predict(examples) for examples in self._examples])
        keys = np.log(np.maximum(self._probabilities, 1e-30)) + self._rng.gumbel(size=self._probabilities.shape)
        self._chosen = np.argsort(-keys, axis=1)[:, : self._slots]
        return self._chosen

    def learn(self, rewards: np.ndarray) -> None:
        workspace = self._vw.workspace
        for (row, slot), arm in np.ndenumerate(self._chosen):
            examples = workspace.parse(self._texts[row]) if slot else self._examples[row]
            cost, propensity = -rewards[row, slot] / self._span, max(self._probabilities[row, arm], 1e-6)
            examples[1 + arm].set_label_string(f"0:{cost}:{propensity}")
            workspace.learn(examples)
            workspace.finish_example(examples)


def _typed(arms: Any) -> list[Any]:
    return [DescribedArm.model_construct(**arm) if isinstance(arm, dict) else arm for arm in arms]
