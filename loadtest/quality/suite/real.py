"""Worlds made from public data, in the folder that BANDITD_DATASETS names. The results page credits each source."""

import csv
import gzip
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from banditd.offline.streams.base import Rounds, Stream
from banditd.offline.streams.covertype import covertype
from banditd.offline.streams.table import TableStream
from loadtest.quality.suite.world import World

TABLE_ROUNDS, TABLE_DELAY = 5000, 10
_TESTS, _READERS_A_TEST, _RATE_FACTOR = 80, 1000, 5


def folder() -> Path:
    return Path(os.environ.get("BANDITD_DATASETS", "datasets"))


def _rows(name: str) -> list[dict[str, str]]:
    with gzip.open(folder() / name, "rt", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _in_blocks(rounds: Rounds, delay: int, **fields: Any) -> World:
    starts = range(0, len(rounds.contexts), delay)
    return World(lambda: (rounds.part(start, start + delay) for start in starts), **fields)


def upworthy(seed: int) -> World:
    """A run of real headline tests. Each gets 1,000 simulated readers, who click at five times its real rates."""
    tests = defaultdict(lambda: defaultdict(lambda: np.zeros(2)))
    for row in sorted(_rows("upworthy.csv.gz"), key=lambda row: row["test_week"]):
        counts = tests[row["clickability_test_id"], row["eyecatcher_id"]][row["headline"]]
        counts += int(row["clicks"]), int(row["impressions"])
    contests = [test for test in tests.values() if len(test) > 1]
    first = int(np.random.default_rng(seed).integers(len(contests) - _TESTS))

    def blocks() -> Iterator[Rounds]:
        rng = np.random.default_rng([seed, 1])
        for number, test in enumerate(contests[first : first + _TESTS]):
            arms = [{"id": f"{number}-{at}", "features": {"headline": text}} for at, text in enumerate(test)]
            rates = np.tile([min(_RATE_FACTOR * clicks / shown, 1) for clicks, shown in test.values()], (100, 1))
            for _ in range(_READERS_A_TEST // 100):
                yield Rounds([None] * 100, [arms] * 100, rates, 1.0 * (rng.random(rates.shape) < rates))

    return World(blocks)


def jester(seed: int) -> World:
    """A reader's ratings of 32 jokes are the context, and 8 other jokes are the arms."""
    rows = _rows("jester.csv.gz")
    jokes, ratings = list(rows[0]), np.array([list(map(float, row.values())) for row in rows])
    ratings = np.random.default_rng(seed).permutation(ratings)
    contexts = [dict(zip(jokes[:32], row, strict=True)) for row in ratings[:, :32].tolist()]
    rounds = Rounds(contexts, [jokes[32:]] * len(rows), ratings[:, 32:], ratings[:, 32:])
    return _in_blocks(rounds, TABLE_DELAY, reward_range=(-10, 10))


def banking(intents: int, seed: int) -> World:
    """A customer's question is the context, and its intent the arm that pays."""
    rows, rng = _rows("banking77.csv.gz"), np.random.default_rng(seed)
    arms = rng.permutation(sorted({row["label"] for row in rows}))[:intents].tolist()
    rows = [rows[at] for at in rng.permutation(len(rows)) if rows[at]["label"] in arms]
    paid = np.eye(intents)[[arms.index(row["label"]) for row in rows]]
    return _in_blocks(Rounds([{"text": row["text"]} for row in rows], [arms] * len(rows), paid, paid), TABLE_DELAY)


def _of_stream(stream: Stream, seed: int, rounds: int) -> World:
    return _in_blocks(stream.open(seed).take(min(rounds, stream.length)), TABLE_DELAY)


def table(path: Path, seed: int) -> World:
    return _of_stream(TableStream(path, "label"), seed, TABLE_ROUNDS)


def covertype_in_order(seed: int) -> World:
    """Neighbouring patches of land follow each other, so the best arm keeps changing."""
    stream = covertype()
    stream.shuffle = False
    reader = stream.open(seed)
    reader.take(20_000 * (1 + seed % 20))
    return _in_blocks(reader.take(20_000), TABLE_DELAY)


WORLDS: dict[str, Callable[[int], World]] = {
    "upworthy": upworthy,
    "jester": jester,
    "banking-20": partial(banking, 20),
    "banking-77": partial(banking, 77),
    "covertype-in-order": covertype_in_order,
}


def tables() -> dict[str, Callable[[int], World]]:
    paths = sorted((folder() / "tables").glob("*.csv.gz"))
    return {f"table-{path.name.partition('.')[0]}": partial(table, path) for path in paths}
