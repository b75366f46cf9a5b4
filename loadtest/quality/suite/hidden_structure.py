"""Simulated worlds whose structure an analyst would point out: what to cross, which number is a code, what fades.

Clicks are at 2% to 8%, and every eight seeds in a row cover the lengths from 20,000 to 120,000 rounds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import logit

from banditd.offline.streams.base import Rounds
from loadtest.quality.suite.simulated import DELAY, FIELDS, Site, clicks, described
from loadtest.quality.suite.world import World


def _site(seed: int, name: str, arms: tuple[int, int]) -> Site:
    site = Site(seed, name, arms, longest=120_000, shortest=20_000)
    site.base = logit(0.02 * 4 ** site.rng.random())
    return site


def _by_fields(site: Site, first: str, second: str, table: np.ndarray) -> World:
    """`table` is [values of the first field, values of the second, arms], in log-odds."""
    site.telling = [first, second]

    def block(rng: np.random.Generator, _: int) -> Rounds:
        contexts, codes, level = site.visitors(rng)
        return clicks(rng, contexts, site.arms, level + table[codes[first], codes[second]])

    return site.world(block)


def together(seed: int) -> World:
    """Each pair of values has a favourite arm, with up to twice the clicks. Neither field alone tells which."""
    site = _site(seed, "together", (2, 4))
    first, second = site.rng.choice(["device", "plan", "returning", "browser"], 2, replace=False).tolist()
    steps = (site.rng.permutation(FIELDS[field]) for field in (first, second))
    favourites = np.add.outer(*steps) % site.count
    return _by_fields(site, first, second, site.rng.uniform(0.5, 0.8) * np.eye(site.count)[favourites])


def nested(seed: int) -> World:
    """One field sets the arms apart, but only for one value of another."""
    site = _site(seed, "nested", (3, 6))
    outer, inner = str(site.rng.choice(["device", "returning"])), str(site.rng.choice(["country", "referrer", "plan"]))
    table = np.tile(site.appeal, (FIELDS[outer], FIELDS[inner], 1))
    table[site.rng.integers(FIELDS[outer])] += site.rng.normal(0, site.rng.uniform(0.5, 0.8), table.shape[1:])
    return _by_fields(site, outer, inner, table)


def _by_number(site: Site, name: str, numbers: np.ndarray, shares: np.ndarray, table: np.ndarray) -> World:
    site.telling = [name]

    def block(rng: np.random.Generator, _: int) -> Rounds:
        (contexts, _, level), which = site.visitors(rng), rng.choice(len(numbers), DELAY, p=shares / shares.sum())
        contexts = [context | {name: number} for context, number in zip(contexts, numbers[which].tolist(), strict=True)]
        return clicks(rng, contexts, site.arms, level + site.appeal / 2 + table[which])

    return site.world(block)


def site_code(seed: int) -> World:
    """Each publisher has its own taste, and its id is sent as a number."""
    site = _site(seed, "code", (3, 6))
    count = int(site.rng.integers(8, 40))
    ids, tastes = site.rng.choice(100_000, count, replace=False), site.rng.normal(0, 1, (count, site.count))
    return _by_number(site, "site", ids, site.rng.dirichlet(np.ones(count)), site.rng.uniform(0.35, 0.6) * tastes)


def hour(seed: int) -> World:
    """Each arm has its time of day."""
    site, hours = _site(seed, "hour", (3, 6)), np.arange(24)
    best_hours = 24 * (site.rng.random() + np.arange(site.count) / site.count) + site.rng.normal(0, 1, site.count)
    waves = np.cos(2 * np.pi * (hours[:, None] - best_hours) / 24)
    peaks = site.rng.uniform(0.6, 1.0) * np.exp(site.rng.uniform(1, 4) * (waves - 1))
    return _by_number(site, "hour", hours, np.ones(24), peaks)


def stories(seed: int) -> World:
    """Stories come at intervals, and the newest few are on offer. Each fades from its start, at a pace of its own."""
    site = _site(seed, "stories", (5, 12))
    interval = int(site.rng.integers(4, 30)) * DELAY
    starts = interval * (np.arange(site.count + site.rounds // interval) - site.count + 1)
    names, appeal = [f"story-{at}" for at in range(len(starts))], site.rng.normal(0.3, site.spread, len(starts))
    lives = interval * site.count * site.rng.uniform(0.3, 1.2) * site.rng.lognormal(0, 0.25, len(starts))
    least = site.rng.uniform(0, 0.3)

    def block(rng: np.random.Generator, start: int) -> Rounds:
        (contexts, _, level), live = site.visitors(rng), slice(start // interval, start // interval + site.count)
        fading = np.log(least + (1 - least) * np.exp((starts[live] - start) / lives[live]))
        return clicks(rng, contexts, names[live], level + appeal[live] + fading)

    return site.world(block)


def idle_arm_features(seed: int) -> World:
    """Each arm has a quality of its own, of which its features say nothing."""
    site = _site(seed, "idle", (15, 40))
    site.appeal *= site.rng.uniform(0.3, 0.6) / site.spread
    arms: list[Any] = described(site.rng, site.arms)
    for arm in arms:
        title = " ".join(f"word{at}" for at in site.rng.integers(60, size=4))
        arm["features"] |= {"brand": f"b{site.rng.integers(10)}", "title": title, "rating": site.rng.uniform(3, 5)}
    site.arms = arms
    return site.plain()


WORLDS: dict[str, Callable[[int], World]] = {
    "two-together": together,
    "nested": nested,
    "site-code": site_code,
    "hour": hour,
    "stories": stories,
    "idle-arm-features": idle_arm_features,
}
