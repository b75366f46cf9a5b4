"""A simulated shop. No real visitor or product is behind it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from banditd.offline.streams.base import Rounds, Stream
from banditd.records.fields import DescribedArm

LIVE_ITEMS = 200
OFFERED = 20
ROUNDS_PER_NEW_ITEM = 100
_SEGMENTS, _CATEGORIES, _BRANDS = 8, 12, 30
_DEVICES = ("phone", "tablet", "desktop")


class Catalog(Stream):
    """Each request offers 20 of 200 live items. Every 100 rounds one item is withdrawn and a new one listed.

    The log-odds of a click add the taste of the visitor's segment for the item's category, that of their
    age for its brand, the fit of its price to their budget, its rating, and an appeal of its own that
    no feature shows. The device moves all items alike, and the hour means nothing. The seed draws the shop.
    """

    length = 200_000
    can_drift = False

    def blocks(self, rng: np.random.Generator) -> Iterator[Rounds]:
        shop = Shop(rng, LIVE_ITEMS)
        while True:
            yield shop.visits(ROUNDS_PER_NEW_ITEM)
            shop.list_item(int(rng.integers(LIVE_ITEMS)))


class Visitors(NamedTuple):
    segment: np.ndarray  # [n], as are the others
    device: np.ndarray
    age: np.ndarray
    budget: np.ndarray
    hour: np.ndarray

    def contexts(self) -> list[dict[str, object]]:
        return [
            {"segment": f"segment-{group}", "device": _DEVICES[kind], "age": years, "budget": money, "hour": clock}
            for group, kind, years, money, clock in zip(*(column.tolist() for column in self), strict=True)
        ]


class Shop:
    """It has one live item on each of its shelves."""

    def __init__(self, rng: np.random.Generator, shelves: int) -> None:
        self._rng = rng
        self._taste = rng.normal(0, 0.6, (_SEGMENTS, _CATEGORIES))
        self._brand_age = rng.normal(0, 0.3, _BRANDS)
        self._category, self._brand = np.zeros(shelves, int), np.zeros(shelves, int)
        self._price, self._appeal = np.zeros(shelves), np.zeros(shelves)
        self.arms = np.empty(shelves, object)
        self._listed = 0
        for shelf in range(shelves):
            self.list_item(shelf)

    def list_item(self, shelf: int, ratings: tuple[float, float] = (2.5, 5), hidden_appeal: float = 0) -> None:
        """`hidden_appeal` is added to the log-odds of a click, and no feature shows it."""
        rng = self._rng
        category, brand = int(rng.integers(_CATEGORIES)), int(rng.integers(_BRANDS))
        price, rating = round(rng.lognormal(3.5, 0.9), 2), round(rng.uniform(*ratings), 1)
        self._category[shelf], self._brand[shelf], self._price[shelf] = category, brand, price
        self._appeal[shelf] = 0.35 * (rating - 3.75) + rng.normal(hidden_appeal, 0.2)
        features = {"category": f"category-{category}", "brand": f"brand-{brand}", "price": price, "rating": rating}
        self.arms[shelf] = DescribedArm(id=f"item-{self._listed}", features=features)
        self._listed += 1

    def visitors(self, count: int) -> Visitors:
        rng = self._rng
        segment, device = rng.integers(_SEGMENTS, size=count), rng.integers(len(_DEVICES), size=count)
        age, hour = rng.integers(18, 75, count), rng.integers(24, size=count)
        return Visitors(segment, device, age, rng.lognormal(3.5, 0.7, count).round(2), hour)

    def click_rates(self, visitors: Visitors, shelves: np.ndarray) -> np.ndarray:
        """[n, k], for shelves of shape [n, k], or [k] where all visitors see the same."""
        segment, device, age, budget, _ = (column[:, None] for column in visitors)
        rates: np.ndarray = expit(
            -3.5
            + self._taste[segment, self._category[shelves]]
            + self._brand_age[self._brand[shelves]] * (age - 46) / 16
            - 0.6 * np.abs(np.log(self._price[shelves] / budget))
            + self._appeal[shelves]
            + 0.15 * (device - 1)
        )
        return rates

    def visits(self, count: int) -> Rounds:
        visitors = self.visitors(count)
        shelves = self._rng.random((count, len(self.arms))).argsort(axis=1)[:, :OFFERED]
        expected = self.click_rates(visitors, shelves)
        clicks = (self._rng.random(expected.shape) < expected).astype(np.float64)
        return Rounds(visitors.contexts(), self.arms[shelves].tolist(), expected, clicks)
