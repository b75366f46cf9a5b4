"""Items that nobody has met join a running shop. Are the hits among them found, and at what cost?"""

from typing import NamedTuple

import numpy as np

from loadtest.quality.recommend.likes import Likes
from loadtest.quality.recommend.players import Product
from loadtest.quality.recommend.shop import SLOTS, Habits, Shop

NEW, HITS, IMPRESSIONS = 50, 5, 12_000
_MOST_LIKED, _VISITS_BEFORE = 20, 2


class Launch(NamedTuple):
    """All are counted from the launch on."""

    clicks: int
    hits_on_top: float
    """The share of the hits that are in the top tenth by showings."""
    others_on_top: float
    showings_of_hits: int
    showings_of_others: int


def pick(likes: Likes, rng: np.random.Generator) -> np.ndarray:
    """First the hits, from the 20 most liked, and then items from outside the most liked tenth."""
    ranked = np.argsort(-likes.liked.sum(axis=0), kind="stable")
    hits = rng.choice(ranked[:_MOST_LIKED], HITS, replace=False)
    return np.concatenate([hits, rng.choice(ranked[len(ranked) // 10 :], NEW - HITS, replace=False)])


def launch(likes: Likes, seed: int, *, is_added: bool) -> Launch:
    shop, new = Shop(likes, Habits(), seed), pick(likes, np.random.default_rng([seed, 3]))
    shop.hold_back(new)
    player = Product(shop, seed)
    shop.serve(player, _VISITS_BEFORE * len(likes.liked))
    before = shop.showings.sum(axis=0)
    if is_added:
        shop.listed[new] = True
        player.add(np.sort(new))
    clicks = shop.serve(player, IMPRESSIONS // SLOTS).sum()
    showings = shop.showings.sum(axis=0) - before
    own = showings[new]
    on_top = own > np.sort(showings)[::-1][len(showings) // 10]  # A tie at the edge is outside.
    return Launch(int(clicks), on_top[:HITS].mean(), on_top[HITS:].mean(), own[:HITS].sum(), own[HITS:].sum())
