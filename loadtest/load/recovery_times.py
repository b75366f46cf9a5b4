"""How long things take around a fault or a change. The fault tests check that nothing is lost; this times them."""

import argparse
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

from banditd.offline.streams.covertype import covertype_sample
from loadtest.load.driver import Driver, call
from loadtest.load.open_loop import Load, OpenLoop, percentiles
from loadtest.load.rig import STORE_NAMES, STORES, Banditd, Redis, deployment, seconds_until
from loadtest.script import Row, bounded, new_parser, print_table, run_parts, run_script

# Learners share bandits out by a hash. With this many, the killed one is all but sure to hold some.
_SHARED_BANDITS = 12
_CHANGES = 5


def takeover(_: argparse.Namespace) -> None:
    with Redis() as store, Banditd(store, "decider") as decider, ExitStack() as stack:
        first, _standby = (stack.enter_context(Banditd(store, "learner")) for _ in range(2))
        stream = covertype_sample()
        drivers = [Driver(decider.http, stream, seed) for seed in range(_SHARED_BANDITS)]
        for driver in drivers:
            driver.train(20)
        began = time.perf_counter()
        first.kill()
        for driver in drivers:
            driver.play(20)
        for driver in drivers:
            driver.await_learning()
        row: Row = {
            "Seconds until every bandit has learned a new reward": time.perf_counter() - began,
            "Rewards acknowledged": sum(driver.acknowledged for driver in drivers),
            "Rewards learned": sum(driver.learned() for driver in drivers),
        }
    print_table(f"kill -9 of one of two learners that share {_SHARED_BANDITS} bandits", [row])


def spread_once(one: Banditd, other: Banditd) -> dict[str, float]:
    driver = Driver(one.http, covertype_sample())

    def answer() -> dict[str, object]:
        return dict(other.http.post("/decide", json={"bandit": driver.name}).json())

    waits = {"a new bandit": seconds_until(lambda: "arm" in answer(), "the bandit")}
    driver.play(20)
    waits["a model that has learned a reward"] = seconds_until(lambda: answer().get("model_version"), "the model")
    call(one.http, "PATCH", driver.path, {"arms": ["changed"]})
    return waits | {"a change of settings": seconds_until(lambda: answer().get("arm") == "changed", "the settings")}


def spread(_: argparse.Namespace) -> None:
    with Redis() as store, Banditd(store) as one, Banditd(store, "decider") as other:
        trials = [spread_once(one, other) for _ in range(_CHANGES)]
    waits = {change: sorted(trial[change] for trial in trials) for change in trials[0]}
    print_table(
        f"Until another decider serves it, in {_CHANGES} trials",
        [{"Change": name, "Median s": each[len(each) // 2], "Longest s": each[-1]} for name, each in waits.items()],
    )


def outage(options: argparse.Namespace) -> None:
    with Redis() as store, Banditd(store) as server:
        driver, rows = Driver(server.http, covertype_sample()), []
        driver.train(2000)

        def is_logging() -> bool:
            return bool(call(server.http, "POST", "/decide", {"bandit": driver.name})["logged"])

        signal_redis = store.process.send_signal
        faults: dict[str, tuple[Callable[[], None], Callable[[], None]]] = {
            "up": (lambda: None, lambda: None),
            "hung": (lambda: signal_redis(signal.SIGSTOP), lambda: signal_redis(signal.SIGCONT)),
            "down": (store.kill, store.restart),
        }
        for state, (begin, end) in faults.items():
            run = OpenLoop(driver, Load(options.rate, options.seconds, unrewarded=1))
            begin()
            run.run()
            end()
            unlogged = run.errors.pop("unlogged", 0)
            row: Row = {"Redis": state, "Requests": run.count, **percentiles(run.decide_times), "Unlogged": unlogged}
            row |= {"Failed": run.errors.total(), "Generator late at most, ms": 1000 * max(run.lateness)}
            rows.append(row | {"Seconds from its return to logging": seconds_until(is_logging, "logging")})
    print_table(f"/decide at {options.rate:,.0f} a second from the moment of the fault", rows)


def drain_once(store: str, options: argparse.Namespace) -> Row:
    row: Row = {"Store": STORE_NAMES[store]}
    with deployment(store) as server:
        driver = Driver(server.http, covertype_sample())
        driver.train(2000)
        run = OpenLoop(driver, Load(options.rate, options.seconds, reward_delay=0.05))

        def terminate() -> None:
            server.process.terminate()
            row["Seconds to exit"] = seconds_until(lambda: server.process.poll() is not None, "the exit", 60)

        timer = threading.Timer(options.seconds / 2, terminate)
        timer.start()
        try:
            run.run()
        finally:
            timer.join()
        return row | {"Exit status": server.process.returncode}


def drain(options: argparse.Namespace) -> None:
    print_table(f"SIGTERM at {options.rate:,.0f} decisions a second", [drain_once(store, options) for store in STORES])


def main() -> None:
    parts = {"takeover": takeover, "spread": spread, "outage": outage, "drain": drain}
    parser = new_parser(__doc__, parts)
    parser.add_argument("--rate", type=bounded(float, 1, 10**5), default=500, help="decisions a second")
    parser.add_argument("--seconds", type=bounded(float, 0.1, 120), default=3, help="of each load")
    run_parts(parts, parser.parse_args())


if __name__ == "__main__":
    run_script(main)
