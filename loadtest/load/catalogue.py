"""What a large catalogue costs, and a request that brings 500 arms. Arms have ten features, and one is text."""

import argparse
import copy
import time
from collections.abc import Sequence
from contextlib import closing
from itertools import cycle
from statistics import median
from typing import Any

import numpy as np

from banditd.offline.streams.catalog import Shop
from banditd.records.events import DECISION
from banditd.service.learning.log_reader import LogReader
from banditd.service.settings import Settings
from loadtest.load.driver import await_learner, call, encode, time_each
from loadtest.load.rig import STORE_NAMES, STORES, Banditd, deployment, seconds_until
from loadtest.script import Failed, Row, bounded, new_parser, note, print_table, run_parts, run_script

NAME, PATH = "shop", "/bandits/shop"
SLOTS = 4
ARMS_AN_EDIT = 1000
REQUEST_ARMS = 500
BATCH = 100
WARM_UP = 50
EDITS = TURNS = 5
CAMPAIGNS = 1000
WORDS, TITLE_WORDS = 5000, 8


class Stocked:
    """A bandit on a live server, and the simulated shop whose items are its arms."""

    def __init__(self, server: Banditd, items: int) -> None:
        self.server, self._rng = server, np.random.default_rng(0)
        self._shop = Shop(self._rng, items)
        self.arms = [{"id": arm.id, "features": arm.features | self._details()} for arm in self._shop.arms]
        self._shelves = {arm["id"]: shelf for shelf, arm in enumerate(self.arms)}
        call(server.http, "PUT", PATH, {})

    def copy_on(self, server: Banditd) -> "Stocked":
        """The same shop on another server, without making its items again."""
        other = copy.copy(self)
        other.server = server
        call(server.http, "PUT", PATH, {})
        return other

    def _details(self) -> dict[str, object]:
        """Six more features, none of which moves a click."""
        colour, seller, stock, days, discount = self._rng.integers([16, 500, 200, 365, 50]).tolist()
        return {
            "title": " ".join(f"word{rank}" for rank in self._rng.zipf(1.2, TITLE_WORDS) % WORDS),
            "colour": f"colour-{colour}",
            "seller": f"seller-{seller}",
            "stock": stock,
            "days_listed": days,
            "discount": discount / 100,
        }

    def load(self) -> float:
        """The seconds from the first edit to the first decision."""
        began = time.perf_counter()
        for start in range(0, len(self.arms), ARMS_AN_EDIT):
            call(self.server.http, "PATCH", f"{PATH}/arms", {"upsert": self.arms[start : start + ARMS_AN_EDIT]})
        call(self.server.http, "POST", "/decide", {"bandit": NAME})
        return time.perf_counter() - began

    def train(self, rounds: int) -> None:
        http, learned = self.server.http, 0
        for _ in range(rounds // BATCH):
            visitors = self._shop.visitors(BATCH)
            requests = [{"bandit": NAME, "context": context} for context in visitors.contexts()]
            decisions = call(http, "POST", "/decide/batch", {"requests": requests})["results"]
            rates = self._shop.click_rates(visitors, np.array([[self._shelves[each["arm"]]] for each in decisions]))
            clicks = (self._rng.random(BATCH) < rates[:, 0]).tolist()
            rewards = [
                {"decision_id": decision["decision_id"], "reward": int(click)}
                for decision, click in zip(decisions, clicks, strict=True)
                if decision["logged"]
            ]
            if rewards:
                learned += len(call(http, "POST", "/reward/batch", {"requests": rewards})["results"])
        seconds_until(lambda: call(http, "GET", PATH)["stats"]["learned"] >= learned, "the learner", pause=0.2)
        await_learner(http)

    def timed(self, count: int, units: Sequence[str | None] = (None,), **fields: Any) -> tuple[np.ndarray, int]:
        """Each request's milliseconds, and how many were unlogged or came from an untrained model."""
        contexts = self._shop.visitors(count).contexts()
        visits = zip(contexts, cycle(units))
        bodies = [encode({"bandit": NAME, "context": context, "unit": unit, **fields}) for context, unit in visits]
        milliseconds, replies = time_each(self.server.http, "/decide", bodies)
        return milliseconds, sum(not (reply["logged"] and reply["model_version"]) for reply in replies)

    def latency(self, count: int, units: Sequence[str | None] = (None,), **fields: Any) -> Row:
        self.timed(WARM_UP, units, **fields)
        before = self.server.cpu_seconds()["decider"]
        milliseconds, errors = self.timed(count, units, **fields)
        if errors:
            raise Failed("A decision was not logged, or came from an untrained model.")
        return {
            "p50, ms": float(np.percentile(milliseconds, 50)),
            "p99, ms": float(np.percentile(milliseconds, 99)),
            "Decider's CPU, ms": 1000 * (self.server.cpu_seconds()["decider"] - before) / count,
        }


def _location(server: Banditd) -> dict[str, Any]:
    return {"redis_url": server.redis.url_for_banditd} if server.redis else {"data_dir": server.folder / "data"}


def _entry_bytes(server: Banditd) -> float:
    """The mean over the latest decisions in the log."""
    with closing(Settings(**_location(server)).open_store()) as store:
        entries = LogReader(store, NAME).read(store.bandits.states([NAME])[NAME].position - BATCH, BATCH)
    return float(np.mean([len(entry.body) for entry in entries if entry.kind == DECISION]))


def _second_decider(server: Banditd, arms: list[str]) -> Row:
    """How soon it serves the catalogue, and then an arm whose value was raised through the first decider."""
    other, delays = Banditd(server.redis, "decider", store_timeout_ms=5000), []
    if not server.redis:
        other.command += ["--data-dir", server.folder / "data"]

    def shown() -> object:
        return call(other.http, "POST", "/decide", {"bandit": NAME})["arm"]

    began = time.perf_counter()
    with other:
        shown()
        started = time.perf_counter() - began
        for arm in arms:
            began = time.perf_counter()
            call(server.http, "PATCH", f"{PATH}/arms", {"upsert": [{"id": arm, "value": 1e6}]})
            seconds_until(lambda arm=arm: shown() == arm, "an edit to move the traffic", 30, 0.005)
            delays.append(1000 * (time.perf_counter() - began))
            call(server.http, "PATCH", f"{PATH}/arms", {"upsert": [{"id": arm, "value": 1}]})
    return {"Second decider's start, s": started, "Edit reaches it, ms": median(delays), "Slowest": max(delays)}


def large(options: argparse.Namespace) -> None:
    rows: list[Row] = []
    for store in options.stores:
        for items in options.arms:
            note(f"{items:,} arms on {STORE_NAMES[store]}")
            with deployment(store, store_timeout_ms=5000) as server:
                shop = Stocked(server, items)
                row: Row = {"Store": STORE_NAMES[store], "Arms": items, "Loading, s": shop.load()}
                shop.train(options.training)
                before = server.stored_bytes()
                row |= shop.latency(options.requests, slots=SLOTS)
                row["Log entry, bytes"] = _entry_bytes(server)
                row["Store's growth a decision, bytes"] = (server.stored_bytes() - before) / (
                    WARM_UP + options.requests
                )
                row["Decider, MB"] = server.resident_mb()["decider"]
                rows.append(row | _second_decider(server, [arm["id"] for arm in shop.arms[:: items // EDITS]]))
    print_table(f"{SLOTS} slots from a catalogue, one request at a time, after {options.training:,} outcomes", rows)


def brought(options: argparse.Namespace) -> None:
    rows: list[Row] = []
    for store in options.stores:
        with deployment(store, store_timeout_ms=5000) as server:
            shop = Stocked(server, REQUEST_ARMS)
            shop.load()
            shop.train(options.training)
            for name, arms in {"By id": [arm["id"] for arm in shop.arms], "Whole": shop.arms}.items():
                rows.append({"Store": STORE_NAMES[store], "Arms": name} | shop.latency(options.requests, arms=arms))
    print_table(
        f"{REQUEST_ARMS} arms in each request, one request at a time, after {options.training:,} outcomes", rows
    )


def campaigns(options: argparse.Namespace) -> None:
    """One bandit, with its rules on and off in turn. Each unit comes ten times in a turn."""
    booked = [{"id": at, "budget": {"limit": 10**6, "per": "month", "pace": True}} for at in range(CAMPAIGNS)]
    caps = [{"limit": 3, "seconds": 86_400, "by": "campaign"}, {"limit": 1, "of": "purchase"}]
    rows: list[Row] = []
    for store in options.stores:
        with deployment(store, store_timeout_ms=5000) as server:
            shop, turns = Stocked(server, max(options.arms)), []
            shop.arms = [arm | {"campaign": at % CAMPAIGNS} for at, arm in enumerate(shop.arms)]
            shop.load()
            shop.train(options.training)
            for turn in range(TURNS):
                call(server.http, "PATCH", PATH, {"campaigns": [], "caps": []})
                plain = shop.latency(options.requests, slots=SLOTS)["Decider's CPU, ms"]
                call(server.http, "PATCH", PATH, {"campaigns": booked, "caps": caps})
                units = [f"{turn}-{at}" for at in range(options.requests // 10)]
                turns.append((plain, shop.latency(options.requests, units, slots=SLOTS)["Decider's CPU, ms"]))
            plain, ruled = map(median, zip(*turns, strict=True))
            ratio = median(ruled / plain for plain, ruled in turns)
            rows.append({"Store": STORE_NAMES[store], "No rules, ms": plain, "With them, ms": ruled, "Ratio": ratio})
    print_table(
        f"Decider's CPU for {SLOTS} slots of {max(options.arms):,} arms, {CAMPAIGNS:,} campaigns, two caps", rows
    )


PARTS = {"large": large, "brought": brought, "campaigns": campaigns}


def main() -> None:
    parser = new_parser(__doc__, PARTS)
    parser.add_argument("--stores", nargs="+", choices=STORES, default=STORES, help="to measure on")
    parser.add_argument(
        "--arms", nargs="+", type=bounded(int, 1001, 1_000_000), default=[10_000, 100_000], help="catalogues' sizes"
    )
    parser.add_argument("--training", type=bounded(int, BATCH, 1_000_000), default=5000, help="outcomes before timing")
    parser.add_argument("--requests", type=bounded(int, BATCH, 10_000), default=1000, help="to time")
    run_parts(PARTS, parser.parse_args())


if __name__ == "__main__":
    run_script(main)
