"""Outcomes that one learner takes in for each second of its CPU, where about 2% of them are clicks.

Decisions and their rewards come in batches, as fast as the learner keeps up. The traffic is simulated, and its
contexts have eight ordinary fields. The time covers reading the log, joining, training and publishing.
"""

from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np

from loadtest.load.driver import call
from loadtest.load.rig import Server, deployment, seconds_until, since
from loadtest.quality.suite.simulated import Site
from loadtest.script import bounded, new_parser, print_table, run_script

_CLICK_RATES = {"a": 0.016, "b": 0.018, "c": 0.02, "d": 0.022}
_BLOCKS_A_BATCH = 5


def take_turn(server: Server, outcomes: int, rng: np.random.Generator) -> float:
    site, http, cpu = Site(0, "intake"), server.http, server.cpu_seconds()
    before, sent = call(http, "GET", "/bandits/default")["stats"]["learned"], 0
    while sent < outcomes:
        requests = [{"context": context} for _ in range(_BLOCKS_A_BATCH) for context in site.visitors(rng)[0]]
        rewards = [
            {"decision_id": each["decision_id"], "reward": int(rng.random() < _CLICK_RATES[each["arm"]])}
            for each in call(http, "POST", "/decide/batch", {"requests": requests})["results"]
            if each["logged"]
        ]
        sent += len(call(http, "POST", "/reward/batch", {"requests": rewards})["results"])
    seconds_until(lambda: call(http, "GET", "/bandits/default")["stats"]["learned"] >= before + sent, "the learner")
    return sent / since(cpu, server.cpu_seconds())["learner"]


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--outcomes", type=bounded(int, 1, 10**6), default=30_000, help="in a turn")
    parser.add_argument("--turns", type=bounded(int, 1, 50), default=3, help="after one that warms up")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="also time this checkout, such as a release")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    checkouts = {"This one": None} | ({"The other": options.against} if options.against else {})
    with ExitStack() as stack:
        servers = [stack.enter_context(deployment("sqlite", checkout)) for checkout in checkouts.values()]
        for server in servers:
            call(server.http, "PUT", "/bandits/default", {"arms": list(_CLICK_RATES)})
        turns = [[take_turn(server, options.outcomes, rng) for server in servers] for _ in range(1 + options.turns)]
    rates = map(median, zip(*turns[1:], strict=True))
    rows = [{"Checkout": name, "Outcomes a second": rate} for name, rate in zip(checkouts, rates, strict=True)]
    print_table("One learner, at 2% clicks", rows)


if __name__ == "__main__":
    run_script(main)
