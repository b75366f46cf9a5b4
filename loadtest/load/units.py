"""What units cost a store, how long one heavy call holds up others, and how long retraining takes."""

import argparse
import secrets
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import httpx
import msgspec
import numpy as np
import redis

from loadtest.load.rig import STORE_NAMES, STORES, Banditd, deployment, seconds_until
from loadtest.load.wrk import wrk
from loadtest.script import Failed, Row, bounded, new_parser, print_table, run_parts, run_script

BATCH = 1000
CLICKS, PRICES = {"sale": 0.3, "new": 0.1, "gifts": 0.15}, {"sale": 10, "new": 20, "gifts": 80}
_UNITS_IN_REDIS, _UNITS_IN_SQLITE = "banditd:{shop}:records:l", "key GLOB 'l*'"
_TRIES = 5


def _post(server: Banditd, path: str, requests: list[dict[str, object]]) -> list[dict[str, object]]:
    return server.http.post(path, json={"requests": requests}).raise_for_status().json()["results"]


def _location(server: Banditd) -> dict[str, object]:
    return {"redis_url": server.redis.url_for_banditd} if server.redis else {"data_dir": server.folder / "data"}


def units_bytes(*, redis_url: str = "", data_dir: Path = Path()) -> int:
    """What the unit records of "shop", the only bandit in use, take in its store, with keys, indexes and slack.

    The log and the open decisions, which any decision has, are left out.
    """
    if redis_url:
        with redis.Redis.from_url(redis_url) as client:
            return client.memory_usage(_UNITS_IN_REDIS, samples=0)
    with closing(sqlite3.connect(data_dir / "banditd.sqlite")) as database, closing(sqlite3.connect("")) as copy:
        database.backup(copy)
        copy.execute(f"DELETE FROM records WHERE NOT {_UNITS_IN_SQLITE}")
        return copy.execute("SELECT sum(pgsize) FROM dbstat WHERE name IN ('records', 'expiring')").fetchone()[0]


def largest_record_bytes(*, redis_url: str = "", data_dir: Path = Path()) -> int:
    if redis_url:
        with redis.Redis.from_url(redis_url) as client:
            return max(map(len, client.hvals(_UNITS_IN_REDIS)))
    with closing(sqlite3.connect(data_dir / "banditd.sqlite")) as database:
        return database.execute(f"SELECT max(length(value)) FROM records WHERE {_UNITS_IN_SQLITE}").fetchone()[0]


def sticky(options: argparse.Namespace) -> None:
    rows: list[Row] = []
    for store in STORES:
        with deployment(store, store_timeout_ms=5000) as server:
            server.http.put("/bandits/shop", json={"arms": list(CLICKS), "sticky_seconds": 86_400})
            units, rates = [secrets.token_hex(16) for _ in range(options.units)], []
            for start in range(0, len(units), BATCH):
                _post(
                    server, "/decide/batch", [{"bandit": "shop", "unit": unit} for unit in units[start : start + BATCH]]
                )
            size = units_bytes(**_location(server)) / len(units)
            for asked in ([None], units[:20_000]):
                bodies = [msgspec.json.encode({"bandit": "shop", "unit": unit, "context": {"a": 1}}) for unit in asked]
                totals = wrk(f"{server.url}/decide", bodies, 3, 32)
                rates.append(totals.requests / totals.seconds)
            rows.append(
                {
                    "Store": STORE_NAMES[store],
                    "Bytes a unit": size,
                    "Repeats a second, over decisions": rates[1] / rates[0],
                }
            )
    print_table(f"{options.units:,} sticky units", rows)


def record(options: argparse.Namespace) -> None:
    rows: list[Row] = []
    for store in STORES:
        with deployment(store, store_timeout_ms=5000) as server:
            server.http.put("/bandits/shop", json={"arms": list(CLICKS), "policy": {"name": "thompson"}})
            began = time.perf_counter()
            for _ in range(options.showings // BATCH):
                _post(server, "/decide/batch", [{"bandit": "shop", "unit": "kiosk"}] * BATCH)
            seconds = time.perf_counter() - began
            rows.append(
                {
                    "Store": STORE_NAMES[store],
                    "Showings logged": server.http.get("/bandits/shop").json()["stats"]["decisions"],
                    "Kept": len(server.http.get("/units/kiosk").json()["bandits"]["shop"]["showings"]),
                    "Bytes of its record": largest_record_bytes(**_location(server)),
                    "Seconds": seconds,
                }
            )
    print_table("One unit with many showings", rows)


Call = Callable[[], httpx.Response]


def _long_where(server: Banditd) -> Call:
    arms = [{"id": at, "features": {"shop": f"shop-{19_900 + at}"}} for at in range(300)]
    body = {"arms": arms, "where": {"shop": [f"shop-{at}" for at in range(20_000)]}}
    return partial(server.http.post, "/decide", content=msgspec.json.encode(body))


def _rewards_by_unit(server: Banditd) -> Call:
    server.http.put("/bandits/shop", json={"arms": list(CLICKS), "feedback": {"aggregate": "sum"}})
    request = {"bandit": "shop", "unit": "kiosk"}
    _post(server, "/decide/batch", [request | {"arms": ["rare"]}] + [request] * 999)
    return partial(server.http.post, "/reward/batch", json={"requests": [request | {"arm": "rare", "reward": 0}] * 30})


def _edit_of_shares(server: Banditd) -> Call:
    days = [(datetime(2100, 1, 1, tzinfo=UTC) + timedelta(at)).isoformat() for at in range(3001)]
    arms = [{"id": at, "min_share": 0.6, "starts": days[at], "ends": days[at + 1]} for at in range(3000)]
    server.http.put("/bandits/ads", json={})
    for start in range(0, len(arms), BATCH):
        server.http.patch("/bandits/ads/arms", json={"upsert": arms[start : start + BATCH]}).raise_for_status()
    values = iter(range(2, 1000))
    return lambda: server.http.patch("/bandits/ads/arms", json={"upsert": [{"id": 0, "value": next(values)}]})


HEAVY_CALLS = {
    "A `where` of 20,000 values over 300 arms": _long_where,
    "30 rewards by unit and arm, among 1,000 decisions": _rewards_by_unit,
    "An edit among 3,000 minimum shares": _edit_of_shares,
}


def _timed_beside_a_bystander(server: Banditd, call: Call) -> tuple[float, float]:
    """The seconds of the call, and of the slowest decision that another caller asked for meanwhile."""
    with ThreadPoolExecutor(1) as thread:
        heavy, waits = thread.submit(call), []
        while not (waits and heavy.done()):
            waits.append(server.http.post("/decide", json={"arms": ["a", "b"]}).raise_for_status().elapsed)
    response = heavy.result()
    if not response.is_success or '"error"' in response.text or "unmatched" in response.text:
        raise Failed(f"A heavy call was answered with {response.text[:200]}")
    return response.elapsed.total_seconds(), max(waits).total_seconds()


def stalls(_: argparse.Namespace) -> None:
    rows: list[Row] = []
    for store in STORES:
        with deployment(store, store_timeout_ms=5000) as server:
            for name, prepare in HEAVY_CALLS.items():
                call = prepare(server)
                own, waited = np.median([_timed_beside_a_bystander(server, call) for _ in range(_TRIES)], axis=0)
                rows.append(
                    {"Call": name, "Store": STORE_NAMES[store], "Its ms": 1000 * own, "Bystander's ms": 1000 * waited}
                )
    print_table(f"Heavy calls, and a bystander's longest wait: medians of {_TRIES}", rows)


def retraining(options: argparse.Namespace) -> None:
    rng, rows = np.random.default_rng(0), []
    with deployment("sqlite", store_timeout_ms=5000) as server:

        def view() -> dict[str, dict[str, int]]:
            return server.http.get("/bandits/shop").json()

        def share_of_best() -> float:
            trial = {"context": {"device": "0", "basket": 3}}
            return server.http.post("/bandits/shop/preview", json=trial).json()["probabilities"]["gifts"]

        server.http.put("/bandits/shop", json={"arms": list(CLICKS), "objective": {"click": 1}, "min_exploration": 0.1})
        for _ in range(options.outcomes // BATCH):
            contexts = [
                {"device": str(kind), "basket": size} for kind, size in rng.integers(5, size=(BATCH, 2)).tolist()
            ]
            rewards = []
            for made in _post(server, "/decide/batch", [{"bandit": "shop", "context": each} for each in contexts]):
                click = int(rng.random() < CLICKS[made["arm"]])
                metrics = {"click": click, "revenue": click * PRICES[made["arm"]]}
                rewards.append({"decision_id": made["decision_id"], "metrics": metrics})
            _post(server, "/reward/batch", rewards)
        seconds_until(lambda: not view()["stats"]["pending"], "the learner")
        changes = {
            "objective": {"objective": {"revenue": 1}, "reward_range": [0, 80]},
            "policy": {"policy": {"name": "linucb"}},
        }
        for name, change in changes.items():
            before, began, slowest = share_of_best(), time.perf_counter(), 0.0
            server.http.patch("/bandits/shop?retrain=true", json=change).raise_for_status()
            while view()["retraining"] and time.perf_counter() - began < 300:
                slowest = max(
                    slowest,
                    server.http.post("/decide", json={"bandit": "shop"}).raise_for_status().elapsed.total_seconds(),
                )
                time.sleep(0.2)
            seconds = time.perf_counter() - began
            time.sleep(0.3)
            rows.append(
                {
                    "New": name,
                    "Seconds": seconds,
                    "Revenue-best arm before": before,
                    "After": share_of_best(),
                    "Slowest /decide, ms": 1000 * slowest,
                }
            )
    print_table(f"Retraining on {options.outcomes:,} outcomes", rows)


PARTS = {"sticky": sticky, "record": record, "stalls": stalls, "retraining": retraining}


def main() -> None:
    parser = new_parser(__doc__, PARTS)
    parser.add_argument("--units", type=bounded(int, BATCH, 10_000_000), default=1_000_000, help="sticky ones")
    parser.add_argument("--showings", type=bounded(int, BATCH, 1_500_000), default=1_000_000, help="of one unit")
    parser.add_argument("--outcomes", type=bounded(int, BATCH, 400_000), default=100_000, help="to retrain on")
    run_parts(PARTS, parser.parse_args())


if __name__ == "__main__":
    run_script(main)
