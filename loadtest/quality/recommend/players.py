"""The product, driven through `banditd.Bandit` with its defaults, and the recommenders that it is held against."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from banditd import Bandit
from loadtest.quality.recommend.shop import SLOTS, Player, Shop

PRODUCT, THOMPSON = "banditd", "Thompson by item"
_NEIGHBOURS, _SHRINKAGE, _RIDGES = 50, 10, (30, 100, 300, 1000)


class Product:
    """Where an item may be shown again, its own caps keep the shop's rules. Otherwise `without` does."""

    def __init__(self, shop: Shop, seed: int) -> None:
        self._shop, self._is_capped = shop, shop.habits.most_showings > 1
        caps = [{"limit": shop.habits.most_showings}, {"limit": 1, "of": "reward"}] if self._is_capped else []
        self.bandit = Bandit(self._arms(np.flatnonzero(shop.listed)), seed=seed, history=True, caps=caps)
        events = [{"unit": f"u{user}", "arm": f"i{item}"} for user, item in np.argwhere(shop.known).tolist()]
        if events:
            self.bandit.record_many(events)

    def _arms(self, items: np.ndarray) -> list[Any]:
        tags = self._shop.tags
        return [{"id": f"i{item}", "features": {"tags": tags[item]}} if tags[item] else f"i{item}" for item in items]

    def add(self, items: np.ndarray) -> None:
        self.bandit.edit_arms(self._arms(items))

    def choose(self, users: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        requests: list[dict[str, Any]] = [{"unit": f"u{user}", "slots": SLOTS} for user in users]
        for request, hidden in zip(requests, self._shop.listed & ~allowed, strict=True):
            if hidden.any() and not self._is_capped:
                request["without"] = [f"i{item}" for item in np.flatnonzero(hidden)]
        self._made = self.bandit.decide_many(requests)
        return np.array([[int(arm[1:]) for arm, _ in decision.slate] for decision in self._made])

    def learn(self, users: np.ndarray, pages: np.ndarray, clicks: np.ndarray) -> None:
        decisions = [decision for decision in self._made for _ in range(SLOTS)]
        self.bandit.reward_many(decisions, clicks.ravel().astype(float), slots=list(range(SLOTS)) * len(users))


def _best(scores: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    return np.argsort(np.where(allowed, -scores, np.inf), axis=1)[:, :SLOTS]


class Fitted:
    """It is fitted once and never explores. A user's clicks join their likes, and popularity breaks ties."""

    def __init__(self, fit: Callable[[np.ndarray], np.ndarray], shop: Shop, seed: int) -> None:
        """`fit` turns the [items, items] counts of users who like both into weights from a liked item to another."""
        known = shop.known.astype(np.float32)
        together = (known.T @ known).astype(float)
        self._shop, self._weights, self._tie_break = shop, fit(together), 1e-9 * together.diagonal()

    def choose(self, users: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        return _best(self._shop.known[users].astype(float) @ self._weights + self._tie_break, allowed)

    def learn(self, users: np.ndarray, pages: np.ndarray, clicks: np.ndarray) -> None:
        """The shop keeps the clicks."""


def nearest(together: np.ndarray) -> np.ndarray:
    """Each item's nearest by cosine, shrunk where few like them."""
    norms = np.sqrt(together.diagonal())
    cosines = together / (np.outer(norms, norms) + _SHRINKAGE)
    np.fill_diagonal(cosines, 0)
    np.put_along_axis(cosines, np.argsort(-cosines, axis=1)[:, _NEIGHBOURS:], 0, 1)
    return cosines


def ease(ridge: float, together: np.ndarray) -> np.ndarray:
    """Steck (2019), "Embarrassingly shallow autoencoders for sparse data"."""
    inverse = np.linalg.inv(together + ridge * np.eye(len(together)))
    return np.eye(len(together)) - inverse / inverse.diagonal()


class Thompson:
    """A Beta(1, 1) for each item, whoever asks."""

    def __init__(self, shop: Shop, seed: int) -> None:
        self._rng, self._counts = np.random.default_rng([seed, 2]), np.ones((2, len(shop.tags)))  # Misses and clicks.

    def choose(self, users: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        return _best(self._rng.beta(self._counts[1], self._counts[0], allowed.shape), allowed)

    def learn(self, users: np.ndarray, pages: np.ndarray, clicks: np.ndarray) -> None:
        np.add.at(self._counts, (clicks.astype(int), pages), 1)


Maker = Callable[[Shop, int], Player]
FITTED: dict[str, Maker] = {
    "Most popular": partial(Fitted, np.zeros_like),
    "Neighbours": partial(Fitted, nearest),
    **{f"EASE {ridge}": partial(Fitted, partial(ease, ridge)) for ridge in _RIDGES},
}
PLAYERS: dict[str, Maker] = {**FITTED, THOMPSON: Thompson, PRODUCT: Product}
