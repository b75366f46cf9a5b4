"""Replays a stream over HTTP at a fixed arrival rate, with delayed rewards and some that never come.

Latency counts from the time that a request was due, so a stall shows in every request that it held up.
It includes the generator's own lateness, which has a row of its own. An unlogged decision is an error.
The exit status is 1 after any error, or if the rewards learned are not those acknowledged.
"""

import sys
from contextlib import ExitStack, suppress
from time import perf_counter

from banditd.offline.connection import connect
from banditd.offline.streams.registry import STREAMS, load_stream
from loadtest.load.driver import Driver, call
from loadtest.load.open_loop import LONGEST_DELAY, Load, OpenLoop, percentiles
from loadtest.load.rig import STORE_NAMES, STORES, deployment, seconds_until
from loadtest.script import Failed, Row, bounded, new_parser, print_table, run_script


def measure(driver: Driver, load: Load, title: str, seed: int = 0) -> bool:
    """Run the load and print its tables. Says whether it was free of errors and losses."""
    before = driver.learned()
    run = OpenLoop(driver, load, seed).run()
    driver.acknowledged += run.acknowledged
    ended = perf_counter()
    with suppress(Failed):  # The table shows the shortfall.
        seconds_until(lambda: driver.learned() - before >= run.acknowledged, "the learner", limit=60, pause=0.1)
    learned = driver.learned() - before
    timings = {"/decide": run.decide_times, "/reward": run.reward_times, "generator's lateness": run.lateness}
    print_table(
        f"{title}: {load.rate:,.0f} decisions a second for {load.seconds:g} s, {load.unrewarded:.0%} never rewarded",
        [{"Time of": name, "Requests": len(times), **percentiles(times)} for name, times in timings.items()],
    )
    totals: Row = {
        "Logged decisions a second": run.logged / max(run.seconds, load.seconds),
        "Errors": ", ".join(f"{count:,} {kind}" for kind, count in run.errors.items()) or 0,
        "Regret": run.regret,
        "Regret a decision": f"{run.regret / max(len(run.chosen), 1):.3f}",
        "Rewards acknowledged": run.acknowledged,
        "Rewards learned": learned,
        "Seconds the learner took to catch up": perf_counter() - ended,
        "Requests that waited for a connection": run.queued,
        "Generator's share of a core": f"{run.cpu_share:.0%}",
    }
    print_table("Totals", [{"Measure": name, "Value": value} for name, value in totals.items()])
    return not run.errors and learned == run.acknowledged


def main() -> None:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--url", help="a running server, with its key in BANDITD_ADMIN_KEY; without it, one is started")
    add("--store", choices=STORES, default="sqlite", help="of a server that the script starts")
    add("--rate", type=bounded(float, 1, 10**6), default=1000, help="decisions a second")
    add("--seconds", type=bounded(float, 0.01, 3600), default=20, help="how long decisions arrive")
    add("--connections", type=bounded(int, 1, 1000), default=Load.connections, help="most requests in flight")
    add("--policy", default="auto", help="of the bandit, which is made for the run and deleted after it")
    add("--seed", type=bounded(int, 0), default=0, help="of the stream and the delays")
    add("--reward-delay", type=bounded(float, 0, 60), default=Load.reward_delay, help="mean seconds to a reward")
    add("--unrewarded", type=bounded(float, 0, 1), default=Load.unrewarded, help="share of decisions with no reward")
    add("--checkpoint-seconds", type=bounded(float, 0.1), default=5, help="of a server that the script starts")
    add("--stream", choices=STREAMS, default="covertype", help="covertype-sample needs no download")
    add("--train", type=bounded(int, 0, 10**7), default=50_000, help="rounds learned before the timing starts")
    options = parser.parse_args()
    load = Load(options.rate, options.seconds, options.reward_delay, options.unrewarded, options.connections)
    stream = load_stream(options.stream)
    with ExitStack() as stack:
        if options.url:
            http = stack.enter_context(connect(options.url))
        else:
            http = stack.enter_context(deployment(options.store, checkpoint_seconds=options.checkpoint_seconds)).http
        feedback = {"window_seconds": LONGEST_DELAY * load.reward_delay + 60}
        driver = Driver(http, stream, options.seed, policy={"name": options.policy}, feedback=feedback)
        stack.callback(call, http, "DELETE", driver.path)
        driver.train(options.train)
        title = f"{options.policy} on {options.stream}" + ("" if options.url else f", {STORE_NAMES[options.store]}")
        is_clean = measure(driver, load, title, options.seed)
    sys.exit(not is_clean)


if __name__ == "__main__":
    run_script(main)
