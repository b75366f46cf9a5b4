"""A simulated shop. No real visitor or product is behind it."""

from collections.abc import Iterator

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
        shop = _Shop(rng)
        while True:
            yield shop.visits(ROUNDS_PER_NEW_ITEM)
            shop.list_item(int(rng.integers(LIVE_ITEMS)))


class _Shop:
    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._taste = rng.normal(0, 0.6, (_SEGMENTS, _CATEGORIES))
        self._brand_age = rng.normal(0, 0.3, _BRANDS)
        self._category, self._brand = np.zeros(LIVE_ITEMS, int), np.zeros(LIVE_ITEMS, int)
        self._price, self._appeal = np.zeros(LIVE_ITEMS), np.zeros(LIVE_ITEMS)
        self._arms = np.empty(LIVE_ITEMS, object)
        self._listed = 0
        for shelf in range(LIVE_ITEMS):
            self.list_item(shelf)

    def list_item(self, shelf: int) -> None:
        rng = self._rng
        category, brand = int(rng.integers(_CATEGORIES)), int(rng.integers(_BRANDS))
        price, rating = round(rng.lognormal(3.5, 0.9), 2), round(rng.uniform(2.5, 5), 1)
        self._category[shelf], self._brand[shelf], self._price[shelf] = category, brand, price
        self._appeal[shelf] = 0.35 * (rating - 3.75) + rng.normal(0, 0.2)
        features = {"category": f"category-{category}", "brand": f"brand-{brand}", "price": price, "rating": rating}
        self._arms[shelf] = DescribedArm(id=f"item-{self._listed}", features=features)
        self._listed += 1

    def visits(self, count: int) -> Rounds:
        rng = self._rng
        segment, device = rng.integers(_SEGMENTS, size=count), rng.integers(len(_DEVICES), size=count)
        age, hour = rng.integers(18, 75, count), rng.integers(24, size=count)
        budget = rng.lognormal(3.5, 0.7, count).round(2)
        shelves = rng.random((count, LIVE_ITEMS)).argsort(axis=1)[:, :OFFERED]
        expected = expit(
            -3.5
            + self._taste[segment[:, None], self._category[shelves]]
            + self._brand_age[self._brand[shelves]] * (age[:, None] - 46) / 16
            - 0.6 * np.abs(np.log(self._price[shelves] / budget[:, None]))
            + self._appeal[shelves]
            + 0.15 * (device[:, None] - 1)
        )
        visitors = zip(segment.tolist(), device.tolist(), age.tolist(), budget.tolist(), hour.tolist(), strict=True)
        contexts = [
            {"segment": f"segment-{group}", "device": _DEVICES[kind], "age": years, "budget": money, "hour": clock}
            for group, kind, years, money, clock in visitors
        ]
        clicks = (rng.random(expected.shape) < expected).astype(np.float64)
        return Rounds(contexts, self._arms[shelves].tolist(), expected, clicks)
