"""A classification data set as a bandit problem."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from banditd.offline.streams.base import Rounds, Stream
from banditd.records.fields import Arm

_BLOCK = 1024

ContextsOf = Callable[[np.ndarray], list[Any]]
"""From row numbers to their contexts, which are built only as they are played."""


class LabelledStream(Stream):
    """An arm for each class; the row's own class pays 1. The rows are shuffled once and played in a loop."""

    def __init__(
        self, contexts_of: ContextsOf, labels: np.ndarray, arms: Sequence[Arm], *, shuffle: bool = True
    ) -> None:
        """`labels` are indices into `arms`."""
        self.contexts_of, self.labels, self.arms, self.shuffle = contexts_of, labels, arms, shuffle
        self.length = len(labels)

    def payoffs(self, labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The expected and the realised rewards, each [n, k]."""
        right = (labels[:, None] == np.arange(len(self.arms))).astype(np.float64)
        return right, right

    def blocks(self, rng: np.random.Generator) -> Iterator[Rounds]:
        order = rng.permutation(self.length) if self.shuffle else np.arange(self.length)
        while True:
            for start in range(0, self.length, _BLOCK):
                rows = order[start : start + _BLOCK]
                payoffs = self.payoffs(self.labels[rows], rng)
                yield Rounds(self.contexts_of(rows), [self.arms] * len(rows), *payoffs)


def named_columns(columns: dict[str, np.ndarray]) -> ContextsOf:
    """Contexts with a field for each column. Text columns have dtype `object`."""
    names = list(columns)

    def contexts_of(rows: np.ndarray) -> list[Any]:
        values = zip(*(column[rows].tolist() for column in columns.values()), strict=True)
        # A `strict` argument would add a third to the cost of a context.
        return [dict(zip(names, row)) for row in values]  # noqa: B905

    return contexts_of
