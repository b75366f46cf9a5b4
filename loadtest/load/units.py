"""What sticky units cost, and how long retraining takes."""

import argparse
import secrets
import sqlite3
import time
from contextlib import closing

import msgspec
import numpy as np
import redis

from loadtest.load.rig import STORE_NAMES, STORES, Banditd, deployment, seconds_until
from loadtest.load.wrk import wrk
from loadtest.script import Row, bounded, new_parser, print_table, run_parts, run_script

BATCH = 1000
CLICKS, PRICES = {"sale": 0.3, "new": 0.1, "gifts": 0.15}, {"sale": 10, "new": 20, "gifts": 80}


def _post(server: Banditd, path: str, requests: list[dict[str, object]]) -> list[dict[str, object]]:
    return server.http.post(path, json={"requests": requests}).raise_for_status().json()["results"]


def _sticky_bytes(server: Banditd) -> int:
    """Without the log and the open decisions, which any decision has."""
    if server.redis:
        with redis.Redis.from_url(server.redis.url_for_banditd) as client:
            return client.memory_usage("banditd:{shop}:sticky", samples=0)
    with closing(sqlite3.connect(server.folder / "data/banditd.sqlite")) as database:
        return database.execute("SELECT sum(pgsize) FROM dbstat WHERE name IN ('sticky', 'unsticking')").fetchone()[0]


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
            size = _sticky_bytes(server) / len(units)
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


PARTS = {"sticky": sticky, "retraining": retraining}


def main() -> None:
    parser = new_parser(__doc__, PARTS)
    parser.add_argument("--units", type=bounded(int, BATCH, 10_000_000), default=1_000_000, help="sticky ones")
    parser.add_argument("--outcomes", type=bounded(int, BATCH, 400_000), default=100_000, help="to retrain on")
    run_parts(PARTS, parser.parse_args())


if __name__ == "__main__":
    run_script(main)
