"""Users come back for pages of four items, and click on those that they like but are not known to."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple, Protocol

import numpy as np

from loadtest.quality.recommend.likes import Likes
from loadtest.script import Failed

SLOTS, BATCH = 4, 50


class Habits(NamedTuple):
    known_share: float = 0.8
    """Of users. A random half of the likes of each is known at the start."""
    attention: tuple[float, ...] = (1.0,) * SLOTS
    """The chance that each slot is looked at."""
    fatigue: float = 1.0
    """Each earlier showing of an item to a user multiplies the chance of a click by this."""
    most_showings: int = 1
    """Of one item to one user."""


class Player(Protocol):
    def choose(self, users: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """[n, SLOTS] items, from the [n, items] that are allowed."""

    def learn(self, users: np.ndarray, pages: np.ndarray, clicks: np.ndarray) -> None:
        """`pages` and `clicks` are [n, SLOTS]."""


class Shop:
    """With one seed, every player meets the same users in the same order, and has the same luck."""

    def __init__(self, likes: Likes, habits: Habits, seed: int) -> None:
        self.habits, self.tags, self._liked = habits, likes.tags, likes.liked
        self._rng = np.random.default_rng([seed, 1])
        self.known = np.zeros_like(likes.liked)
        """[users, items]: the likes from before, and the clicks since."""
        for user in np.flatnonzero(self._rng.random(len(self.known)) < habits.known_share):
            own = self._rng.permutation(np.flatnonzero(likes.liked[user]))
            self.known[user, own[: len(own) // 2]] = True
        self.listed = np.ones(len(self.tags), bool)
        self.showings = np.zeros(self.known.shape, np.int16)
        self._visitors = self._arrivals()

    def hold_back(self, items: np.ndarray) -> None:
        """Nobody has met them, and they are not on offer until they are marked in `listed`."""
        self.known[:, items] = self.listed[items] = False

    def _arrivals(self) -> Iterator[np.ndarray]:
        """Batches. Every user comes once before any comes again."""
        for _ in count():
            yield from np.split(self._rng.permutation(len(self.known)), range(BATCH, len(self.known), BATCH))

    def serve(self, player: Player, pages: int) -> np.ndarray:
        """The clicks on each of the next pages. A user with too few items left gets none."""
        clicks: list[int] = []
        while len(clicks) < pages:
            users = next(self._visitors)[: pages - len(clicks)]
            luck, earned = self._rng.random((len(users), SLOTS)), np.zeros(len(users), int)
            allowed = self.listed & ~self.known[users] & (self.showings[users] < self.habits.most_showings)
            if (served := allowed.sum(axis=1) >= SLOTS).any():
                earned[served] = self._show(player, users[served], allowed[served], luck[served]).sum(axis=1)
            clicks += earned.tolist()
        return np.array(clicks)

    def _show(self, player: Player, users: np.ndarray, allowed: np.ndarray, luck: np.ndarray) -> np.ndarray:
        pages = player.choose(users, allowed)
        if not (np.take_along_axis(allowed, pages, 1).all() and np.diff(np.sort(pages)).all()):
            raise Failed(f"{type(player).__name__} showed an item that was hidden, capped or already on the page.")
        at = users[:, None], pages
        clicks = self._liked[at] & (luck < np.array(self.habits.attention) * self.habits.fatigue ** self.showings[at])
        self.showings[at] += 1
        self.known[at] |= clicks
        player.learn(users, pages, clicks)
        return clicks
