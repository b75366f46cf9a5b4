"""Vowpal Wabbit as a player of `banditd.offline`. It needs the `vw` extra.

It has two advantages over banditd's policies: its features are scaled and binned with statistics of a sample
of the stream, taken before the first round, and it learns after every round instead of after every batch.

Namespaces: U is the context. A is an arm's features, or its id if it has none. I is the id of an arm with
features, kept out of the interactions so that short-lived ids do not dilute what the features teach.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate, pairwise
from time import perf_counter
from typing import Any

import numpy as np
from vowpalwabbit import Workspace

from banditd.features.flatten import Key, flatten
from banditd.offline.replay.score import Played
from banditd.offline.streams.base import Rounds
from banditd.records.fields import Arm, DescribedArm, arm_id

_BINS = 16
_TURN = 512
_CACHED_VALUES = 2**18
# Keeps the decisions' draws apart from those of the stream, which gets the same seed.
_DECISION_DRAWS = 2


class FeatureText:
    """Writes JSON in Vowpal Wabbit's text format. Names become serial numbers, so no user's text is parsed."""

    def __init__(self, sample: Iterable[Any]) -> None:
        numbers: dict[Key, list[float]] = defaultdict(list)
        self._vector_peaks: dict[Key, float] = {}
        for features in map(flatten, sample):
            for key, value in zip(*features, strict=True):
                if key[-1] is None:
                    numbers[key].append(value)
                elif isinstance(key[-1], int) and abs(value) > self._vector_peaks.get(key[:-1], 0):
                    self._vector_peaks[key[:-1]] = abs(value)
        self._scales = {key: _mean_deviation_edges(values) for key, values in numbers.items()}
        self._names: dict[Key, str] = {}
        self._cached_words = lru_cache(_CACHED_VALUES)(self._words)

    def __call__(self, context: Any) -> str:
        return " ".join(map(self._cached_words, *flatten(context)))

    def _words(self, key: Key, value: float) -> str:
        name = self._names.setdefault(key, f"f{len(self._names)}")
        if isinstance(key[-1], str):
            words = re.findall(r"\w+", key[-1].lower()) if " " in key[-1] else []
            grams = [(*key[:-1], "word", gram) for gram in (*words, *map(" ".join, pairwise(words)))]
            return " ".join([name, *(self._names.setdefault(gram, f"f{len(self._names)}") for gram in grams)])
        if isinstance(key[-1], int):
            return f"{name}:{value / self._vector_peaks.get(key[:-1], 1):.4g}"
        mean, deviation, edges = self._scales.get(key, (0.0, 1.0, []))
        return f"{name}:{(value - mean) / deviation:.4g} {name}b{bisect_left(edges, value)}"


def _mean_deviation_edges(values: list[float]) -> tuple[float, float, list[float]]:
    column = np.array(values, np.float64)
    edges = np.quantile(column, np.arange(1, _BINS) / _BINS)
    return float(column.mean()), float(column.std()) or 1.0, edges.tolist()


class VwPlayer:
    def __init__(self, flags: str, sample: Rounds, reward_range: tuple[float, float], seed: int) -> None:
        """Only the contexts and the arms of `sample` are read, never its rewards."""
        self.workspace = Workspace(f"--cb_explore_adf --quiet -b 22 --random_seed {seed} {flags}")
        self.context_text = FeatureText(sample.contexts)
        described = {arm.id: arm.features for arms in sample.arms for arm in arms if isinstance(arm, DescribedArm)}
        self._arm_text = FeatureText(described.values())
        self._arm_lines: dict[str | int, tuple[Arm, str]] = {}
        # Scaled but not shifted: an untried arm is predicted to cost 0, which must not mean the worst reward.
        self._reward_span = reward_range[1] - reward_range[0]
        self._rng = np.random.default_rng([seed, _DECISION_DRAWS])

    def next_turn(self) -> int:
        return _TURN

    def play(self, rounds: Rounds) -> Played:
        count, workspace = len(rounds.contexts), self.workspace
        played = Played(np.empty(count, np.intp), np.empty(count))
        costs = (-rounds.rewards / self._reward_span).tolist()
        offered, arm_lines = None, ""
        for at, draw in enumerate(self._rng.random(count).tolist()):
            began = perf_counter()
            if rounds.arms[at] is not offered:
                offered = rounds.arms[at]
                arm_lines = "\n".join(map(self.arm_line, offered))
            examples = workspace.parse(f"shared |U {self.context_text(rounds.contexts[at])}\n{arm_lines}")
            probabilities = workspace.predict(examples)
            totals = list(accumulate(probabilities))
            arm = bisect_left(totals, (1 - draw) * totals[-1])
            played.chosen[at], played.seconds[at] = arm, perf_counter() - began
            examples[1 + arm].set_label_string(f"0:{costs[at][arm]}:{probabilities[arm]}")
            workspace.learn(examples)
            workspace.finish_example(examples)
        return played

    def arm_line(self, arm: Arm) -> str:
        known = self._arm_lines.get(name := arm_id(arm))
        if known is None or (known[0] is not arm and known[0] != arm):
            identity = f"id{str(name).encode().hex()}"
            features = self._arm_text(arm.features) if isinstance(arm, DescribedArm) else ""
            line = f"|I {identity} |A {features}" if features else f"|A {identity}"
            known = self._arm_lines[name] = arm, line
        return known[1]
