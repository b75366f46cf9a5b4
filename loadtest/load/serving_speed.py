"""Decisions a second under wrk: banditd, Vowpal Wabbit behind a typed FastAPI route, and a route that does nothing.

Each has one serving process, gets the same kind of contexts, and takes its turn in every round. Nothing is pinned
to a core. banditd logs every decision, with its learner running; an unlogged decision counts as an error and
not as served. It needs wrk, redis-server and the `vw` extra.
"""

import argparse
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import NamedTuple

from banditd.offline.streams.registry import STREAMS, load_stream
from loadtest.load.driver import Driver, await_learner, encode, metric_totals
from loadtest.load.rig import STORE_NAMES, STORES, Banditd, Server, deployment, program, since
from loadtest.load.wrk import wrk
from loadtest.script import Row, bounded, new_parser, note, print_table, run_script

_PEERS = {"vw": "Vowpal Wabbit, typed FastAPI route", "plain": "Starlette route that does nothing"}
_CONTEXTS, _BATCH, _BATCH_CONNECTIONS = 10_000, 100, 4


class Turn(NamedTuple):
    rate: float
    p50_ms: float
    p99_ms: float
    errors: int
    cpu_us: float
    """For each decision, in all of the server's processes."""
    serving_cpu_us: float
    """The same, in the process that answers."""
    others_cpu: float
    """The share of a core that the resting servers took meanwhile."""


@dataclass
class Target:
    title: str
    server: Server
    path: str
    bodies: list[bytes]
    connections: int
    items: int = 1
    key: str = ""
    turns: list[Turn] = field(default_factory=list)

    def take_turn(self, seconds: int, servers: list[Server]) -> Turn:
        failures, cpu = self._failures(), [server.cpu_seconds() for server in servers]
        totals = wrk(self.server.url + self.path, self.bodies, seconds, self.connections, self.key)
        serving = since(cpu[servers.index(self.server)], self.server.cpu_seconds())
        spent = [sum(since(was, server.cpu_seconds()).values()) for was, server in zip(cpu, servers, strict=True)]
        own = spent.pop(servers.index(self.server))
        if isinstance(self.server, Banditd):
            await_learner(self.server.http)  # Its backlog must not slow the next turn.
        # A refused single request is in both counts, and a refused batch is one refusal in the metrics.
        failed = max(self._failures() - failures, totals.bad_statuses) + totals.bad_statuses * (self.items - 1)
        served = max(totals.requests * self.items - failed, 0)
        errors, cpu_us = failed + totals.socket_errors, 1e6 * own / max(served, 1)
        serving_us = 1e6 * serving["decider" if isinstance(self.server, Banditd) else "server"] / max(served, 1)
        rate, others_cpu = served / totals.seconds, sum(spent) / totals.seconds
        return Turn(rate, totals.p50_ms, totals.p99_ms, errors, cpu_us, serving_us, others_cpu)

    def median(self, measure: str) -> float:
        return float(median(getattr(turn, measure) for turn in self.turns))

    def times(self, other: "Target") -> float:
        """The median of the rounds' ratios, which a machine that changes pace disturbs least."""
        return median(ours.rate / max(theirs.rate, 1) for ours, theirs in zip(self.turns, other.turns, strict=True))

    def _failures(self) -> int:
        totals = metric_totals(self.server.http) if isinstance(self.server, Banditd) else {}
        return int(totals.get("banditd_unlogged_decisions_total", 0) + totals.get("banditd_errors_total", 0))


def peer(name: str, options: argparse.Namespace) -> Server:
    server = Server()
    server.command = [sys.executable, Path(__file__).resolve().with_name("peer_routes.py"), name, "--port", server.port]
    server.command += ["--stream", options.stream, "--train", options.train]
    return server


def row_of(name: str, targets: dict[str, Target]) -> Row:
    target = targets[name]
    rates = [turn.rate for turn in target.turns]
    vw, single = targets.get("vw"), targets.get(name.removesuffix("-batch"))
    return {
        "Route": target.title,
        "Decisions a second": target.median("rate"),
        "Range": f"{min(rates):,.0f} to {max(rates):,.0f}",
        "Times Vowpal Wabbit": target.times(vw) if vw else "",
        "Times single calls": target.times(single) if single and single is not target else "",
        "Times the other checkout": target.times(other) if (other := targets.get(f"{name}-other")) else "",
        "p50 ms": target.median("p50_ms"),
        "p99 ms": target.median("p99_ms"),
        "CPU µs a decision": target.median("cpu_us"),
        "Errors": sum(turn.errors for turn in target.turns),
    }


def parse_options() -> argparse.Namespace:
    parser = new_parser(__doc__, [*STORES, *(f"{store}-batch" for store in STORES), *_PEERS])
    add = parser.add_argument
    add("--rounds", type=bounded(int, 1, 50), default=3, help="turns of each route")
    add("--seconds", type=bounded(int, 1, 120), default=5, help="of a turn")
    add("--connections", type=bounded(int, 1, 1000), default=32, help=f"of wrk; batches get {_BATCH_CONNECTIONS}")
    add("--against", type=Path, metavar="CHECKOUT", help="also time /decide of this checkout, such as a release")
    add("--stream", choices=STREAMS, default="covertype", help="covertype-sample needs no download")
    add("--train", type=bounded(int, 0, 10**7), default=50_000, help="rounds learned before the timing starts")
    options = parser.parse_args()
    if "vw" in options.only and not options.stream.startswith("covertype"):
        parser.error("the Vowpal Wabbit route takes the covertype streams only")
    return options


def compare(options: argparse.Namespace, stack: ExitStack) -> dict[str, Target]:
    stream, targets = load_stream(options.stream), {}
    for store in STORES:
        if store in options.only or f"{store}-batch" in options.only:
            server = stack.enter_context(deployment(store))
            driver, title = Driver(server.http, stream), STORE_NAMES[store]
            driver.train(options.train)
            note(f"{title}: process {server.process.pid} at {server.url}, committee {driver.view()['committee']}")
            singles, batches = driver.bodies(_CONTEXTS), driver.batch_bodies(_CONTEXTS // _BATCH, _BATCH)
            targets[store] = Target(f"/decide, {title}", server, "/decide", singles, options.connections)
            targets[f"{store}-batch"] = Target(
                f"/decide/batch of {_BATCH}, {title}", server, "/decide/batch", batches, _BATCH_CONNECTIONS, _BATCH
            )
    contexts = stream.open(0).take(1 + options.train + _CONTEXTS).contexts[-_CONTEXTS:]
    bodies = [encode({"bandit": "load-00000000", "context": context}) for context in contexts]
    for name, title in _PEERS.items():
        if name in options.only:
            targets[name] = Target(
                title, stack.enter_context(peer(name, options)), "/decide", bodies, options.connections
            )
    targets = {name: targets[name] for name in options.only}
    for store in STORES:
        if options.against and store in targets:
            server = stack.enter_context(deployment(store, options.against))
            driver, title = Driver(server.http, stream), f"/decide, {STORE_NAMES[store]}, the other checkout"
            driver.train(options.train)
            targets[f"{store}-other"] = Target(title, server, "/decide", driver.bodies(_CONTEXTS), options.connections)
    servers = list(dict.fromkeys(target.server for target in targets.values()))
    for target in targets.values():
        target.take_turn(1, servers)  # Warms it up.
    for number in range(1, options.rounds + 1):
        for target in targets.values():
            target.turns.append(turn := target.take_turn(options.seconds, servers))
            note(
                f"Round {number}, {target.title}: {turn.rate:,.0f} a second, {turn.errors:,} errors; "
                f"the resting servers took {turn.others_cpu:.0%} of a core"
            )
    return targets


def main() -> None:
    options = parse_options()
    program("wrk")
    with ExitStack() as stack:
        targets = compare(options, stack)
    title = f"{options.stream} after {options.train:,} rounds: medians of {options.rounds} turns of {options.seconds} s"
    print_table(title, [row_of(name, targets) for name in targets])


if __name__ == "__main__":
    run_script(main)
