"""What a deployment uses: CPU for each decision, the cost of idle bandits, and the store's size under retention."""

import argparse
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from banditd.offline.streams.covertype import covertype_sample
from loadtest.load.driver import Driver, await_learner
from loadtest.load.open_loop import Load, OpenLoop
from loadtest.load.rig import MB, STORE_NAMES, STORES, Banditd, deployment, since
from loadtest.load.wrk import wrk
from loadtest.script import Row, bounded, new_parser, print_table, run_parts, run_script

_WINDOW_SECONDS, _RETENTION_SECONDS, _RETENTION_RATE, _SAMPLES = 2, 5, 1000, 9


def cpu_a_decision(server: Banditd, driver: Driver, work: Callable[[], object]) -> Row:
    """Up to the moment when the learner has caught up."""
    decisions, cpu, began = driver.view()["stats"]["decisions"], server.cpu_seconds(), time.perf_counter()
    work()
    seconds = time.perf_counter() - began
    await_learner(server.http)
    spent, logged = since(cpu, server.cpu_seconds()), driver.view()["stats"]["decisions"] - decisions
    costs: Row = {f"CPU µs, {name}": 1e6 * used / max(logged, 1) for name, used in spent.items()}
    return {"Logged decisions": logged, "A second": logged / seconds} | costs


def play_for(driver: Driver, seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        driver.play(100)


def cost(options: argparse.Namespace) -> None:
    rows, seconds = [], options.seconds
    for store in options.store:
        with deployment(store) as server:
            driver = Driver(server.http, covertype_sample())
            driver.train(options.train)
            steady = OpenLoop(driver, Load(options.rate, seconds, reward_delay=0.01, unrewarded=0))
            traffic: dict[str, Callable[[], object]] = {
                "single, flat out, no rewards": partial(wrk, f"{server.url}/decide", driver.bodies(5000), seconds, 32),
                "batches of 100, flat out, no rewards": partial(
                    wrk, f"{server.url}/decide/batch", driver.batch_bodies(50, 100), seconds, 4
                ),
                "single, at a fixed rate, each rewarded": steady.run,
                "batches of 100 from one caller, each rewarded": partial(play_for, driver, seconds),
            }
            for name, work in traffic.items():
                rows.append({"Store": STORE_NAMES[store], "Traffic": name} | cpu_a_decision(server, driver, work))
    print_table("CPU time for a decision and its reward, if it has one: `auto` on Covertype", rows)


def at_rest(server: Banditd, state: str, seconds: float) -> Row:
    cpu = server.cpu_seconds()
    time.sleep(seconds)
    shares = {f"% of a core, {name}": 100 * used / seconds for name, used in since(cpu, server.cpu_seconds()).items()}
    return {"Bandits": state, **shares, **{f"MB, {name}": held for name, held in server.resident_mb().items()}}


def idle(options: argparse.Namespace) -> None:
    stream, count, seconds = covertype_sample(), options.bandits, options.seconds
    with ExitStack() as stack:
        servers = {store: stack.enter_context(deployment(store)) for store in options.store}
        rows = {store: [at_rest(server, "none", seconds)] for store, server in servers.items()}
        for store, server in servers.items():
            drivers = [Driver(server.http, stream) for _ in range(count)]
            await_learner(server.http)
            for driver in drivers:
                driver.play(10)
            for driver in drivers:
                driver.await_learning()
            rows[store].append(at_rest(server, f"{count:,}, just used", seconds))
        time.sleep(max(options.rest - seconds, 0))
        for store, server in servers.items():
            rows[store].append(at_rest(server, f"{count:,}, unused for {options.rest:g} s or more", seconds))
            print_table(f"Idle bandits that have learned 10 outcomes each, {STORE_NAMES[store]}", rows[store])


def retention(options: argparse.Namespace) -> None:
    # A small replay memory fills at once, so that the checkpoints stop growing too.
    config = {"policy": {"memory_size": 1000}, "feedback": {"window_seconds": _WINDOW_SECONDS}}
    with ExitStack() as stack:
        settings = {"retention_seconds": _RETENTION_SECONDS, "checkpoint_seconds": 2}
        servers = {store: stack.enter_context(deployment(store, **settings)) for store in options.store}
        drivers = {store: Driver(server.http, covertype_sample(), 0, **config) for store, server in servers.items()}
        rows, began, sent = [], time.perf_counter(), 0
        for sample in range(1, _SAMPLES + 1):
            while sent < _RETENTION_RATE * options.retention_run * sample / _SAMPLES:
                for driver in drivers.values():
                    driver.play(100)
                sent += 100
                time.sleep(max(began + sent / _RETENTION_RATE - time.perf_counter(), 0))
            rows.append(row := {"Seconds": time.perf_counter() - began, "Decisions": sent})
            for store, server in servers.items():
                row[f"{STORE_NAMES[store]}, MB in use"] = server.stored_bytes() / MB
                row[f"{STORE_NAMES[store]}, MB on disk"] = server.disk_bytes() / MB
    print_table(f"The store, with a window of {_WINDOW_SECONDS} s and a retention of {_RETENTION_SECONDS} s", rows)


def main() -> None:
    parts = {"cost": cost, "idle": idle, "retention": retention}
    parser = new_parser(__doc__, parts)
    add = parser.add_argument
    add("--store", nargs="+", choices=STORES, default=STORES, help="the stores to measure")
    add("--seconds", type=bounded(int, 1, 120), default=3, help="of each CPU measurement")
    add("--train", type=bounded(int, 0, 10**7), default=20_000, help="cost: rounds learned first")
    add("--rate", type=bounded(float, 1, 10**5), default=1500, help="cost: the fixed rate, in decisions a second")
    add("--bandits", type=bounded(int, 1, 10_000), default=100, help="idle: how many")
    add("--rest", type=bounded(float, 0, 3600), default=63, help="idle: seconds unused; a learner lets go after 60")
    add("--retention-run", type=bounded(float, 1, 3600), default=90, help="seconds; ids outlive their window by 60")
    run_parts(parts, parser.parse_args())


if __name__ == "__main__":
    run_script(main)
