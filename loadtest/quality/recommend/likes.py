"""Who likes what, from public data in the folder that BANDITD_DATASETS names. The results page credits each source."""

import csv
import gzip
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from loadtest.quality.suite.real import folder
from loadtest.script import Failed

MOST_ITEMS = MOST_USERS = 2000

Source = tuple[list[tuple[str, str]], dict[str, list[str]]]
"""Each like as a user and an item, and the items' tags."""


class Likes(NamedTuple):
    liked: np.ndarray
    """[users, items] booleans."""
    tags: list[list[str]]
    """Of each item."""


def _rows(name: str) -> list[list[str]]:
    """All but the header."""
    path = folder() / name
    if not path.exists():
        raise Failed(f"There is no {path}. Set BANDITD_DATASETS, or leave this set out of --data.")
    if path.suffix == ".gz":
        with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
            return list(csv.reader(file))[1:]
    return [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()[1:]]


def movielens() -> Source:
    """MovieLens 100K, as the package `recbole` has it. A like is a rating of 4 or 5."""
    pairs = [(user, item) for user, item, rating, _ in _rows("movielens/ml-100k.inter") if float(rating) >= 4]
    return pairs, {item: genres.split() for item, _, _, genres in _rows("movielens/ml-100k.item")}


def kuairec() -> Source:
    pairs = [(user, item) for user, item, value in _rows("kuairec/interactions.csv.gz") if float(value) > 0]
    return pairs, {item: [f"t{tag}" for tag in tags.split("|") if tag] for item, tags in _rows("kuairec/items.csv.gz")}


def jester() -> Source:
    """A like is a rating of 5 or more, out of 10. The jokes have no tags."""
    liked = np.array(_rows("jester.csv.gz"), float) >= 5
    return [(str(reader), str(joke)) for reader, joke in np.argwhere(liked).tolist()], {}


SOURCES: dict[str, Callable[[], Source]] = {"movielens": movielens, "kuairec": kuairec, "jester": jester}


@cache
def _whole(name: str) -> Likes:
    pairs, tags = SOURCES[name]()
    (users, rows), (items, columns) = (np.unique(ids, return_inverse=True) for ids in zip(*pairs, strict=True))
    liked = np.zeros((len(users), len(items)), bool)
    liked[rows, columns] = True
    kept = np.argsort(-liked.sum(axis=0), kind="stable")[:MOST_ITEMS]
    return Likes(liked[:, kept], [tags.get(item, []) for item in items[kept]])


def draw(name: str, rng: np.random.Generator) -> Likes:
    """The most liked items, shuffled so that neither ids nor order tell a player anything."""
    liked, tags = _whole(name)
    users, items = rng.permutation(len(liked))[:MOST_USERS], rng.permutation(len(tags))
    return Likes(liked[np.ix_(users, items)], [tags[item] for item in items])
