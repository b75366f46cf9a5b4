"""Simulated traffic: no real visitor is behind it. The seed draws each world's rates and sizes.

Feedback comes every 100 rounds. Every eight seeds in a row cover the lengths from 2,000 to 200,000 rounds.
"""

from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

import numpy as np
from scipy.special import expit, logit

from banditd.offline.streams.base import Rounds
from loadtest.quality.suite.world import World

DELAY = 100
LENGTHS = 8
FIELDS = {"device": 3, "country": 12, "browser": 5, "referrer": 6, "plan": 4, "returning": 2}


class Site:
    """What most worlds share: a click rate, arms of unequal appeal, and visitors with eight ordinary fields."""

    def __init__(
        self, seed: int, name: str, arms: tuple[int, int] = (3, 8), longest: int = 200_000, shortest: int = 2000
    ) -> None:
        self.entropy = [seed, *name.encode()]
        self.rng = rng = np.random.default_rng(self.entropy)
        self.rounds = (
            int(shortest * (longest / shortest) ** ((seed % LENGTHS + rng.random()) / LENGTHS)) // DELAY * DELAY
        )
        self.base = logit(0.005 * 20 ** rng.random())
        self.count, self.spread = int(rng.integers(arms[0], arms[1] + 1)), rng.uniform(0.15, 0.45)
        self.appeal = rng.normal(0, self.spread, self.count)
        self.arms: list[Any] = [f"arm-{at}" for at in range(self.count)]
        self.telling: list[str] = []
        """The fields that set the arms apart."""
        self._shares = {field: rng.dirichlet(np.full(size, 2.0)).cumsum()[:-1] for field, size in FIELDS.items()}
        self._levels = {field: rng.normal(0, 0.25, FIELDS[field]) for field in ("device", "referrer")}

    def visitors(self, rng: np.random.Generator) -> tuple[list[dict[str, Any]], dict[str, np.ndarray], np.ndarray]:
        """Contexts, their fields as numbers, and log-odds [n, 1] that move all arms alike."""
        codes = {field: shares.searchsorted(rng.random(DELAY)) for field, shares in self._shares.items()}
        columns = {field: [f"{field[0]}{code}" for code in values.tolist()] for field, values in codes.items()}
        codes |= {"age": rng.integers(18, 75, DELAY), "pages": rng.geometric(0.25, DELAY)}
        columns |= {field: codes[field].tolist() for field in ("age", "pages")}
        contexts = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return contexts, codes, self.base + sum(levels[codes[field]] for field, levels in self._levels.items())[:, None]

    def tastes(self, size: float = 0.3) -> Callable[[dict[str, np.ndarray]], np.ndarray]:
        """Two fields shift each arm's log-odds."""
        fields = self.rng.choice(list(FIELDS), 2, replace=False)
        self.telling = fields.tolist()
        tables = {field: self.rng.normal(0, size, (FIELDS[field], self.count)) for field in fields}
        return lambda codes: sum(table[codes[field]] for field, table in tables.items())

    def world(self, block: Callable[[np.random.Generator, int], Rounds], **fields: Any) -> World:
        def blocks() -> Iterator[Rounds]:
            rng = np.random.default_rng([1, *self.entropy])
            return (block(rng, start) for start in range(0, self.rounds, DELAY))

        cell = itemgetter(*self.telling) if self.telling else None
        return World(blocks, **{"cell": cell, **fields})

    def plain(self, shift: Callable[[int], Any] = lambda start: 0, **fields: Any) -> World:
        """The context does not tell the arms apart. `shift` gives log-odds by the round."""

        def block(rng: np.random.Generator, start: int) -> Rounds:
            contexts, _, level = self.visitors(rng)
            return clicks(rng, contexts, self.arms, level + self.appeal + shift(start))

        return self.world(block, **fields)


def clicks(rng: np.random.Generator, contexts: list[Any], arms: list[Any], log_odds: np.ndarray) -> Rounds:
    expected = expit(np.broadcast_to(log_odds, (DELAY, len(arms))))
    return Rounds(contexts, [arms] * DELAY, expected, 1.0 * (rng.random(expected.shape) < expected))


def described(rng: np.random.Generator, arms: list[str]) -> list[dict[str, Any]]:
    def features() -> dict[str, Any]:
        price = round(rng.lognormal(3, 0.7), 2)
        return {"category": f"c{rng.integers(6)}", "format": f"f{rng.integers(3)}", "price": price}

    return [{"id": arm, "features": features()} for arm in arms]


def ab_test(seed: int) -> World:
    site = Site(seed, "ab", (2, 8))
    return site.world(lambda rng, _: clicks(rng, [None] * DELAY, site.arms, site.base + site.appeal))


def useless_features(seed: int) -> World:
    site = Site(seed, "useless")

    def block(rng: np.random.Generator, start: int) -> Rounds:
        contexts, _, _ = site.visitors(rng)
        for at, (context, user) in enumerate(zip(contexts, rng.integers(20_000, size=DELAY).tolist(), strict=True)):
            context |= {"session": f"s{start + at}", "user": f"u{user}"}
        return clicks(rng, contexts, site.arms, site.base + site.appeal)

    return site.world(block)


def weak_segments(seed: int) -> World:
    site = Site(seed, "segments")
    tastes = site.tastes()

    def block(rng: np.random.Generator, _: int) -> Rounds:
        contexts, codes, level = site.visitors(rng)
        return clicks(rng, contexts, site.arms, level + site.appeal + tastes(codes))

    return site.world(block)


def day_and_night(seed: int) -> World:
    site = Site(seed, "day")
    day, phase = max(site.rounds / site.rng.uniform(2, 14), 1000), site.rng.random()
    return site.plain(lambda start: np.log(3) / 2 * np.sin(2 * np.pi * (start / day + phase)))


def fatigue(seed: int) -> World:
    """The best arm wears out, and the worst comes into season."""
    site = Site(seed, "fatigue")
    change = np.zeros(site.count)
    change[[site.appeal.argmax(), site.appeal.argmin()]] = np.array([-1, 1]) * (np.ptp(site.appeal) + 0.3)
    middle, length = site.rounds * site.rng.uniform(0.3, 0.6), site.rounds * site.rng.uniform(0.02, 0.15)
    return site.plain(lambda start: change * expit((start - middle) / length))


def turnover(seed: int, with_features: bool = False) -> World:
    """Ten ads run at a time, and the oldest is replaced at intervals. Features tell half of an ad's appeal."""
    site = Site(seed, f"turnover {with_features}")
    interval = max(int(site.rounds / site.rng.uniform(15, 60)), DELAY)
    ads: list[Any] = [f"ad-{at}" for at in range(10 + site.rounds // interval)]
    appeal = site.rng.normal(0, site.spread, len(ads))
    if with_features:
        ads, by_category = described(site.rng, ads), site.rng.normal(0, site.spread, 6)
        appeal += [by_category[int(ad["features"]["category"][1])] for ad in ads]

    def block(rng: np.random.Generator, start: int) -> Rounds:
        (contexts, _, level), live = site.visitors(rng), slice(start // interval, start // interval + 10)
        return clicks(rng, contexts, ads[live], level + appeal[live])

    return site.world(block)


def hundred_arms(seed: int) -> World:
    """Their features say nothing."""
    site = Site(seed, "hundred", (100, 100), longest=100_000)
    site.arms = described(site.rng, site.arms)
    return site.plain()


def revenue(seed: int) -> World:
    """Arms differ in how often they sell and for how much, and a few baskets are very large."""
    site = Site(seed, "revenue")
    tastes, skew, prices = site.tastes(0.2), site.rng.uniform(0.6, 1.2), site.rng.lognormal(3.7, 0.25, site.count)

    def block(rng: np.random.Generator, _: int) -> Rounds:
        contexts, codes, level = site.visitors(rng)
        sales = clicks(rng, contexts, site.arms, level + site.appeal + tastes(codes))
        baskets = prices * rng.lognormal(-(skew**2) / 2, skew, sales.rewards.shape)
        return sales._replace(expected=sales.expected * prices, rewards=sales.rewards * baskets)

    return site.world(block, reward_range=(0, 10_000))


def returning_users(seed: int) -> World:
    """A few users bring most visits, and each has tastes that only the id reveals."""
    site = Site(seed, "users")
    users = int(site.rng.integers(100, 3000))
    shares, tastes = (1 / np.arange(1, users + 1)).cumsum(), site.rng.normal(0, 0.6, (users, site.count))

    def block(rng: np.random.Generator, _: int) -> Rounds:
        (contexts, _, level), who = site.visitors(rng), shares.searchsorted(shares[-1] * rng.random(DELAY))
        contexts = [context | {"user": f"u{user}"} for context, user in zip(contexts, who.tolist(), strict=True)]
        return clicks(rng, contexts, site.arms, level + site.appeal + tastes[who])

    return site.world(block, cell=itemgetter("user"))


def embeddings(seed: int) -> World:
    """Users and items have 128 numbers each, and clicks follow their cosine. Ten of 300 items are on offer."""
    site = Site(seed, "embeddings", longest=30_000)
    topics = site.rng.normal(size=(int(site.rng.integers(8, 64)), 128))

    def vectors(rng: np.random.Generator, count: int) -> np.ndarray:
        raw = rng.normal(size=(count, len(topics))) @ topics + rng.normal(0, 2, (count, 128))
        return (raw / np.linalg.norm(raw, axis=1, keepdims=True)).round(4)

    items = vectors(site.rng, 300)
    arms = [{"id": f"item-{at}", "features": {"embedding": item}} for at, item in enumerate(items.tolist())]
    slope = site.rng.uniform(0.5, 1) / (vectors(site.rng, 100) @ items.T).std()

    def block(rng: np.random.Generator, _: int) -> Rounds:
        users, offered = vectors(rng, DELAY), rng.choice(len(items), 10, replace=False)
        contexts, log_odds = [{"taste": user} for user in users.tolist()], site.base + slope * users @ items[offered].T
        return clicks(rng, contexts, [arms[at] for at in offered], log_odds)

    return site.world(block)


def carts(seed: int) -> World:
    """The cart is a list of objects, and an arm suits carts that hold its category. Tracking keys come once each."""
    site = Site(seed, "carts", longest=100_000)

    def block(rng: np.random.Generator, start: int) -> Rounds:
        contexts, holds = [], np.zeros((DELAY, site.count))
        for at in range(DELAY):
            kinds = rng.integers(2 * site.count, size=rng.integers(1, 6))
            holds[at, kinds[kinds < site.count]] = 1
            cart = [{"category": f"c{kind}", "quantity": 1 + kind % 2} for kind in kinds.tolist()]
            contexts.append({"cart": cart, f"utm_{start + at}": "1"})
        return clicks(rng, contexts, site.arms, site.base + site.appeal + 0.8 * holds)

    kinds = {f"c{kind}" for kind in range(site.count)}
    return site.world(block, cell=lambda context: frozenset(kinds & {item["category"] for item in context["cart"]}))


def slate(seed: int) -> World:
    site = Site(seed, "slate", (8, 15), longest=100_000)
    return site.plain(attention=(1, 0.5, 0.25))


def new_arm(seed: int, with_features: bool = False) -> World:
    """An arm with twice the best rate joins for the last 5,000 rounds."""
    site = Site(seed, f"new {with_features}", longest=100_000)
    joins, site.rounds = site.rounds, site.rounds + 5000
    appeal = np.append(site.appeal, logit(2 * expit(site.base + site.appeal.max())) - site.base)
    arms: list[Any] = [*site.arms, "new"]
    arms = described(site.rng, arms) if with_features else arms

    def block(rng: np.random.Generator, start: int) -> Rounds:
        (contexts, _, level), live = site.visitors(rng), slice(site.count + (start >= joins))
        return clicks(rng, contexts, arms[live], level + appeal[live])

    return site.world(block, spans={"new arm": range(joins, site.rounds)})


def outage(seed: int, strong: bool = False) -> World:
    """For 1,000 rounds no reward is reported. With `strong`, one field all but tells which arm will be clicked."""
    site = Site(seed, f"outage {strong}", longest=20_000 if strong else 100_000)
    gap, site.rounds = site.rounds + 2000, site.rounds + 5000
    site.telling = ["country"] * strong
    favourites = site.rng.integers(site.count, size=FIELDS["country"])

    def block(rng: np.random.Generator, start: int) -> Rounds:
        contexts, codes, level = site.visitors(rng)
        log_odds = -3 + 5 * np.eye(site.count)[favourites[codes["country"]]] if strong else level + site.appeal
        rounds = clicks(rng, contexts, site.arms, log_odds)
        return rounds._replace(rewards=rounds.rewards * (not gap <= start < gap + 1000))

    return site.world(block, spans={"before": range(gap - 2000, gap), "after": range(gap + 1000, gap + 3000)})


def outlier(seed: int) -> World:
    """Each sale is worth 50, and one round is reported as 1,000,000."""
    site = Site(seed, "outlier", longest=100_000)
    mistake, tastes = int(site.rounds * site.rng.uniform(0.1, 0.4)) // DELAY * DELAY, site.tastes()

    def block(rng: np.random.Generator, start: int) -> Rounds:
        contexts, codes, level = site.visitors(rng)
        sales = clicks(rng, contexts, site.arms, level + site.appeal + tastes(codes))
        rewards = 50 * sales.rewards
        rewards[0] = 1e6 if start == mistake else rewards[0]
        return sales._replace(expected=50 * sales.expected, rewards=rewards)

    return site.world(block, reward_range=(0, 1e6))


WORLDS: dict[str, Callable[[int], World]] = {
    "ab-test": ab_test,
    "useless-features": useless_features,
    "weak-segments": weak_segments,
    "day-and-night": day_and_night,
    "fatigue": fatigue,
    "turnover": turnover,
    "turnover-features": lambda seed: turnover(seed, with_features=True),
    "hundred-arms": hundred_arms,
    "revenue": revenue,
    "returning-users": returning_users,
    "embeddings": embeddings,
    "carts": carts,
    "slate": slate,
    "new-arm": new_arm,
    "new-arm-features": lambda seed: new_arm(seed, with_features=True),
    "outage": outage,
    "outage-strong": lambda seed: outage(seed, strong=True),
    "outlier": outlier,
}
