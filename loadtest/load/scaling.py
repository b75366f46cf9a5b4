"""Time and memory of `auto` at one and ten times the arms, features, bandits, open decisions and rounds.

Latency is that of one request at a time. Memory is resident, and "added" is what a process holds beyond what it
held before the bandit was made. The store's size is Redis's used memory, or SQLite's pages in use.
"""

import argparse
import tracemalloc
from itertools import chain
from time import perf_counter

import numpy as np

from banditd.offline.replay.player import LocalPlayer
from banditd.offline.streams.covertype import covertype_sample
from banditd.records.config import BanditConfig
from banditd.records.state import pack
from loadtest.load.driver import Driver, await_learner, encode, time_each
from loadtest.load.rig import MB, STORE_NAMES, STORES, Banditd, deployment, since
from loadtest.load.simulated import Simulated
from loadtest.script import Row, bounded, new_parser, print_table, run_parts, run_script

_TIMED = 300
# A checkpoint among the timed requests would count as their log.
_NO_CHECKPOINTS = {"checkpoint_seconds": 3600}


def scaled(count: int, options: argparse.Namespace) -> int:
    return max(1, round(count * options.scale))


def one_at_a_time(server: Banditd, bodies: list[bytes]) -> Row:
    stored = server.stored_bytes()
    milliseconds, replies = time_each(server.http, "/decide", bodies)
    return {
        "p50 ms": float(np.median(milliseconds)),
        "p99 ms": float(np.percentile(milliseconds, 99)),
        "Unlogged": sum(not reply["logged"] for reply in replies),
        "Store bytes a decision": (server.stored_bytes() - stored) / len(bodies),
    }


def added_memory(server: Banditd, empty: dict[str, float]) -> Row:
    return {f"MB added, {name}": added for name, added in since(empty, server.resident_mb()).items()}


def learning_cost(server: Banditd, drivers: list[Driver], outcomes: int) -> Row:
    """Train each bandit on that many outcomes."""
    cpu = server.cpu_seconds()["learner"]
    for driver in drivers:
        driver.play(min(outcomes, 100))
    for driver in drivers:
        driver.train(max(outcomes - 100, 0))
    return {"Learner CPU µs an outcome": 1e6 * (server.cpu_seconds()["learner"] - cpu) / outcomes / len(drivers)}


def arms(options: argparse.Namespace) -> None:
    rows = []
    for count in (50, 500):
        with deployment(options.store, **_NO_CHECKPOINTS) as server:
            empty, driver = server.resident_mb(), Driver(server.http, Simulated(arms=count, arm_features=10))
            learning = learning_cost(server, [driver], scaled(5000, options))
            for source, with_arms in (("the request", True), ("the bandit", False)):
                time_each(server.http, "/decide", driver.bodies(5, with_arms=with_arms))
                bodies = driver.bodies(_TIMED, with_arms=with_arms)
                row: Row = {"Arms": count, "Listed by": source, "Request bytes": len(bodies[0])}
                rows.append(row | one_at_a_time(server, bodies) | learning | added_memory(server, empty))
            # No cache of a whole offer can help here.
            requests = driver.requests(driver.reader.take(_TIMED), with_arms=True)
            rng = np.random.default_rng(0)
            bodies = [encode(one | {"arms": [one["arms"][at] for at in rng.permutation(count)]}) for one in requests]
            row = {"Arms": count, "Listed by": "the request, in a new order", "Request bytes": len(bodies[0])}
            rows.append(row | one_at_a_time(server, bodies) | learning | added_memory(server, empty))
    print_table(f"Arms with 10 features each, {STORE_NAMES[options.store]}", rows)


def features(options: argparse.Namespace) -> None:
    rows = []
    for count in (12, 120):
        with deployment(options.store, **_NO_CHECKPOINTS) as server:
            empty, driver = server.resident_mb(), Driver(server.http, Simulated(features=count))
            learning = learning_cost(server, [driver], scaled(5000, options))
            timing = one_at_a_time(server, driver.bodies(_TIMED))
            rows.append({"Features": count} | timing | learning | added_memory(server, empty))
    print_table(f"Numeric context features, {STORE_NAMES[options.store]}", rows)


def bandits(options: argparse.Namespace) -> None:
    rows, stream = [], covertype_sample()
    drivers: list[Driver] = []
    with deployment(options.store, **_NO_CHECKPOINTS) as server:
        empty, fewest = server.resident_mb(), scaled(10, options)
        for count in (fewest, 10 * fewest):
            new = [Driver(server.http, stream, seed) for seed in range(len(drivers), count)]
            drivers += new
            learning = learning_cost(server, new, 100)
            in_turn = zip(*(driver.bodies(-(-_TIMED // count)) for driver in drivers), strict=True)
            timing = one_at_a_time(server, list(chain.from_iterable(in_turn)))
            rows.append({"Bandits": count} | timing | learning | added_memory(server, empty))
    print_table(f"Bandits with 100 outcomes each, asked in turn, {STORE_NAMES[options.store]}", rows)


def open_decisions(options: argparse.Namespace) -> None:
    rows = []
    with deployment(options.store) as server:
        empty, stored = server.resident_mb(), server.stored_bytes()
        driver = Driver(server.http, covertype_sample(), feedback={"window_seconds": 86_400})
        driver.train(scaled(2000, options))
        fewest = scaled(100_000, options)
        size = min(fewest, 500)
        batches, sent = driver.batch_bodies(20, size), 0
        oldest: list[str] = []
        for count in (fewest, 10 * fewest):
            began, already, unlogged = perf_counter(), sent, 0
            while sent < count:
                _, (reply,) = time_each(server.http, "/decide/batch", [batches[sent // size % len(batches)]])
                logged = [result["decision_id"] for result in reply["results"] if result.get("logged")]
                oldest, sent, unlogged = oldest or logged, sent + size, unlogged + size - len(logged)
            rate, lag = (sent - already) / (perf_counter() - began), await_learner(server.http)
            row: Row = {"Open decisions": driver.view()["stats"]["pending"], "Opened a second": rate}
            row |= {"Unlogged in batches": unlogged, "Learner behind, s": lag}
            row |= one_at_a_time(server, driver.bodies(_TIMED))
            del row["Store bytes a decision"]
            late = [encode({"decision_id": oldest.pop(), "reward": 1}) for _ in range(min(100, len(oldest) // 2))]
            if late:
                row["Reward for the oldest, p50 ms"] = float(np.median(time_each(server.http, "/reward", late)[0]))
                driver.acknowledged += len(late)
                driver.await_learning()
            rows.append(row | added_memory(server, empty) | {"Store MB": (server.stored_bytes() - stored) / MB})
    print_table(f"Open decisions, {STORE_NAMES[options.store]}", rows)


def rounds(options: argparse.Namespace) -> None:
    size, rows, reader = scaled(2000, options), [], covertype_sample().open(0)
    config = BanditConfig.from_fields({"policy": {"name": "auto", "memory_size": size}})
    player = LocalPlayer(config, seed=0, batch=64)
    tracemalloc.start()
    for count in (2 * size, 20 * size):
        while reader.rounds_taken < count:
            player.play(reader.take(min(512, count - reader.rounds_taken)))
        held, state = tracemalloc.get_traced_memory()[0], len(pack(player.model.state(full=True)))
        rows.append({"Rounds": count, "MB allocated since the start": held / MB, "Saved state, MB": state / MB})
    tracemalloc.stop()
    print_table(f"Rounds in process, with a memory_size of {size:,}", rows)


def main() -> None:
    parts = {"arms": arms, "features": features, "bandits": bandits, "open": open_decisions, "rounds": rounds}
    parser = new_parser(__doc__, parts)
    parser.add_argument("--store", choices=STORES, default="sqlite", help="of the servers")
    parser.add_argument(
        "--scale", type=bounded(float, 0.001, 10), default=1, help="multiplies rounds, bandits and open decisions"
    )
    run_parts(parts, parser.parse_args())


if __name__ == "__main__":
    run_script(main)
